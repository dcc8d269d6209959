// Flags, and events between cores. A mixed kernel is compiled once for each kind of core.
#pragma once

#include "npu_tiles.h"

namespace npu {

NPU_FUNCTION event_t flag(int64 id) {
  constexpr int64 kFlags = 8;
  return require(id >= 0 && id < kFlags), static_cast<event_t>(id);
}

#ifdef REGISTER_BASE
// To the cube core, the events of its second vector core have the ids from 16 on.
constexpr int kSecondSubblock = 16;
#ifdef __DAV_CUBE__
constexpr bool kIsCube = true;
#else
constexpr bool kIsCube = false;
#endif

template <pipe_t Pipe>
NPU_FUNCTION void set_in_block(int64 id) {
  set_intra_block(Pipe, id);
  if (kIsCube) set_intra_block(Pipe, id + kSecondSubblock);
}

template <pipe_t Pipe>
NPU_FUNCTION void wait_in_block(int64 id) {
  wait_intra_block(Pipe, id);
  if (kIsCube) wait_intra_block(Pipe, id + kSecondSubblock);
}
#else
// The 910B packs an L0A tile by the depth that was moved there, and a product reads it by its own depth.
struct Depths {
  static constexpr int kBytes = 64 * 1024, kFractalBytes = 512;
  uint16 blocks[kBytes / kFractalBytes] = {};

  template <class Left>
  NPU_FUNCTION void note(Left& tile) {
    blocks[address_of(tile) % kBytes / kFractalBytes] = depth_of(tile);
  }

  template <class Left>
  NPU_FUNCTION void check(Left& tile) const {
    require(tile.GetValidCol() == 0 || blocks[address_of(tile) % kBytes / kFractalBytes] == depth_of(tile));
  }

  template <class Left>
  static NPU_FUNCTION int64 depth_of(Left& tile) {
    constexpr int unit = sizeof(typename Left::DType) == 1 ? 32 : 16;
    return (tile.GetValidCol() + unit - 1) / unit;
  }
};
#endif

}  // namespace npu

// Which core this is, and events between cores. A mixed kernel is compiled once for each kind of core.
#pragma once

#include "npu_tiles.h"

namespace npu {

#ifdef __DAV_VEC__
NPU_FUNCTION int64 subblock_idx() { return get_subblockid(); }
constexpr int64 kSubblocks = 2;
#else
NPU_FUNCTION int64 subblock_idx() { return 0; }
constexpr int64 kSubblocks = 1;
#endif

#ifdef REGISTER_BASE
// To the cube core, the events of its second vector core have the ids from 16 on.
constexpr int kSecondSubblock = 16;

template <pipe_t Pipe>
NPU_FUNCTION void set_in_block(int64 id) {
  set_intra_block(Pipe, id);
  if (kSubblocks == 1) set_intra_block(Pipe, id + kSecondSubblock);
}

template <pipe_t Pipe>
NPU_FUNCTION void wait_in_block(int64 id) {
  wait_intra_block(Pipe, id);
  if (kSubblocks == 1) wait_intra_block(Pipe, id + kSecondSubblock);
}
#else
// The 910B packs an L0A tile by the depth that was moved there, and a product reads it by its own depth.
struct Depths {
  static constexpr int kFractalBytes = 512;
  uint16 blocks[64 * 1024 / kFractalBytes] = {};

  NPU_FUNCTION void note(int64 address, int64 count) { blocks[address / kFractalBytes] = count; }
  NPU_FUNCTION void check(int64 address, int64 count) const { require(blocks[address / kFractalBytes] == count); }
};
#endif

}  // namespace npu

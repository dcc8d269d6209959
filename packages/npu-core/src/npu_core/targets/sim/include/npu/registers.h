// The registers of vector functions, and their way to and from UB. A kernel defines NPU_OBSERVED before it.
#pragma once

#include "core.h"

namespace npu {

constexpr int kRegisterBytes = 256;
constexpr bool kObserved = NPU_OBSERVED;
constexpr int kValues = 0, kMarks = kObserved, kPlanes = 1 + kObserved;

// Bytes, and in step mode an observer's mark for each. What only moves bytes treats both planes alike.
template <int Size>
struct Planes {
  alignas(64) uint8 plane[kPlanes][Size];

  NPU_INLINE uint8* values() { return plane[kValues]; }
  NPU_INLINE const uint8* values() const { return plane[kValues]; }
  NPU_INLINE uint8* marks() { return plane[kMarks]; }
  NPU_INLINE const uint8* marks() const { return plane[kMarks]; }
};

// A predicate is a register too: the lowest bit of each byte is its bit for that byte.
struct Register : Planes<kRegisterBytes> {
  NPU_APART Register() {
    __builtin_memset(marks(), kUnwritten, kRegisterBytes);
    __builtin_memset(values(), 0xff, kRegisterBytes);
  }
};

// One instruction's way to the bytes around a tile.
struct Reach {
  Core& core;
  int site;
  const Window& tile;

  NPU_INLINE void require_aligned(int64 offset, int64 unit) const {
    if (((tile.address + offset) & (unit - 1)) == 0) return;
    core.fault(site, "MISALIGNED_ACCESS", "byte %lld of `%s` is not aligned to the %lld bytes that this access needs", offset, tile.name, unit);
  }

  NPU_INLINE char* at(int64 offset, int64 count) const {
    if (uint64(tile.address + offset) <= uint64(core.ub_bytes - count)) return tile.data + offset;
    core.fault(site, "TILE_OUT_OF_BOUNDS", "%lld bytes at byte %lld of `%s` leave UB, where it starts at byte %lld of %lld", count,
               offset, tile.name, tile.address, core.ub_bytes);
  }

  template <int Size>
  NPU_INLINE void load(Planes<Size>& into, int64 first, int64 offset, int64 count) const {
    __builtin_memcpy(into.values() + first, at(offset, count), count);
    if constexpr (kObserved) {
      __builtin_memset(into.marks() + first, 0, count);
      core.touch(site, {tile, offset, count, Use::read, into.marks() + first});
    }
  }

  template <int Size>
  NPU_INLINE void store(int64 offset, const Planes<Size>& from, int64 first, int64 count) const {
    char* target = at(offset, count);
    if constexpr (kObserved) core.touch(site, {tile, offset, count, Use::write, const_cast<uint8*>(from.marks()) + first});
    __builtin_memcpy(target, from.values() + first, count);
  }
};

}  // namespace npu

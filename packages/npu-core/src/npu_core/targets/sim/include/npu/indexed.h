// GM accesses that go element by element: gathers, scatters and atomic adds.
#pragma once

#include "dtypes.h"
#include "core.h"
#include "scalar.h"

namespace npu {

// Atomic adds take this, which needs no alignment and works for every dtype.
NPU_EXPORT void lock_atomics();
NPU_EXPORT void unlock_atomics();

template <class T>
NPU_INLINE void add_lanes(char* target, const char* source, int count) {
  using Stored = Vector<typename T::Stored>;
  const auto sum = T::widen(T::unpack(load_lanes<Stored>(target, count))) + T::widen(T::unpack(load_lanes<Stored>(source, count)));
  store_lanes(target, T::pack(T::narrow(sum)), count);
}

template <class T>
NPU_APART void atomic_add(const Window& dst, const Window& src) {
  const bool contiguous = dst.col.stride == 1 && src.col.stride == 1;
  lock_atomics();
  for (int64 row = 0; row < src.rows; ++row) {
    for (int64 col = 0; col < src.cols;) {
      const bool whole = contiguous && col + kLanes <= src.cols && src.col.run(col) >= kLanes && dst.col.run(col) >= kLanes;
      if (whole) add_lanes<T>(dst.at(row, col), src.at(row, col), kLanes);
      else add_lanes<T>(dst.at(row, col), src.at(row, col), 1);
      col += whole ? kLanes : 1;
    }
  }
  unlock_atomics();
}

// Calls visit(element of the tile, element of GM or null where the mask is clear), checking each index.
template <class Visit>
NPU_INLINE void for_each_index(Core& core, int site, const Window& tile, const Window& gm, const Window& index,
                               const Window* mask, Visit visit) {
  // The inner loop uses copies, since the compiler must assume that each write of an element changes the windows.
  const int64 count = gm.rows * gm.cols, gm_step = gm.col.stride * (gm.bits / 8);
  const int64 tile_step = tile.col.stride * (tile.bits / 8), index_step = index.col.stride * sizeof(int64);
  const bool is_line = gm.rows == 1 && !gm.col.blocked();
  char* const first = gm.at(0, 0);
  for (int64 row = 0; row < tile.rows; ++row) {
    for (int64 col = 0; col < tile.cols;) {
      const int64 end = col + min(tile.cols - col, min(tile.col.run(col), index.col.run(col)));
      char* element = tile.at(row, col);
      for (const char* place = index.at(row, col); col < end; ++col, element += tile_step, place += index_step) {
        if (mask && !mask->bit(row, col)) {
          visit(element, static_cast<char*>(nullptr));
          continue;
        }
        const int64 at = peek<int64>(place);
        if (at < 0 || at >= count) {
          core.fault(site, "GM_OUT_OF_BOUNDS", "an index is out of range: element %lld of `%s`, which has %lld", at, gm.name, count);
        }
        visit(element, is_line ? first + at * gm_step : gm.at(at / gm.cols, at % gm.cols));
      }
    }
  }
}

NPU_INLINE const Window* optional(const Window& window) { return &window; }
NPU_INLINE const Window* optional(decltype(nullptr)) { return nullptr; }

template <class T, class Mask>
NPU_APART void gather(Core& core, int site, const Window& dst, const Window& src, const Window& index, const Mask& mask) {
  using Stored = typename T::Stored;
  for_each_index(core, site, dst, src, index, optional(mask),
                 [](char* to, const char* from) { poke(to, from ? peek<Stored>(from) : Stored{}); });
}

template <class T, class Mask>
NPU_APART void scatter(Core& core, int site, const Window& dst, const Window& src, const Window& index, const Mask& mask,
                       bool atomic) {
  const bool is_safe = core.may_write(dst);
  for_each_index(core, site, src, dst, index, optional(mask), [&, atomic, is_safe](const char* from, char* to) {
    if (!to) return;
    if (!is_safe) core.check_write(site, dst, to);
    if (!atomic) return poke(to, peek<typename T::Stored>(from));
    lock_atomics();
    add_lanes<T>(to, from, 1);
    unlock_atomics();
  });
}

}  // namespace npu

// Brings blocks of a product's factors into the form that the host multiplies.
//
// That form is a matrix of cells of 32 bits. A cell holds one float, or as many neighbours along k as the host's integer
// dot product takes in a lane.
#pragma once

#include <npu/shuffles.h>

#include <algorithm>

#include "staging.h"

namespace npu {

// How a factor of the type T becomes cells. `count` is in elements, and what is past it becomes zero.
template <class T>
struct CellsOf {
  using Cells = Floats;
  static constexpr int kDepth = 1;
  static constexpr int64 kElementBytes = T::bits / 8;

  // From elements that are neighbours along k.
  static NPU_INLINE Cells along(const char* from, int count) { return T::widen(T::unpack(load_lanes<Vector<typename T::Stored>>(from, count))); }
  // From `lines` lines of elements, one for each k.
  static NPU_INLINE Cells across(const char* from, int count, int64 /*pitch*/, int /*lines*/) { return along(from, count); }
};

template <>
struct CellsOf<i8> {
  using Cells = Ints;
  static constexpr int kDepth = sizeof(int32) / sizeof(DotPart);
  static constexpr int64 kElementBytes = 1;

  static NPU_INLINE Cells along(const char* from, int count) {
    Vector<int8, kDepth * kLanes> bytes{};
    if (count == sizeof bytes) bytes = peek<decltype(bytes)>(from);
    else __builtin_memcpy(&bytes, from, count);
    return (Cells) __builtin_convertvector(bytes, Vector<DotPart, kDepth * kLanes>);
  }
  static NPU_INLINE Cells across(const char* from, int count, int64 pitch, int lines) {
    constexpr int kBits = 8 * sizeof(DotPart);
    Cells cells{};
    _Pragma("GCC unroll 4") for (int line = 0; line < kDepth; ++line) {
      if (line < lines) cells |= (i8::unpack(load_lanes<Vector<int8>>(from + line * pitch, count)) & ((1 << kBits) - 1)) << line * kBits;
    }
    return cells;
  }
};

// A matrix of cells, in panels of `width` columns. It is padded to whole squares of vectors.
struct Packed {
  char* data;
  int64 width, panel_bytes;

  NPU_INLINE char* panel(int64 col) const { return data + col / width * panel_bytes; }
  NPU_INLINE int64 pitch() const { return width * sizeof(int32); }
};

NPU_INLINE int64 whole_vectors(int64 count) { return (count + kLanes - 1) / kLanes * kLanes; }

// A window whose lines are contiguous, and whether those lines run along k.
struct Lines {
  const char* data;
  int64 count, length, pitch;
  bool along_depth;
};

// `block` has k along its columns. Unless one of its axes is contiguous, it is copied to the scratch slot 0.
inline Lines lines_of(Core& core, Window block) {
  const bool along_depth = block.col.stride == 1 || block.row.stride != 1;
  if (!along_depth) block = block.transposed();
  if (block.col.stride != 1 || block.col.blocked() || block.row.blocked()) {
    const Window plain = staged(block, core.scratch(0, block.rows * block.cols * block.bits / 8), block.cols);
    copy(plain, block);
    block = plain;
  }
  return {block.at(0, 0), block.rows, block.cols, block.row.stride * (block.bits / 8), along_depth};
}

// Writes the cells of `source`, with its lines as the rows of `to` or, `Transposed`, as the columns.
template <class T, bool AlongDepth, bool Transposed>
NPU_APART void pack_lines(const Packed to, const Lines source) {
  using From = CellsOf<T>;
  using Cells = typename From::Cells;
  constexpr int kAlong = AlongDepth ? From::kDepth : 1, kAcross = AlongDepth ? 1 : From::kDepth;
  const int64 lines = (source.count + kAcross - 1) / kAcross, length = (source.length + kAlong - 1) / kAlong;
  const auto load = [&](int64 line, int64 cell, int count) NPU_LAMBDA {
    const char* from = source.data + line * kAcross * source.pitch + cell * kAlong * From::kElementBytes;
    if constexpr (AlongDepth) return From::along(from, count);
    else return From::across(from, count, source.pitch, int(std::min<int64>(kAcross, source.count - line * kAcross)));
  };
  const auto count_at = [&](int64 cell) NPU_LAMBDA { return int(std::min<int64>(kAlong * kLanes, source.length - cell * kAlong)); };
  if constexpr (Transposed) {
    for (int64 line = 0; line < lines; line += kLanes) {
      char* const column = to.panel(line) + line % to.width * sizeof(int32);
      for (int64 cell = 0; cell < length; cell += kLanes) {
        Cells square[kLanes];
        if (line + kLanes <= lines && count_at(cell) == kAlong * kLanes) {
          NPU_EACH_LANE(i) square[i] = load(line + i, cell, kAlong * kLanes);
        } else {
          Cells edge[kLanes] = {};
          for (int i = 0; i < std::min<int64>(kLanes, lines - line); ++i) edge[i] = load(line + i, cell, count_at(cell));
          NPU_EACH_LANE(i) square[i] = edge[i];
        }
        transpose(square);
        NPU_EACH_LANE(i) poke(column + (cell + i) * to.pitch(), square[i]);
      }
    }
  } else {
    for (int64 line = 0; line < lines; ++line) {
      char* row = to.data + line * to.pitch();
      for (int64 start = 0; start < length; start += to.width, row += to.panel_bytes) {
        for (int64 cell = start; cell < std::min(start + to.width, length); cell += kLanes) {
          poke(row + (cell - start) * sizeof(int32), load(line, cell, count_at(cell)));
        }
      }
    }
  }
}

// `depth_is_down` says whether k runs down the columns of `to`, as in a right factor.
template <class T>
void pack(const Packed& to, const Lines& source, bool depth_is_down) {
  const bool transposed = source.along_depth == depth_is_down;
  // The cells of floats are the same either way.
  constexpr bool kDiffers = CellsOf<T>::kDepth > 1;
  if (source.along_depth) (transposed ? pack_lines<T, true, true> : pack_lines<T, true, false>)(to, source);
  else (transposed ? pack_lines<T, !kDiffers, true> : pack_lines<T, !kDiffers, false>)(to, source);
}

}  // namespace npu

// A 2-D window of any memory, in any layout.
#pragma once

#include "base.h"

namespace npu {

// How one index adds to an element's offset. Fractal layouts cut an axis into blocks of 2^shift.
struct Axis {
  static constexpr int kUnblocked = 62;

  int64 stride = 0;
  int64 origin = 0;
  int64 block_stride = 0;
  int shift = kUnblocked;

  NPU_INLINE bool blocked() const { return shift != kUnblocked; }
  NPU_INLINE int64 offset(int64 index) const {
    index += origin;
    return (index >> shift) * block_stride + (index & ((1ll << shift) - 1)) * stride;
  }
  // How many indices from `index` on lie in the same block.
  NPU_INLINE int64 run(int64 index) const { return (1ll << shift) - ((index + origin) & ((1ll << shift) - 1)); }
};

// What a kernel declares of a tile.
struct TileSpec {
  const char* name;
  Space space;
  Layout layout;
  int bits;
  int64 rows, cols, pitch;
  int block;  // Elements in one line of a fractal.
};

struct Window {
  char* data;  // Offsets count elements from here: the tile's start, or a GM window's first element.
  int64 rows, cols;
  Axis row, col;
  int bits;
  Space space;
  int owner;      // The index of the core whose memory this is or, in GM, of the pointer.
  int64 address;  // Of `data`, in bytes from the start of that memory or from that pointer.
  const char* name;
  const TileSpec* tile;  // Null in GM.

  NPU_INLINE bool empty() const { return rows == 0 || cols == 0; }
  NPU_INLINE int64 offset(int64 r, int64 c) const { return row.offset(r) + col.offset(c); }
  // For elements of whole bytes.
  NPU_INLINE char* at(int64 r, int64 c) const { return data + offset(r, c) * (bits / 8); }

  // For masks. The first element is the lowest bit of its byte.
  NPU_INLINE bool bit(int64 r, int64 c) const { return data[offset(r, c) >> 3] >> (offset(r, c) & 7) & 1; }
  NPU_INLINE void set_bit(int64 r, int64 c, bool value) const {
    const int64 index = offset(r, c);
    data[index >> 3] = char((data[index >> 3] & ~(1 << (index & 7))) | value << (index & 7));
  }

  NPU_INLINE Window transposed() const {
    Window other = *this;
    other.rows = cols, other.cols = rows, other.row = col, other.col = row;
    return other;
  }
};

// Copies `dst.rows` x `dst.cols` elements between any two layouts. The windows may overlap.
NPU_EXPORT void copy(const Window& dst, const Window& src);

}  // namespace npu

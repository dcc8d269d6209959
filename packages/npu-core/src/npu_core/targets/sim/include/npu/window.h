// A 2-D window of any memory, in any layout.
#pragma once

#include "base.h"
#include "chip.h"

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
  bool is_large_output = false;  // Whether its tensor is only written, and too large to stay in the host's caches.
  int64 to_next = 0;             // In GM, a guess at the bytes from this window to the one that its instruction takes next.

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

  // For elements of 4 or 8 bits. Of two in a byte, the first is in the low bits.
  NPU_INLINE uint8 code(int64 r, int64 c) const {
    const int64 index = offset(r, c);
    return bits == 8 ? data[index] : data[index >> 1] >> (index & 1) * 4 & 15;
  }
  NPU_INLINE void set_code(int64 r, int64 c, uint8 value) const {
    const int64 index = offset(r, c);
    if (bits == 8) data[index] = char(value);
    else data[index >> 1] = char(index & 1 ? (data[index >> 1] & 15) | value << 4 : (data[index >> 1] & 0xf0) | value);
  }

  NPU_INLINE Window transposed() const {
    Window other = *this;
    other.rows = cols, other.cols = rows, other.row = col, other.col = row;
    return other;
  }
};

NPU_INLINE Window part_of(Window window, int64 row, int64 col, int64 rows, int64 cols) {
  window.row.origin += row, window.col.origin += col;
  window.rows = rows, window.cols = cols;
  return window;
}

// A row-major window of host memory, with the shape and element width of `like`.
NPU_INLINE Window staged(const Window& like, void* data, int64 pitch) {
  Window window = like;
  window.data = static_cast<char*>(data), window.row = {pitch}, window.col = {1}, window.tile = nullptr, window.is_large_output = false;
  return window;
}

// Whether writes along the contiguous rows of a window should go past the host's caches. They must fill whole cache lines.
NPU_INLINE bool passes_caches(const Window& window) {
  const uint64 edges = window.rows > 1 ? (window.row.stride | window.cols) * (window.bits / 8) : 0;
  return window.is_large_output && (uint64(window.at(0, 0)) | edges) % kCacheLine == 0;
}

// Copies `count` runs of `bytes` bytes, which do not overlap.
NPU_EXPORT void copy_rows(char* to, int64 to_pitch, const char* from, int64 from_pitch, int64 count, int64 bytes);

// Copies `dst.rows` x `dst.cols` elements between any two layouts. The windows may overlap.
NPU_EXPORT void copy(const Window& dst, const Window& src);

}  // namespace npu

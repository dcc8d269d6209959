// Copies between windows of any layouts.
#include <npu/shuffles.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "staging.h"

namespace npu {
namespace {

// How far the reading of GM is ahead. The host's own prefetcher does not follow short rows that are far apart.
constexpr int64 kCopyBytesAhead = 4096;

void fetch_rows(const Window& window, int64 first, int64 count, int64 bytes) {
  for (int64 row = first; row < first + count; ++row) {
    const char* start = window.at(row, 0);
    for (int64 offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(start + offset, 0, 2);
  }
}

// Each run is at least `Piece` bytes long. Its last piece overlaps the one before.
template <int64 Piece>
void copy_in_pieces(char* to, int64 to_pitch, const char* from, int64 from_pitch, int64 count, int64 bytes) {
  if constexpr (Piece > 1) {
    if (bytes < Piece) return copy_in_pieces<Piece / 2>(to, to_pitch, from, from_pitch, count, bytes);
  }
  using Bytes = Vector<char, Piece>;
  for (; count > 0; --count, to += to_pitch, from += from_pitch) {
    for (int64 at = 0; at < bytes - Piece; at += Piece) poke(to + at, peek<Bytes>(from + at));
    poke(to + bytes - Piece, peek<Bytes>(from + bytes - Piece));
  }
}

void copy_past_caches(const Window& dst, const Window& src) {
  const int64 bytes = dst.cols * dst.bits / 8, whole = bytes - bytes % sizeof(Words);
  char* to = dst.at(0, 0);
  const char* from = src.at(0, 0);
  for (int64 row = 0; row < dst.rows; ++row, to += dst.row.stride * dst.bits / 8, from += src.row.stride * src.bits / 8) {
    for (int64 at = 0; at < whole; at += sizeof(Words)) store_past_caches(to + at, peek<Words>(from + at));
    if (whole < bytes) std::memcpy(to + whole, from + whole, bytes - whole);
  }
}

// Both windows are contiguous along their rows, at least within a block.
void copy_runs(const Window& dst, const Window& src) {
  const int64 size = dst.bits / 8, to_pitch = dst.row.stride * size, from_pitch = src.row.stride * size;
  const bool is_plain = !dst.col.blocked() && !src.col.blocked() && !dst.row.blocked() && !src.row.blocked();
  if (is_plain && passes_caches(dst)) return copy_past_caches(dst, src);
  if (is_plain && (src.space != Space::gm || from_pitch <= kCacheLine + dst.cols * size)) {
    return copy_rows(dst.at(0, 0), to_pitch, src.at(0, 0), from_pitch, dst.rows, dst.cols * size);
  }
  // A band of rows at a time, so that each cache line of an unblocked side is used up while it is near.
  for (int64 row = 0, band; row < dst.rows; row += band) {
    const int64 most = dst.col.blocked() && src.col.blocked() ? dst.rows : 8;
    band = std::min({most, dst.rows - row, dst.row.run(row), src.row.run(row)});
    if (src.space == Space::gm && !src.col.blocked() && dst.cols * size <= kCopyBytesAhead) {
      fetch_rows(src, row + band, std::min(band, dst.rows - row - band), dst.cols * size);
    }
    for (int64 col = 0, run; col < dst.cols; col += run) {
      run = std::min({dst.cols - col, dst.col.run(col), src.col.run(col)});
      copy_rows(dst.at(row, col), to_pitch, src.at(row, col), from_pitch, band, run * size);
    }
  }
}

// Writes `rows` lines of `cols` elements from `cols` lines of `rows` elements. Neither is more than a vector's lanes.
template <class Element>
NPU_INLINE void transpose_square(char* to, int64 to_pitch, const char* from, int64 from_pitch, int rows, int cols) {
  using Line = Vector<Element>;
  Words square[kLanes];
  NPU_EACH(i, kLanes) square[i] = i < cols ? to_words(load_lanes<Line>(from + i * from_pitch, rows)) : Words{};
  transpose(square);
  NPU_EACH(i, kLanes) if (i < rows) store_lanes(to + i * to_pitch, from_words<Line>(square[i]), cols);
}

// The same for any sizes. While it reads some lines, it fetches the next.
template <class Element>
void transpose_patch(char* to, int64 to_pitch, const char* from, int64 from_pitch, int64 rows, int64 cols) {
  constexpr int64 kSize = sizeof(Element);
  for (int64 col = 0; col < cols; col += kLanes) {
    for (int64 row = 0; row < rows; row += kLanes) {
      char* const target = to + row * to_pitch + col * kSize;
      const char* const source = from + col * from_pitch + row * kSize;
      if (row + kLanes <= rows && col + kLanes <= cols) {
        if (col + kLanes < cols) NPU_EACH(i, kLanes) __builtin_prefetch(source + (kLanes + i) * from_pitch, 0, 2);
        transpose_square<Element>(target, to_pitch, source, from_pitch, kLanes, kLanes);
      } else {
        transpose_square<Element>(target, to_pitch, source, from_pitch, std::min<int64>(kLanes, rows - row), std::min<int64>(kLanes, cols - col));
      }
    }
  }
}

// Goes through patches within which both windows have constant strides.
template <class Element>
void copy_patches(const Window& dst, const Window& src) {
  constexpr int64 kSize = sizeof(Element);
  const int64 to_row = dst.row.stride * kSize, to_col = dst.col.stride * kSize;
  const int64 from_row = src.row.stride * kSize, from_col = src.col.stride * kSize;
  for (int64 col = 0, cols; col < dst.cols; col += cols) {
    cols = std::min({dst.cols - col, dst.col.run(col), src.col.run(col)});
    for (int64 row = 0, rows; row < dst.rows; row += rows) {
      rows = std::min({dst.rows - row, dst.row.run(row), src.row.run(row)});
      char* to = dst.at(row, col);
      const char* from = src.at(row, col);
      if constexpr (kSize <= 4) {
        if (to_col == kSize && from_row == kSize && rows > 1 && cols > 1) {
          transpose_patch<Element>(to, to_row, from, from_col, rows, cols);
          continue;
        }
      }
      for (int64 r = 0; r < rows; ++r) {
        for (int64 c = 0; c < cols; ++c) poke(to + r * to_row + c * to_col, peek<Element>(from + r * from_row + c * from_col));
      }
    }
  }
}

// For elements of less than a byte. The first is in the low bits.
void copy_bits(const Window& dst, const Window& src) {
  const int ones = (1 << dst.bits) - 1;
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) {
      const int64 from = src.offset(row, col) * dst.bits, to = dst.offset(row, col) * dst.bits;
      const int value = uint8(src.data[from >> 3]) >> (from & 7) & ones;
      dst.data[to >> 3] = char((dst.data[to >> 3] & ~(ones << (to & 7))) | value << (to & 7));
    }
  }
}

void copy_apart(const Window& dst, const Window& src) {
  if (dst.bits < 8) return copy_bits(dst, src);
  if (dst.cols > 1 && dst.col.stride == 1 && src.col.stride == 1) return copy_runs(dst, src);
  if (dst.rows > 1 && (dst.cols == 1 || (dst.row.stride == 1 && dst.col.stride != 1))) {
    return copy_apart(dst.transposed(), src.transposed());
  }
  switch (dst.bits) {
    case 8: return copy_patches<uint8>(dst, src);
    case 16: return copy_patches<uint16>(dst, src);
    case 32: return copy_patches<uint32>(dst, src);
    default: return copy_patches<uint64>(dst, src);
  }
}

bool may_overlap(const Window& a, const Window& b) {
  if (!a.tile || !b.tile) return false;
  const auto end = [&a](const Window& w) { return w.data + ((w.offset(a.rows - 1, a.cols - 1) + 1) * w.bits + 7) / 8; };
  return a.data < end(b) && b.data < end(a);
}

}  // namespace

void copy_rows(char* to, int64 to_pitch, const char* from, int64 from_pitch, int64 count, int64 bytes) {
  if (to_pitch == bytes && from_pitch == bytes) std::memcpy(to, from, count * bytes);
  else copy_in_pieces<sizeof(Words)>(to, to_pitch, from, from_pitch, count, bytes);
}

void copy(const Window& dst, const Window& src) {
  if (dst.empty() || same_elements(dst, src)) return;
  if (!may_overlap(dst, src)) return copy_apart(dst, src);
  std::vector<char> bytes((dst.rows * dst.cols * dst.bits + 7) / 8);
  const Window between = staged(dst, bytes.data(), dst.cols);
  copy_apart(between, src);
  copy_apart(dst, between);
}

}  // namespace npu

// The parts of generated loops over rows of a few elements. Their vectors run across rows, one vector for each column.
#pragma once

#include "loops.h"

namespace npu {

template <class T, int Cols>
using Columns = typename T::Held[Cols];

// A window whose rows are contiguous, of elements of at most 32 bits. `Pitch` is 0 if only the window knows it.
template <class T, int Cols, int64 Pitch, bool Streams>
class ShortRows {
  using Line = Vector<typename T::Stored>;

 public:
  NPU_INLINE explicit ShortRows(const Window& window)
      : data_(window.at(0, 0)), pitch_((Pitch ? Pitch : window.row.stride) * kSize),
        passes_caches_(window.is_large_output && uint64(data_) % kCacheLine == 0) {
    // Whole vectors are read, which must end within the window.
    last_whole_ = pitch_ > 0 ? window.rows - kLanes - (kReadBytes - Cols * kSize + pitch_ - 1) / pitch_ : -1;
  }

  NPU_INLINE void load(int64 row, int count, Columns<T, Cols>& columns) const {
    const char* from = data_ + row * pitch_;
    fetch_ahead(from);
    int64 pitch = pitch_;
    char spare[kLanes * kReadBytes];
    if (row > last_whole_) {
      __builtin_memset(spare, 0, sizeof spare);
      copy_rows(spare, kReadBytes, from, pitch, count, Cols * kSize);
      from = spare, pitch = kReadBytes;
    }
    if constexpr (kUnzips) {
      Words lines[Pitch];
      NPU_EACH(i, Pitch) lines[i] = to_words(peek<Line>(from + i * sizeof(Line)));
      unzip(lines);
      NPU_EACH(col, Cols) columns[col] = T::unpack(from_words<Line>(lines[col]));
    } else {
      NPU_EACH(part, kSquares) {
        Words square[kLanes];
        NPU_EACH(i, kLanes) square[i] = to_words(peek<Line>(from + i * pitch + part * sizeof(Line)));
        transpose(square);
        NPU_EACH(i, kLanes) if (i < width_of(part)) columns[part * kLanes + i] = T::unpack(from_words<Line>(square[i]));
      }
    }
  }

  NPU_INLINE void store(int64 row, int count, const Columns<T, Cols>& columns) const {
    char spare[kLanes * Cols * kSize];
    char *const place = data_ + row * pitch_, *const to = count == kLanes ? place : spare;
    if (!passes_caches_) fetch_ahead(place);
    const int64 pitch = count == kLanes ? pitch_ : Cols * kSize;
    if constexpr (kUnzips && Pitch == Cols) {
      Words lines[Cols];
      NPU_EACH(col, Cols) lines[col] = to_words(T::pack(columns[col]));
      zip(lines);
      if (Streams && passes_caches_ && count == kLanes) NPU_EACH(i, Cols) store_past_caches(to + i * sizeof(Line), from_words<Line>(lines[i]));
      else NPU_EACH(i, Cols) poke(to + i * sizeof(Line), from_words<Line>(lines[i]));
    } else {
      NPU_EACH(part, kSquares) {
        Words square[kLanes];
        NPU_EACH(i, kLanes) square[i] = to_words(T::pack(columns[part * kLanes + i % width_of(part)]));
        transpose(square);
        NPU_EACH(i, kLanes) store_lanes(to + i * pitch + part * sizeof(Line), from_words<Line>(square[i]), width_of(part));
      }
    }
    if (count != kLanes) copy_rows(place, pitch_, spare, pitch, count, Cols * kSize);
  }

 private:
  // Rows that are whole vectors transpose with cheaper shuffles.
  static constexpr bool kUnzips = Pitch >= Cols && Pitch <= kRowParts && Pitch % kLanes != 0 && can_unzip(int(Pitch));
  static constexpr int kSquares = (Cols + kLanes - 1) / kLanes;
  static constexpr int64 kSize = T::bits / 8, kReadBytes = kUnzips ? Pitch * kSize : kSquares * sizeof(Line);

  static NPU_INLINE int width_of(int part) { return part < Cols / kLanes ? kLanes : Cols % kLanes; }
  static NPU_INLINE void fetch_ahead(const char* address) {
    if constexpr (Streams) NPU_EACH(line, (kLanes * Cols * kSize - 1) / kCacheLine + 1) __builtin_prefetch(address + kBytesAhead + line * kCacheLine);
  }

  char* data_;
  int64 pitch_, last_whole_;
  bool passes_caches_;
};

// Reduces a short line in each lane. Its elements meet as in `RowFold` if it is a row of its tile, and otherwise as in
// `ColumnFold`, less the steps that change nothing.
template <class Combiner, int Cols, bool IsRow>
class ShortFold {
  static_assert(Cols <= kRowParts);
  using Wide = typename Combiner::Wide;

 public:
  NPU_INLINE void add(int64 col, Wide value) { parts_[col] = Combiner::flip(value); }
  NPU_INLINE typename Combiner::Type::Held result() {
    if constexpr (IsRow) {
      _Pragma("GCC unroll 4") for (int distance = kRowParts / 2; distance > 0; distance /= 2) {
        NPU_EACH(col, distance) if (col + distance < Cols) parts_[col] = Combiner::combine(parts_[col], parts_[col + distance]);
      }
    } else {
      NPU_EACH(col, Cols - 1) parts_[0] = Combiner::combine(parts_[0], parts_[col + 1]);
    }
    // A sum starts from 0, and so is never -0.
    if constexpr (same<Combiner, Sum<typename Combiner::Type>>) parts_[0] += 0;
    return Combiner::Type::narrow(Combiner::flip(parts_[0]));
  }

 private:
  Wide parts_[Cols];
};

}  // namespace npu

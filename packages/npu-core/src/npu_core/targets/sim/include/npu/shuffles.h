// Transpositions in registers. Every index is a constant once the loops are unrolled, so the compiler picks the shuffles.
#pragma once

#include "dtypes.h"

#define NPU_EACH(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); ++index)

namespace npu {

// Elements of up to 32 bits are shuffled in lanes of 32.
template <class Line>
NPU_INLINE Words to_words(Line line) {
  if constexpr (sizeof line[0] == 1) return (Words)u8::unpack((Vector<uint8>)line);
  else if constexpr (sizeof line[0] == 2) return extend((Halves)line);
  else return (Words)line;
}

template <class Line>
NPU_INLINE Line from_words(Words words) {
  if constexpr (sizeof(Line{}[0]) == 1) return (Line)u8::pack((Ints)words);
  else if constexpr (sizeof(Line{}[0]) == 2) return (Line)shorten(words);
  else return (Line)words;
}

// Transposes a square of vectors: each round swaps the two quarters off the diagonal in every square of one size. If only
// the first lines of the result are used, the compiler drops most of the work.
template <class V>
NPU_INLINE void transpose(V (&lines)[kLanes]) {
  const Ints lane = lane_numbers();
  _Pragma("GCC unroll 4") for (int side = kLanes / 2; side > 0; side /= 2) {
    NPU_EACH(line, kLanes) {
      if (line & side) continue;
      const V upper = lines[line], lower = lines[line + side];
      lines[line] = shuffle(upper, lower, (lane & side) != 0 ? lane - side + kLanes : lane);
      lines[line + side] = shuffle(upper, lower, (lane & side) != 0 ? lane + kLanes : lane + side);
    }
  }
}

// An odd width takes its square in blends, so past these a whole transposition is cheaper.
constexpr bool can_unzip(int width) { return width > 0 && width <= 16 && width >> __builtin_ctz(width) <= 7; }

// `lines` hold kLanes rows of `Width` elements, end to end. With an odd width, those of a column are all in different lanes.
template <int Width>
NPU_INLINE Words column_of_odd(const Words (&lines)[Width], int col) {
  const Ints lane = lane_numbers();
  Words found = lines[0];
  NPU_EACH(i, Width) found = shuffle(found, lines[i], (lane + i * kLanes) % Width == col ? lane + kLanes : lane);
  return shuffle(found, found, (lane * Width + col) % kLanes);
}

// For such lines of any width. Afterwards each holds one column.
template <int Width>
NPU_INLINE void unzip(Words (&lines)[Width]) {
  const Ints lane = lane_numbers();
  if constexpr (Width % 2 == 0) {
    Words even[Width / 2], odd[Width / 2];
    NPU_EACH(i, Width / 2) {
      even[i] = shuffle(lines[2 * i], lines[2 * i + 1], 2 * lane), odd[i] = shuffle(lines[2 * i], lines[2 * i + 1], 2 * lane + 1);
    }
    unzip(even), unzip(odd);
    NPU_EACH(i, Width / 2) lines[2 * i] = even[i], lines[2 * i + 1] = odd[i];
  } else if constexpr (Width > 1) {
    Words columns[Width];
    NPU_EACH(col, Width) columns[col] = column_of_odd(lines, col);
    NPU_EACH(col, Width) lines[col] = columns[col];
  }
}

// The first column that `unzip` would give, which is quicker to compile by itself.
template <int Width>
NPU_INLINE Words first_column(const Words (&lines)[Width]) {
  const Ints lane = lane_numbers();
  if constexpr (Width % 2 == 0) {
    Words even[Width / 2];
    NPU_EACH(i, Width / 2) even[i] = shuffle(lines[2 * i], lines[2 * i + 1], 2 * lane);
    return first_column(even);
  } else {
    return column_of_odd(lines, 0);
  }
}

// Undoes `unzip`.
template <int Width>
NPU_INLINE void zip(Words (&lines)[Width]) {
  const Ints lane = lane_numbers();
  if constexpr (Width % 2 == 0) {
    Words even[Width / 2], odd[Width / 2];
    NPU_EACH(i, Width / 2) even[i] = lines[2 * i], odd[i] = lines[2 * i + 1];
    zip(even), zip(odd);
    NPU_EACH(i, Width) lines[i] = shuffle(even[i / 2], odd[i / 2], lane / 2 + lane % 2 * kLanes + i % 2 * kLanes / 2);
  } else if constexpr (Width > 1) {
    constexpr int kInverse = Width * Width * Width;  // The fourth power of an odd number is 1, modulo 16.
    Words placed[Width];
    NPU_EACH(col, Width) placed[col] = shuffle(lines[col], lines[col], (lane - col) * kInverse & (kLanes - 1));
    NPU_EACH(i, Width) {
      lines[i] = placed[0];
      NPU_EACH(col, Width) lines[i] = shuffle(lines[i], placed[col], (lane + i * kLanes) % Width == col ? lane + kLanes : lane);
    }
  }
}

}  // namespace npu

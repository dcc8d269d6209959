// Products of 8-bit and 4-bit floats, and quantisation on the way out of L0C.
#pragma once

#include <npu/indexed.h>
#include <npu/library.h>

namespace npu::pypto {

// `npu::matmul` uses the slots of scratch memory below these.
enum Slot : int { kLeft = 3, kRight, kCodes, kSums, kPartial };

struct Factor {
  const Window& window;
  Type type;
};

// A row-major window of scratch memory, with the shape of `like`.
NPU_INLINE Window scratch_like(Core& core, Slot slot, const Window& like, int bits) {
  Window window = staged(like, core.scratch(slot, like.rows * like.cols * sizeof(float)), like.cols);
  window.bits = bits;
  return window;
}

inline Window decoded(Core& core, Slot slot, Factor factor) {
  const Window codes = scratch_like(core, kCodes, factor.window, factor.window.bits);
  const Window floats = scratch_like(core, slot, codes, 32);
  const float* values = decode(factor.type);
  copy(codes, factor.window);
  // Plain pointers, since a store through a window could change the window, which would be read again each time.
  const auto* in = reinterpret_cast<const uint8*>(codes.data);
  auto* out = reinterpret_cast<float*>(floats.data);
  const int64 count = codes.rows * codes.cols;
  if (codes.bits == 8) {
    _Pragma("GCC unroll 8") for (int64 i = 0; i < count; ++i) out[i] = values[in[i]];
  } else {
    for (int64 i = 0; i < count; ++i) out[i] = values[in[i >> 1] >> (i & 1) * 4 & 15];
  }
  return floats;
}

inline void matmul_coded(Core& core, int site, const Window& dst, Factor lhs, Factor rhs, const Window* acc, const Window* bias) {
  const Window left = decoded(core, kLeft, lhs), right = decoded(core, kRight, rhs);
  matmul(core, site, Type::f32, dst, left, right, acc, bias);
}

inline void matmul_mx(Core& core, int site, const Window& dst, Factor lhs, Factor rhs, const Window* acc,
                      const Window& lhs_scales, const Window& rhs_scales) {
  constexpr int64 kGroup = 32;
  const int64 m = dst.rows, k = lhs.window.cols, n = dst.cols;
  const Window left = decoded(core, kLeft, lhs), right = decoded(core, kRight, rhs);
  const Window sums = scratch_like(core, kSums, dst, 32), partial = scratch_like(core, kPartial, dst, 32);
  const float* powers = decode(Type::f8e8m0);
  if (acc) copy(sums, *acc);
  else fill_bits(sums, 0);
  for (int64 start = 0, group = 0; start < k; start += kGroup, ++group) {
    const int64 depth = k - start < kGroup ? k - start : kGroup;
    matmul(core, site, Type::f32, partial, part_of(left, 0, start, m, depth), part_of(right, start, 0, depth, n), nullptr, nullptr);
    for (int64 col = 0; col < n; ++col) {
      // A double holds the scaled sum exactly, even where one scale alone would take it out of f32.
      const double scale = powers[rhs_scales.code(group, col)];
      for (int64 row = 0, at = col * sizeof(float); row < m; ++row, at += n * sizeof(float)) {
        const double term = peek<float>(partial.data + at) * scale * powers[lhs_scales.code(row, group)];
        poke(sums.data + at, float(peek<float>(sums.data + at) + term));
      }
    }
  }
  copy(dst, sums);
}

inline void load_scales(const Window& dst, const Window& even, const Window& odd, int axis) {
  if (axis == 0) return load_scales(dst.transposed(), even.transposed(), odd.transposed(), 1);
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) dst.set_code(row, col, (col % 2 ? odd : even).code(row, col / 2));
  }
}

NPU_INLINE uint64 word_for(int64 word, int64) { return word; }
NPU_INLINE uint64 word_for(const Window& words, int64 col) { return peek<uint64>(words.at(0, col)); }

NPU_INLINE float clamped(float value, float low, float high) { return value < low ? low : value > high ? high : value; }

template <class To>
NPU_INLINE typename To::Stored quantised(float sum, uint64 word) {
  const float value = sum * bit_cast<float>(uint32(word) & 0xffffe000);
  const bool finite = value - value == 0;
  if constexpr (same<To, i8>) {
    const float offset = float(int64(word << 18) >> 55), lowest = word >> 46 & 1 ? -128 : 0;
    const float whole = value != value ? 0 : __builtin_rintf(clamped(value, -256, 255));
    return int8(int32(clamped(whole + offset, lowest, lowest + 255)));
  } else if constexpr (same<To, f16>) {
    return bits_of<f16>(finite ? clamped(value, -65504, 65504) : value);
  } else if constexpr (same<To, f32>) {
    return value;
  } else {
    return encode(type_of<To>, value, same<To, hf8> ? Round::round : Round::rint, finite);
  }
}

template <class To, class From, class Scale>
NPU_APART void drain_scaled(Core& core, const Window& dst, const Window& src, const Scale& scale, OnTheWay steps) {
  const Window sums = scratch_like(core, kSums, src, 32), results = scratch_like(core, kPartial, src, To::bits);
  copy(sums, src);
  for (int64 row = 0, at = 0; row < src.rows; ++row) {
    for (int64 col = 0; col < src.cols; ++col, ++at) {
      const float sum = float(peek<typename From::Stored>(sums.data + at * sizeof(float)));
      poke(results.data + at * To::bits / 8, quantised<To>(steps.relu && sum < 0 ? 0 : sum, word_for(scale, col)));
    }
  }
  if (steps.atomic) atomic_add<To>(dst, results);
  else copy(dst, results);
}

}  // namespace npu::pypto

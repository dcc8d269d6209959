// The meanings of elementwise instructions that are more than a C++ operator.
#pragma once

#include "dtypes.h"

namespace npu {

NPU_INLINE Floats floats(float value) { return repeat<Floats>(value); }

// A vector of 64-bit integers takes two of the host's, and g++ compares such vectors lane by lane. So for them the mask
// of `a < b` comes from the sign of the difference, or from the top bit of an operand where theirs differ.
template <class V>
NPU_INLINE Ints is_less(V a, V b) {
  if constexpr (sizeof(V) == sizeof(Ints)) {
    return a < b;
  } else {
    constexpr bool kIsSigned = decltype(+a[0])(-1) < 0;
    const V unlike = a ^ b, top = (unlike & (kIsSigned ? a : b)) | (~unlike & (a - b));
    return __builtin_convertvector((Vector<uint64>)top >> 32, Ints) >> 31;
  }
}

// For 64-bit integers: negative where `a < b`, zero where they are equal, and otherwise positive.
template <class V>
NPU_INLINE Ints order(V a, V b) {
  const auto unlike = (Vector<uint64>)(a ^ b);
  return is_less(a, b) | ((__builtin_convertvector(unlike | unlike >> 32, Ints) != 0) & 1);
}

template <class V>
NPU_INLINE V maximum(V a, V b) {
  return select(is_less(b, a), a, b);
}

template <class V>
NPU_INLINE V minimum(V a, V b) {
  return select(is_less(a, b), a, b);
}

// The two orders differ only for NaN and for zeros of unlike sign, and their bits together settle both.
NPU_INLINE Floats minimum(Floats a, Floats b) { return (Floats)((Ints)first_if_less(a, b) | (Ints)first_if_less(b, a)); }

NPU_INLINE Floats maximum(Floats a, Floats b) {
  const Ints one = (Ints)first_if_greater(a, b), other = (Ints)first_if_greater(b, a);
  return (Floats)((one | other) ^ ((one ^ other) & i32::lowest));
}

// `limit` is neither zero nor NaN.
template <class V>
NPU_INLINE V at_least(V value, V limit) {
  if constexpr (same<V, Floats>) return first_if_greater(limit, value);
  else return maximum(value, limit);
}

template <class V>
NPU_INLINE V at_most(V value, V limit) {
  if constexpr (same<V, Floats>) return first_if_less(limit, value);
  else return minimum(value, limit);
}

template <class V>
NPU_INLINE V relu(V value) {
  return at_least(value, V{});
}

template <class V>
NPU_INLINE V absolute(V value) {
  if constexpr (same<V, Floats>) return (Floats)((Ints)value & i32::highest);
  else return select(is_less(value, V{}), -value, value);
}

// The host traps on a zero divisor and on the least integer over -1. The vector unit does neither.
template <class V>
NPU_INLINE V divide(V a, V b) {
  if constexpr (same<V, Floats>) {
    return a / b;
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto top = a[lane], bottom = b[lane];
      a[lane] = bottom == 0 ? -1 : bottom < 0 && bottom + 1 == 0 ? -top : top / bottom;
    }
    return a;
  }
}

template <class V>
NPU_INLINE V remainder(V a, V b) {
  if constexpr (same<V, Floats>) {
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = __builtin_fmodf(a[lane], b[lane]);
    return a;
  } else {
    return a - divide(a, b) * b;
  }
}

template <class V>
NPU_INLINE Ints shifts_all_out(V count) {
  return to_mask((count & ~repeat<V>(8 * sizeof count[0] - 1)) != 0);
}

template <class V>
NPU_INLINE V shift_left(V value, V count) {
  return select(shifts_all_out(count), V{}, value << (count & (8 * sizeof count[0] - 1)));
}

template <class V>
NPU_INLINE V shift_right(V value, V count) {
  constexpr int last = 8 * sizeof count[0] - 1;
  return select(shifts_all_out(count), value >> last >> 1, value >> (count & last));
}

// Highest power first.
template <class... Rest>
NPU_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats value = floats(highest);
  ((value = fma(value, x, floats(rest))), ...);
  return value;
}

// Adding this to a small float leaves the nearest integer in the low bits.
constexpr float kIntegerBits = 0x1.8p23f;
constexpr float kLog2High = 0x1.62e4p-1f, kLog2Low = 1.42860677e-06f;

NPU_INLINE Floats exp(Floats x) {
  x = at_most(at_least(x, floats(-104.0f)), floats(89.0f));
  const Floats shifted = fma(x, floats(1.44269502f), floats(kIntegerBits));
  const Floats octaves = shifted - kIntegerBits;
  const Floats rest = fma(octaves, floats(-kLog2Low), fma(octaves, floats(-kLog2High), x));
  const Floats value =
      polynomial(rest, 0.00138145592f, 0.0083687352f, 0.041668389f, 0.166665211f, 0.49999994f, 1.0f, 1.0f);
  return scale(value, octaves, (Ints)shifted - bit_cast<int32>(kIntegerBits));
}

NPU_INLINE Floats log(Floats x) {
  const Ints subnormal = x < 0x1p-126f;
  const Ints bits = (Ints)select(subnormal, x * 0x1p24f, x);
  const Ints exponent = (bits - bit_cast<int32>(0.707106769f)) >> 23;
  const Floats f = (Floats)(bits - (exponent << 23)) - 1.0f;
  const Floats octaves = __builtin_convertvector(exponent - (subnormal & 24), Floats);
  const Floats series = polynomial(f, -0.0763449296f, 0.12761575f, -0.131601825f, 0.142017588f, -0.166233569f,
                                   0.200012267f, -0.250008196f, 0.333333313f, -0.5f);
  const Floats value = fma(octaves, floats(kLog2High), fma(series, f * f, octaves * kLog2Low) + f);
  const Floats special = select(x == 0, floats(-kInfinity), select(x < 0, floats(kNaN), x));
  return select((x > 0) & (x < kInfinity), value, special);
}

NPU_APART inline Floats power(Floats a, Floats b) {
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = float(__builtin_pow(a[lane], b[lane]));
  return a;
}

// Three floats of pi are too few past this.
constexpr float kLargeAngle = 0x1p16f;

NPU_APART inline Floats recompute_large_angles(Floats x, Floats value, bool cosine) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (__builtin_fabsf(x[lane]) > kLargeAngle) value[lane] = float(cosine ? __builtin_cos(x[lane]) : __builtin_sin(x[lane]));
  }
  return value;
}

// The sine of x plus so many quarter turns.
NPU_INLINE Floats shifted_sine(Floats x, int quarters) {
  const Floats shifted = fma(x, floats(0.636619747f), floats(kIntegerBits));
  const Floats turns = shifted - kIntegerBits;
  Floats rest = fma(turns, floats(-1.57079637f), x);
  rest = fma(turns, floats(1.7151245e-15f), fma(turns, floats(4.37113883e-08f), rest));
  const Floats square = rest * rest;
  const Floats sine = fma(polynomial(square, -0.000195151166f, 0.00833215937f, -0.166666552f) * square, rest, rest);
  const Floats cosine = polynomial(square, 2.44329658e-05f, -0.00138873141f, 0.0416666456f, -0.5f, 1.0f);
  const Ints quadrant = (Ints)shifted + quarters;
  const Floats value = (Floats)((Ints)select(quadrant << 31 >> 31, cosine, sine) ^ (quadrant & 2) << 30);
  return any(absolute(x) > kLargeAngle) ? recompute_large_angles(x, value, quarters) : value;
}

NPU_INLINE Floats sin(Floats x) { return select(x == 0, x, shifted_sine(x, 0)); }
NPU_INLINE Floats cos(Floats x) { return shifted_sine(x, 1); }

}  // namespace npu

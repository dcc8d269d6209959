// exp, log, sqrt, pow, sin and cos for the scalar unit, which has no instruction for them and no double.
// Like npu_scalar.h, which comes first, this file has no guard.
namespace npu {

// A number with about twice a float's digits, as the sum of two.
struct Wide {
  float high, low = 0.0f;
};

NPU_FUNCTION Wide normalised(float high, float low) { return {high + low, low - (high + low - high)}; }

NPU_FUNCTION Wide plus(Wide a, Wide b) {
  const float sum = a.high + b.high, from_b = sum - a.high;
  return normalised(sum, (a.high - (sum - from_b)) + (b.high - from_b) + a.low + b.low);
}

// Products of halves with 12 digits each are exact, whether or not the compiler fuses them with a sum.
NPU_FUNCTION Wide times(Wide a, Wide b) {
  const float a_top = from_bits(bits_of(a.high) & 0xfffff000u), a_rest = a.high - a_top;
  const float b_top = from_bits(bits_of(b.high) & 0xfffff000u), b_rest = b.high - b_top;
  const Wide most = plus(plus({a_top * b_top}, {a_top * b_rest}), {a_rest * b_top});
  return normalised(most.high, most.low + a_rest * b_rest + a.high * b.low + a.low * b.high);
}

NPU_FUNCTION Wide over(Wide a, Wide b) {
  const float first = a.high / b.high;
  return normalised(first, plus(a, times(b, {-first})).high / b.high);
}

NPU_FUNCTION Wide log_of_two() { return {0x1.62e43p-1f, -0x1.05c61p-29f}; }
NPU_FUNCTION float power_of_two(int64 exponent) { return from_bits(uint32(exponent + 127) << 23); }

// A finite, positive float as `digits * 2^exponent`, with 24 digits.
struct Parts {
  int64 digits, exponent;
};

NPU_FUNCTION Parts parts_of(float value) {
  const int64 field = bits_of(value) >> 23;
  Parts parts{(bits_of(value) & 0x7fffff) | (field ? 0x800000 : 0), field ? field - 150 : -149};
  while (parts.digits < 0x800000) parts.digits *= 2, --parts.exponent;
  return parts;
}

NPU_FUNCTION float wide_exponential(Wide x) {
  if (is_nan(x.high) || absolute(x.high) > 120.0f) return x.high < 0.0f ? 0.0f : x.high * kInfinity;
  const float octaves = to_whole<Round::rint>(x.high / log_of_two().high);
  const Wide rest = plus(x, times(log_of_two(), {-octaves}));
  Wide sum{1.0f};
  for (int64 term = 11; term > 0; --term) sum = plus({1.0f}, over(times(sum, rest), {float(term)}));
  const int64 half = int64(octaves) / 2;
  return sum.high * power_of_two(half) * power_of_two(int64(octaves) - half);
}

// Of a finite, positive number: 2 atanh((m - 1) / (m + 1)) for the mantissa m that is nearest to 1.
NPU_FUNCTION Wide wide_logarithm(float x) {
  const Parts parts = parts_of(x);
  const int64 shift = parts.digits > 0xb504f3 ? 24 : 23;
  const float mantissa = float(parts.digits) * power_of_two(-shift);
  const Wide ratio = over({mantissa - 1.0f}, plus({mantissa}, {1.0f})), square = times(ratio, ratio);
  Wide sum{0.0f};
  for (int64 odd = 15; odd > 0; odd -= 2) sum = plus(times(sum, square), over({2.0f}, {float(odd)}));
  return plus(times(sum, ratio), times(log_of_two(), {float(parts.exponent + shift)}));
}

NPU_FUNCTION float exponential(float x) { return wide_exponential({x}); }

NPU_FUNCTION float logarithm(float x) {
  if (is_nan(x) || x < 0.0f) return kNaN;
  return x == 0.0f ? -kInfinity : x == kInfinity ? x : wide_logarithm(x).high;
}

// Rounded correctly, digit by digit, so that the root of a square is exact.
NPU_FUNCTION float square_root(float x) {
  if (is_nan(x) || x < 0.0f) return kNaN;
  if (x == 0.0f || x == kInfinity) return x;
  const Parts parts = parts_of(x);
  const int64 shift = 23 + ((parts.exponent + 1) & 1), square = parts.digits << shift;
  int64 root = 0;
  for (int64 bit = 1 << 23; bit > 0; bit /= 2) root += (root + bit) * (root + bit) <= square ? bit : 0;
  return float(root + (square - root * root > root)) * power_of_two((parts.exponent - shift) / 2);
}

// With C's special cases.
NPU_FUNCTION float raised(float base, float exponent) {
  const float size = absolute(base);
  if (exponent == 0.0f || base == 1.0f || (size == 1.0f && absolute(exponent) == kInfinity)) return 1.0f;
  const bool is_whole = to_whole<Round::trunc>(exponent) == exponent;
  if (is_nan(base) || is_nan(exponent) || (base < 0.0f && size != kInfinity && !is_whole)) return kNaN;
  const bool is_odd = is_whole && to_whole<Round::trunc>(exponent * 0.5f) != exponent * 0.5f;
  float result = size == 1.0f ? 1.0f : (size > 1.0f) == (exponent > 0.0f) ? kInfinity : 0.0f;
  if (size != 0.0f && size != kInfinity && absolute(exponent) < 0x1p32f) {
    result = wide_exponential(times(wide_logarithm(size), {exponent}));
  }
  return is_odd ? with_sign(result, base) : result;
}

// 64 binary digits of 1 / (2 pi), which start `skipped` places after the point.
NPU_FUNCTION uint64 digits_of_turn(int64 skipped) {
  uint64 digits = 0;
  for (int64 word = 0; word < 4; ++word) {
    const uint64 all = word == 0 ? 0x28be60db9391054a : word == 1 ? 0x7f09d5f47d4d3770
                       : word == 2 ? 0x36d8a5664f10e410 : 0x7f9458eaf7aef158;
    const int64 shift = skipped - 64 * word;
    digits |= shift >= 0 ? shift_left<uint64>(all, shift) : shift_right<uint64>(all, -shift);
  }
  return digits;
}

// sin(x + quarters * pi / 2). Whole turns fall out of a 64-bit fraction, so that any size of `x` is reduced exactly.
NPU_FUNCTION float shifted_sine(float x, int64 quarters) {
  if (is_nan(x) || absolute(x) == kInfinity) return kNaN;
  float angle = x;
  if (absolute(x) > 0.75f) {
    const Parts parts = parts_of(absolute(x));
    const uint64 digits = parts.digits, finer = digits_of_turn(parts.exponent + 64) >> 32;
    const uint64 size = digits * digits_of_turn(parts.exponent) + (digits * finer >> 32);
    const uint64 turns = x < 0.0f ? 0 - size : size, nearest = (turns + (uint64(1) << 61)) >> 62;
    const int64 rest = int64(turns - (nearest << 62));
    angle = times({float(rest), float(rest - int64(float(rest)))}, {0x1.921fb6p-62f, -0x1.777a5cp-87f}).high;
    quarters += nearest;
  }
  const bool is_cosine = quarters & 1;
  const float first = is_cosine ? 1.0f : angle;
  float later = 0.0f;  // The other terms of Taylor's series, as a share of the first.
  for (int64 term = 11 - is_cosine; term > 1; term -= 2) later = (1.0f - later) * angle * angle / float(term * (term - 1));
  return (later == 0.0f ? first : first - first * later) * (quarters & 2 ? -1.0f : 1.0f);
}

}  // namespace npu

// Scalar arithmetic with the IR's meaning, in the types and operations that an AI Core's scalar unit has.
// A function belongs either to the cores or to the host, so this file is included once for each and has no guard.
// The includer defines NPU_FUNCTION, and NPU_FAULT() to stop.
namespace npu {

using int8 = int8_t;
using int16 = int16_t;
using int32 = int32_t;
using int64 = int64_t;
using uint8 = uint8_t;
using uint16 = uint16_t;
using uint32 = uint32_t;
using uint64 = uint64_t;

struct f16;
struct bf16;
struct f32;

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

NPU_FUNCTION void require(bool condition) {
  if (!condition) NPU_FAULT();
}

NPU_FUNCTION uint32 bits_of(float value) { return *reinterpret_cast<uint32*>(&value); }
NPU_FUNCTION float from_bits(uint32 bits) { return *reinterpret_cast<float*>(&bits); }
NPU_FUNCTION bool is_nan(float value) { return (bits_of(value) & 0x7fffffffu) > 0x7f800000u; }
NPU_FUNCTION float absolute(float value) { return from_bits(bits_of(value) & 0x7fffffffu); }
NPU_FUNCTION float with_sign(float size, float sign) { return from_bits(bits_of(size) | (bits_of(sign) & 0x80000000u)); }

template <class Int>
NPU_FUNCTION Int absolute(Int value) {
  return value > 0 ? value : Int(0 - value);
}

// The nearest value of a narrower float type, ties to even.
template <class Narrow>
NPU_FUNCTION float rounded(float value) {
  if (std::is_same<Narrow, f32>::value || is_nan(value)) return value;
  const uint32 bits = bits_of(value);
  if (std::is_same<Narrow, bf16>::value) return from_bits((bits + 0x7fffu + (bits >> 16 & 1)) & 0xffff0000u);
  const float size = absolute(value);
  if (size >= 65520.0f) return with_sign(kInfinity, value);
  // Adding a number with 13 more in its exponent pushes out the bits that f16 lacks.
  const float shift = size < 0x1p-14f ? 0.5f : from_bits((bits & 0x7f800000u) + (13u << 23));
  return with_sign(size + shift - shift, value);
}

template <class T>
NPU_FUNCTION T min(T a, T b) {
  if constexpr (std::is_same<T, float>::value) {
    if (is_nan(a) || is_nan(b)) return kNaN;
    if (a == b) return from_bits(bits_of(a) | bits_of(b));
  }
  return a < b ? a : b;
}

template <class T>
NPU_FUNCTION T max(T a, T b) {
  if constexpr (std::is_same<T, float>::value) return -npu::min<float>(-a, -b);
  else return a > b ? a : b;
}

// What the vector unit gives: -1 where an integer is divided by zero.
template <class T>
NPU_FUNCTION T quotient(T a, T b) {
  if constexpr (std::is_same<T, float>::value) return a / b;
  else return b == 0 ? T(-1) : std::is_signed<T>::value && b == T(-1) ? T(0 - a) : T(a / b);
}

template <class T>
NPU_FUNCTION T remainder(T a, T b) {
  if constexpr (std::is_same<T, float>::value) {
    float rest = absolute(a), step = absolute(b);
    if (is_nan(a) || is_nan(b) || rest == kInfinity || step == 0.0f) return kNaN;
    // Long division, in which each subtraction is exact.
    while (step != kInfinity && step + step <= rest) step += step;
    for (; step != kInfinity; step *= 0.5f) {
      if (rest >= step) rest -= step;
      if (step == absolute(b)) break;
    }
    return with_sign(rest, a);
  } else {
    return T(a - quotient(a, b) * b);
  }
}

template <class Int>
NPU_FUNCTION Int div(Int a, Int b) {
  return require(b != 0), quotient(a, b);
}

template <class Int>
NPU_FUNCTION Int rem(Int a, Int b) {
  return Int(a - npu::div(a, b) * b);
}

template <class Int>
NPU_FUNCTION Int floordiv(Int a, Int b) {
  const Int truncated = npu::div(a, b), rest = Int(a - truncated * b);
  return Int(truncated - (rest != 0 && (rest > 0) != (b > 0)));
}

template <class Int>
NPU_FUNCTION Int mod(Int a, Int b) {
  return Int(a - floordiv(a, b) * b);
}

template <class Int>
NPU_FUNCTION Int shift_left(Int value, Int count) {
  return uint64(count) < 8 * sizeof(Int) ? Int(uint64(value) << count) : Int(0);
}

template <class Int>
NPU_FUNCTION Int shift_right(Int value, Int count) {
  return uint64(count) < 8 * sizeof(Int) ? Int(value >> count) : Int(value >> (8 * sizeof(Int) - 1) >> 1);
}

enum class Round { rint, round, floor, ceil, trunc };

template <Round Mode>
NPU_FUNCTION float to_whole(float value) {
  const float size = absolute(value);
  if (is_nan(value) || size >= 0x1p23f) return value;
  const float nearest = size + 0x1p23f - 0x1p23f, below = nearest > size ? nearest - 1.0f : nearest;
  if (Mode == Round::rint) return with_sign(nearest, value);
  const bool grows = Mode == Round::round ? size - below >= 0.5f
                                          : Mode != Round::trunc && below != size && (Mode == Round::ceil) == (value > 0.0f);
  return with_sign(grows ? below + 1.0f : below, value);
}

// The nearest value of `Int` to a whole number. NaN gives 0.
template <class Int, class From>
NPU_FUNCTION Int saturated(From value) {
  constexpr bool is_signed = std::is_signed<Int>::value;
  constexpr Int highest = Int(~uint64(0) >> (64 - 8 * sizeof(Int) + is_signed)), lowest = Int(~highest);
  if constexpr (std::is_same<From, float>::value) {
    constexpr float top = float(highest), bottom = float(lowest);
    if (is_nan(value)) return 0;
    if (value >= top || value <= bottom) return value > 0.0f ? highest : lowest;
    // The scalar unit converts floats only to signed types.
    return value < 0x1p63f ? Int(int64(value)) : Int(uint64(int64(value - 0x1p63f)) + (uint64(1) << 63));
  } else {
    if (value > 0) return uint64(value) > uint64(highest) ? highest : Int(value);
    return int64(value) < int64(lowest) ? lowest : Int(value);
  }
}

template <class From>
NPU_FUNCTION float to_float(From value) {
  if constexpr (std::is_same<From, float>::value) return value;
  else if constexpr (!std::is_same<From, uint64>::value) return float(int64(value));
  else return value >> 63 ? float(int64(value >> 1 | (value & 1))) * 2.0f : float(int64(value));
}

template <class Value, int64 Length>
NPU_FUNCTION Value& element(Value (&array)[Length], int64 index) {
  return require(uint64(index) < uint64(Length)), array[index];
}

// Whether a loop whose step is known only at run time goes on.
NPU_FUNCTION bool before(int64 next, int64 stop, int64 step) {
  return require(step != 0), step > 0 ? next < stop : next > stop;
}

}  // namespace npu

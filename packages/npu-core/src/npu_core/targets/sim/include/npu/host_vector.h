// The host's vectors. Every host intrinsic is in this file, beside a portable path that gives the same bits.
#pragma once

#include "base.h"

#if defined(__GNUC__) && !defined(__clang__) && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define NPU_AVX512 1
#else
#define NPU_AVX2 1
#endif
#endif

namespace npu {

#if defined(NPU_AVX512)
constexpr int kLanes = 16;
#elif defined(NPU_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(NPU_AVX512) || defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif

template <class Element, int Count>
struct VectorOf {
  typedef Element type __attribute__((vector_size(sizeof(Element) * Count)));
};
template <class Element, int Count = kLanes>
using Vector = typename VectorOf<Element, Count>::type;

using Floats = Vector<float>;
using Ints = Vector<int32>;
using Words = Vector<uint32>;
using Halves = Vector<uint16>;

#define NPU_EACH_LANE(lane) _Pragma("GCC unroll 16") for (int lane = 0; lane < npu::kLanes; ++lane)

template <class V, class Scalar>
NPU_INLINE V repeat(Scalar value) {
  // Subtracting zero keeps -0.0, which adding it would not.
  return decltype(+V{}[0])(value) - V{};
}

NPU_INLINE Ints lane_numbers() {
#if defined(NPU_AVX512)
  return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif defined(NPU_AVX2)
  return Ints{0, 1, 2, 3, 4, 5, 6, 7};
#else
  return Ints{0, 1, 2, 3};
#endif
}

template <class Comparison>
NPU_INLINE Ints to_mask(Comparison result) {
  return __builtin_convertvector(result, Ints);
}

template <class V>
NPU_INLINE V select(Ints mask, V a, V b) {
  if constexpr (sizeof(V) == sizeof(Ints)) {
    return mask < 0 ? a : b;
  } else {
    const V wide = __builtin_convertvector(mask, V);
    return (a & wide) | (b & ~wide);
  }
}

NPU_INLINE bool any(Ints mask) {
#if defined(NPU_AVX512)
  return __builtin_ia32_cvtd2mask512(mask) != 0;
#elif defined(NPU_AVX2)
  return __builtin_ia32_movmskps256((Floats)mask) != 0;
#else
  int32 all = 0;
  NPU_EACH_LANE(lane) all |= mask[lane];
  return all != 0;
#endif
}

// Lane i gets lane i ^ Distance.
template <int Distance, class V>
NPU_INLINE V swap_lanes(V value) {
#if !defined(__clang__)
  if constexpr (sizeof(V) == sizeof(Ints)) return __builtin_shuffle(value, lane_numbers() ^ Distance);
#endif
  V swapped;
  NPU_EACH_LANE(lane) swapped[lane] = value[lane ^ Distance];
  return swapped;
}

// Lane i gets lane `from[i]` of `a` and `b` laid end to end.
template <class V>
NPU_INLINE V shuffle(V a, V b, Ints from) {
#if !defined(__clang__)
  if constexpr (sizeof(V) == sizeof(Ints)) return __builtin_shuffle(a, b, from);
#endif
  V picked;
  NPU_EACH_LANE(lane) picked[lane] = (from[lane] < kLanes ? a : b)[from[lane] % kLanes];
  return picked;
}

// The first `count` lanes; the others are zero.
template <class V>
NPU_INLINE V load_lanes(const char* address, int count) {
  if (count == kLanes) return peek<V>(address);
#if defined(NPU_AVX512)
  const uint16 lanes = uint16((1 << count) - 1);
  if constexpr (sizeof(V) == 64) return (V)__builtin_ia32_loaddqusi512_mask((const int*)address, Ints{}, lanes);
  if constexpr (sizeof(V) == 32) return (V)__builtin_ia32_loaddquhi256_mask((const short*)address, Vector<short>{}, lanes);
  if constexpr (sizeof(V) == 16) return (V)__builtin_ia32_loaddquqi128_mask(address, Vector<char>{}, lanes);
#elif defined(NPU_AVX2)
  if constexpr (sizeof(V) == sizeof(Ints)) {
    return (V)__builtin_ia32_maskloadps256((const Floats*)address, lane_numbers() < count);
  }
#endif
  V value{};
  __builtin_memcpy(&value, address, count * sizeof value[0]);
  return value;
}

template <class V>
NPU_INLINE void store_lanes(char* address, V value, int count) {
  if (count == kLanes) return poke(address, value);
#if defined(NPU_AVX512)
  if (!__builtin_constant_p(count) || count & (count - 1)) {
    const uint16 lanes = uint16((1 << count) - 1);
    if constexpr (sizeof(V) == 64) return __builtin_ia32_storedqusi512_mask((int*)address, (Ints)value, lanes);
    if constexpr (sizeof(V) == 32) return __builtin_ia32_storedquhi256_mask((short*)address, (Vector<short>)value, lanes);
    if constexpr (sizeof(V) == 16) return __builtin_ia32_storedquqi128_mask(address, (Vector<char>)value, lanes);
  }
#endif
  __builtin_memcpy(address, &value, count * sizeof value[0]);
}

// Stores a whole, aligned vector without first reading its cache line. Other threads see it once this one has taken a lock.
template <class V>
NPU_INLINE void store_past_caches(char* address, V value) {
#if defined(NPU_AVX512)
  if constexpr (sizeof(V) == 64) return __builtin_ia32_movntps512((float*)address, (Floats)value);
#endif
#if defined(NPU_AVX512) || defined(NPU_AVX2)
  if constexpr (sizeof(V) == 32) return __builtin_ia32_movntps256((float*)address, (Vector<float, 8>)value);
  if constexpr (sizeof(V) == 16) return __builtin_ia32_movntps((float*)address, (Vector<float, 4>)value);
#endif
  poke(address, value);
}

NPU_INLINE Words extend(Halves halves) {
#if defined(NPU_AVX512)
  return (Words)__builtin_ia32_pmovzxwd512_mask((Vector<short>)halves, Ints{}, -1);
#elif defined(NPU_AVX2)
  return (Words)__builtin_ia32_pmovzxwd256((Vector<short>)halves);
#else
  return __builtin_convertvector(halves, Words);
#endif
}

// Each lane must be below 65536.
NPU_INLINE Halves shorten(Words words) {
#if defined(NPU_AVX512)
  return (Halves)__builtin_ia32_pmovdw512_mask((Ints)words, Vector<short>{}, -1);
#elif defined(NPU_AVX2)
  const auto low = (Vector<int, 4>)__builtin_ia32_si_si256((Ints)words);
  const auto high = (Vector<int, 4>)__builtin_ia32_extract128i256((Vector<long long, 4>)words, 1);
  return (Halves)__builtin_ia32_packusdw128(low, high);
#else
  return __builtin_convertvector(words, Halves);
#endif
}

NPU_INLINE Floats from_half(Halves halves) {
#if defined(NPU_AVX512)
  return __builtin_ia32_vcvtph2ps512_mask((Vector<short>)halves, Floats{}, -1, 4);
#elif defined(NPU_AVX2)
  return __builtin_ia32_vcvtph2ps256((Vector<short>)halves);
#else
  const Words bits = extend(halves);
  const Words magnitude = (bits & 0x7fff) << 13;
  const Words finite = (Words)((Floats)magnitude * 0x1p112f);
  return (Floats)((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite) | (bits & 0x8000) << 16);
#endif
}

// Rounds to nearest, ties to even.
NPU_INLINE Halves to_half(Floats value) {
#if defined(NPU_AVX512)
  return (Halves)__builtin_ia32_vcvtps2ph512_mask(value, 0, Vector<short>{}, -1);
#elif defined(NPU_AVX2)
  return (Halves)__builtin_ia32_vcvtps2ph256(value, 0);
#else
  const Words magnitude = (Words)value & 0x7fffffff;
  const Words normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, a float's last bit is worth the least half, so the addition does the rounding.
  const Words subnormal = (Words)((Floats)magnitude + 0.5f) - 0x3f000000;
  const Words beyond = magnitude > 0x7f800000 ? repeat<Words>(0x7e00) : repeat<Words>(0x7c00);
  const Words bits = magnitude >= 0x47800000 ? beyond : magnitude < 0x38800000 ? subnormal : normal;
  return shorten(bits | ((Words)value >> 16 & 0x8000));
#endif
}

// Keeps the upper 16 bits, rounded to nearest with ties to even. The hosts' own conversions flush subnormals.
NPU_INLINE Floats round_to_bfloat(Floats value) {
  const Words bits = (Words)value;
#if defined(NPU_AVX512)
  const uint16 is_odd = __builtin_ia32_ptestmd512((Ints)bits, repeat<Ints>(0x10000), -1);
  const Words rounded = (Words)__builtin_ia32_paddd512_mask((Ints)bits, repeat<Ints>(0x8000), (Ints)(bits + 0x7fff), is_odd);
  // The table gives a NaN for both kinds of NaN, and otherwise the first operand.
  return __builtin_ia32_fixupimmps512_mask((Floats)(rounded & 0xffff0000), value, repeat<Ints>(0x33), 0, -1, 4);
#else
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (Floats)((rounded | (Words)(value != value)) & 0xffff0000);
#endif
}

NPU_INLINE Floats fma(Floats a, Floats b, Floats c) {
#if defined(NPU_AVX512)
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif defined(NPU_AVX2)
  return __builtin_ia32_vfmaddps256(a, b, c);
#else
  NPU_EACH_LANE(lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
#endif
}

// `dot` takes each lane of its factors as several `DotPart`s, and adds their products to that lane of the sums. x86
// multiplies bytes only if those on the left are unsigned, which a bias makes them.
#if (defined(NPU_AVX512) && defined(__AVX512VNNI__)) || (defined(NPU_AVX2) && defined(__AVXVNNI__))
#define NPU_VNNI 1
using DotPart = int8;
constexpr int32 kDotBias = int32(0x80808080);
#elif defined(__ARM_FEATURE_DOTPROD)
using DotPart = int8;
constexpr int32 kDotBias = 0;
#else
using DotPart = int16;
constexpr int32 kDotBias = 0;
#endif

NPU_INLINE Ints dot(Ints a, Ints b, Ints sums) {
#if defined(NPU_VNNI) && defined(NPU_AVX512)
  return __builtin_ia32_vpdpbusd_v16si(sums, a, b);
#elif defined(NPU_VNNI)
  return __builtin_ia32_vpdpbusd_v8si(sums, a, b);
#elif defined(NPU_AVX512)
  return sums + __builtin_ia32_pmaddwd512_mask((Vector<short, 32>)a, (Vector<short, 32>)b, Ints{}, -1);
#elif defined(NPU_AVX2)
  return sums + __builtin_ia32_pmaddwd256((Vector<short, 16>)a, (Vector<short, 16>)b);
#elif defined(__ARM_FEATURE_DOTPROD)
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
#else
  return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

// `value` times two to the power of `exponent`, rounded once. Both forms of the exponent are given, which is at most 250
// in size. `value` is near 1.
NPU_INLINE Floats scale(Floats value, [[maybe_unused]] Floats exponent, [[maybe_unused]] Ints whole_exponent) {
#if defined(NPU_AVX512)
  return __builtin_ia32_scalefps512_mask(value, exponent, Floats{}, -1, 4);
#else
  // Two steps reach both the subnormals and the overflow to infinity, and the first is exact.
  const Ints biased = whole_exponent + 254, half = biased >> 1;
  return value * (Floats)(half << 23) * (Floats)((biased - half) << 23);
#endif
}

NPU_INLINE Floats sqrt(Floats value) {
#if defined(NPU_AVX512)
  return __builtin_ia32_sqrtps512_mask(value, Floats{}, -1, 4);
#elif defined(NPU_AVX2)
  return __builtin_ia32_sqrtps256(value);
#else
  NPU_EACH_LANE(lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
#endif
}

// `b` if either is NaN, or both are zeros.
NPU_INLINE Floats first_if_greater(Floats a, Floats b) {
#if defined(NPU_AVX512)
  return __builtin_ia32_maxps512_mask(a, b, Floats{}, -1, 4);
#elif defined(NPU_AVX2)
  return __builtin_ia32_maxps256(a, b);
#else
  return a > b ? a : b;
#endif
}

NPU_INLINE Floats first_if_less(Floats a, Floats b) {
#if defined(NPU_AVX512)
  return __builtin_ia32_minps512_mask(a, b, Floats{}, -1, 4);
#elif defined(NPU_AVX2)
  return __builtin_ia32_minps256(a, b);
#else
  return a < b ? a : b;
#endif
}

}  // namespace npu

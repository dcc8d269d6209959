// The types of elements, and sets of them in which to state limits.
#pragma once

#include <stdint.h>

#include <type_traits>

// They convert only when asked to, so a scalar of another type does not pass for one.
struct half {
  half() = default;
  explicit half(float value);
  explicit operator float() const;
  uint16_t bits;
};

struct bfloat16_t {
  bfloat16_t() = default;
  explicit bfloat16_t(float value);
  explicit operator float() const;
  uint16_t bits;
};

#if __NPU_ARCH__ != 2201
struct float8_e4m3_t { uint8_t bits; };
struct float8_e5m2_t { uint8_t bits; };
struct float8_e8m0_t { uint8_t bits; };
struct hifloat8_t { uint8_t bits; };
struct float4_e2m1x2_t { uint8_t bits; };
struct float4_e1m2x2_t { uint8_t bits; };
#endif

namespace rules {

constexpr bool kIs950 = __NPU_ARCH__ != 2201;
#ifdef __DAV_CUBE__
constexpr bool kIsCube = true;
#else
constexpr bool kIsCube = false;
#endif

struct PairOfInt4 { uint8_t bits; };

using Dtypes = unsigned;
constexpr Dtypes I8 = 1, U8 = 1 << 1, I16 = 1 << 2, U16 = 1 << 3, I32 = 1 << 4, U32 = 1 << 5, I64 = 1 << 6, U64 = 1 << 7;
constexpr Dtypes F16 = 1 << 8, BF16 = 1 << 9, F32 = 1 << 10, E4M3 = 1 << 11, E5M2 = 1 << 12, E8M0 = 1 << 13;
constexpr Dtypes HF8 = 1 << 14, E2M1 = 1 << 15, E1M2 = 1 << 16, I4 = 1 << 17;

constexpr Dtypes BYTES = I8 | U8, SHORTS = I16 | U16, WORDS = I32 | U32, LONGS = I64 | U64;
constexpr Dtypes INTEGERS = BYTES | SHORTS | WORDS | LONGS, REALS = F16 | F32, FLOATS = REALS | BF16;
constexpr Dtypes NUMBERS = INTEGERS | FLOATS, FP8 = E4M3 | E5M2, FP4 = E2M1 | E1M2;
constexpr Dtypes ANY = NUMBERS | FP8 | FP4 | HF8 | E8M0;
// What nearly every vector instruction of the 910B takes.
constexpr Dtypes PLAIN = REALS | I16 | I32;

// The set for the chip that is being compiled for.
constexpr Dtypes on(Dtypes the_910b, Dtypes the_950) { return kIs950 ? the_950 : the_910b; }

template <class T> constexpr Dtypes kDtype = 0;
template <> constexpr Dtypes kDtype<int8_t> = I8;
template <> constexpr Dtypes kDtype<uint8_t> = U8;
template <> constexpr Dtypes kDtype<int16_t> = I16;
template <> constexpr Dtypes kDtype<uint16_t> = U16;
template <> constexpr Dtypes kDtype<int32_t> = I32;
template <> constexpr Dtypes kDtype<uint32_t> = U32;
template <> constexpr Dtypes kDtype<int64_t> = I64;
template <> constexpr Dtypes kDtype<uint64_t> = U64;
template <> constexpr Dtypes kDtype<half> = F16;
template <> constexpr Dtypes kDtype<bfloat16_t> = BF16;
template <> constexpr Dtypes kDtype<float> = F32;
#if __NPU_ARCH__ != 2201
template <> constexpr Dtypes kDtype<float8_e4m3_t> = E4M3;
template <> constexpr Dtypes kDtype<float8_e5m2_t> = E5M2;
template <> constexpr Dtypes kDtype<float8_e8m0_t> = E8M0;
template <> constexpr Dtypes kDtype<hifloat8_t> = HF8;
template <> constexpr Dtypes kDtype<float4_e2m1x2_t> = E2M1;
template <> constexpr Dtypes kDtype<float4_e1m2x2_t> = E1M2;
template <> constexpr Dtypes kDtype<PairOfInt4> = I4;
#endif

template <Dtypes Allowed, class T>
constexpr void require_dtype() {
  static_assert((kDtype<T> & Allowed) != 0, "wrong dtype");
}

}  // namespace rules

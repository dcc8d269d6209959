// Element types. A vector of each has two forms: `Held` is exactly what memory would hold, and `Wide` is
// what arithmetic works on. `narrow` rounds or wraps, so every instruction rounds to its dtype.
#pragma once

#include "host_vector.h"

namespace npu {

template <class Element, class Lane, bool Signed>
struct Integer {
  using Scalar = Element;
  using Stored = Element;
  using Wide = Vector<Lane>;
  using Held = Wide;
  static constexpr int bits = 8 * sizeof(Element);
  static constexpr bool is_float = false;
  static constexpr Scalar highest = Scalar(~0ull >> (64 - bits + Signed));
  static constexpr Scalar lowest = Signed ? Scalar(-highest - 1) : 0;

  static NPU_INLINE Wide widen(Held held) { return held; }
  static NPU_INLINE Held narrow(Wide wide) {
    if constexpr (bits >= 32) return wide;
    else if constexpr (Signed) return wide << (32 - bits) >> (32 - bits);
    else return wide & highest;
  }
  // The compiler vectorises a conversion only if it doubles or halves the width.
  static NPU_INLINE Held unpack(Vector<Stored> stored) {
    if constexpr (bits == 8) return __builtin_convertvector(__builtin_convertvector(stored, Vector<int16>), Held);
    else return __builtin_convertvector(stored, Held);
  }
  static NPU_INLINE Vector<Stored> pack(Held held) {
    if constexpr (bits == 8) return __builtin_convertvector(__builtin_convertvector(held, Vector<int16>), Vector<Stored>);
    else return __builtin_convertvector(held, Vector<Stored>);
  }
};

struct i8 : Integer<int8, int32, true> {};
struct i16 : Integer<int16, int32, true> {};
struct i32 : Integer<int32, int32, true> {};
struct i64 : Integer<int64, int64, true> {};
struct u8 : Integer<uint8, int32, false> {};
struct u16 : Integer<uint16, int32, false> {};
struct u32 : Integer<uint32, uint32, false> {};
struct u64 : Integer<uint64, uint64, false> {};
struct boolean : Integer<uint8, int32, false> {};

// Types whose lanes hold only their codes. `decode` and `encode` in library.h give them their meaning.
struct f8e4m3 : u8 {};
struct f8e5m2 : u8 {};
struct f8e8m0 : u8 {};
struct hf8 : u8 {};
struct Nibble {
  static constexpr int bits = 4;
  static constexpr bool is_float = false;
};
struct f4e2m1 : Nibble {};
struct f4e1m2 : Nibble {};
struct i4 : Nibble {};

// Lanes of 0 or -1, and one bit each in memory.
struct mask {
  using Scalar = bool;
  using Wide = Ints;
  using Held = Ints;
  static constexpr int bits = 1;
  static constexpr bool is_float = false;
  static NPU_INLINE Wide widen(Held held) { return held; }
  static NPU_INLINE Held narrow(Wide wide) { return wide; }
};

template <class Element>
struct Real {
  using Scalar = float;
  using Stored = Element;
  using Wide = Floats;
  static constexpr int bits = 8 * sizeof(Element);
  static constexpr bool is_float = true;
  static constexpr float highest = kInfinity;
  static constexpr float lowest = -kInfinity;
};

struct f32 : Real<float> {
  using Held = Floats;
  static NPU_INLINE Wide widen(Held held) { return held; }
  static NPU_INLINE Held narrow(Wide wide) { return wide; }
  static NPU_INLINE Held unpack(Floats stored) { return stored; }
  static NPU_INLINE Floats pack(Held held) { return held; }
};

struct f16 : Real<uint16> {
  using Held = Halves;
  static NPU_INLINE Wide widen(Held held) { return from_half(held); }
  static NPU_INLINE Held narrow(Wide wide) { return to_half(wide); }
  static NPU_INLINE Held unpack(Halves stored) { return stored; }
  static NPU_INLINE Halves pack(Held held) { return held; }
};

struct bf16 : Real<uint16> {
  using Held = Floats;
  static NPU_INLINE Wide widen(Held held) { return held; }
  static NPU_INLINE Held narrow(Wide wide) { return round_to_bfloat(wide); }
  static NPU_INLINE Held unpack(Halves stored) { return (Floats)(extend(stored) << 16); }
  static NPU_INLINE Halves pack(Held held) { return shorten((Words)held >> 16); }
};

// A scalar in every lane, rounded to T.
template <class T>
NPU_INLINE typename T::Held splat(typename T::Scalar value) {
  if constexpr (same<T, mask>) return repeat<Ints>(-int32(value));
  else return T::narrow(repeat<typename T::Wide>(value));
}

template <class T>
NPU_INLINE typename T::Scalar first(typename T::Held held) {
  return typename T::Scalar(T::widen(held)[0]);
}

template <class T>
NPU_INLINE typename T::Scalar rounded(typename T::Scalar value) {
  return first<T>(splat<T>(value));
}

template <class T>
NPU_INLINE typename T::Held splat_stored(const char* address) {
  const auto stored = repeat<Vector<typename T::Stored>>(peek<typename T::Stored>(address));
  return T::unpack(stored);
}

}  // namespace npu

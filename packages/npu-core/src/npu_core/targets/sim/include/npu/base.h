// Names that every other header uses. Kernels include no standard header, which halves their compile time.
#pragma once

#define NPU_INLINE inline __attribute__((always_inline))
#define NPU_LAMBDA __attribute__((always_inline))
#define NPU_APART __attribute__((noinline))
#define NPU_EXPORT __attribute__((visibility("default")))

namespace npu {

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

// These mirror the Python enums of the same names.
enum class Space : uint8 { gm, ub, l1, l0a, l0b, l0c, bias, scaling, scale_left, scale_right };
enum class Pipe : uint8 { S, V, M, MTE1, MTE2, MTE3, FIX, ALL };
enum class Layout : uint8 { ND, DN, NZ, ZN, ZZ, NN };
enum class Unit : uint8 { vector, cube };
constexpr int kSpaces = 10;
constexpr int kPipes = 7;

constexpr int64 kCacheLine = 64;  // The host's.

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class To, class From>
NPU_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Tiles alias and need not be aligned, so memory is only ever touched through these.
template <class Value>
NPU_INLINE Value peek(const void* address) {
  Value value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

template <class Value>
NPU_INLINE void poke(void* address, const Value& value) {
  __builtin_memcpy(address, &value, sizeof value);
}

}  // namespace npu

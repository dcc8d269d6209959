// Instructions that the runtime library carries out, so that kernels need not compile them.
#pragma once

#include "convert.h"
#include "core.h"

namespace npu {

// The element types, as values.
enum class Type : uint8 {
  mask, boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f8e4m3, f8e5m2, f8e8m0, hf8, f4e2m1, f4e1m2, i4
};

template <class T, class First, class... Rest>
constexpr int position() {
  if constexpr (same<T, First>) return 0;
  else return 1 + position<T, Rest...>();
}

template <class T>
constexpr Type type_of = Type(position<T, mask, boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f8e4m3,
                                       f8e5m2, f8e8m0, hf8, f4e2m1, f4e1m2, i4>());

// The value of each code of a coded type.
NPU_EXPORT const float* decode(Type);

// The code of a value. With `saturate`, what is too large gives the greatest value and NaN gives zero, as they always
// do in the 4-bit types. f8e8m0 drops the sign, and keeps NaN.
NPU_EXPORT uint8 encode(Type, float value, Round, bool saturate);

// What memory holds for a scalar, in the low bits.
template <class T>
NPU_INLINE uint64 bits_of(typename T::Scalar value) {
  if constexpr (same<T, f32>) return bit_cast<uint32>(value);
  else if constexpr (T::is_float) return T::pack(splat<T>(value))[0];
  else return uint64(value);
}

// `factors` is the type of `lhs` and `rhs`. At most one of `acc` and `bias` is given.
NPU_EXPORT void matmul(Core&, int site, Type factors, const Window& dst, const Window& lhs, const Window& rhs,
                       const Window* acc, const Window* bias);

// In a program that `defers`, `copy_later` stands for each copy into a cube core's memory, from there or from a tensor
// that the kernel never writes. `settle` comes before each other use of such a memory, except by `matmul`.
NPU_EXPORT void copy_later(Core&, const Window& dst, const Window& src);
NPU_EXPORT void settle(Core&, Space);

struct OnTheWay {
  bool relu = false, atomic = false;
};

// A copy from one memory to another, between any two float types or of i32.
NPU_EXPORT void copy_as(Core&, const Window& dst, Type to, const Window& src, Type from, OnTheWay = {});

NPU_EXPORT void fill_bits(const Window& dst, uint64 bits);
// For elements of whole bytes.
NPU_EXPORT void fillpad(Core&, int site, const Window& dst, const Window* src, uint64 bits);

enum class Extreme : uint8 { greatest, least };

// Writes 32-bit indices.
NPU_EXPORT void find_extremes(Core&, const Window& dst, const Window& src, Type, int axis, Extreme);

// A scalar to print. Its specifier says which member counts.
struct Printed {
  int64 integer = 0;
  float real = 0;

  NPU_INLINE Printed(float value) : real(value) {}
  template <class Whole>
  NPU_INLINE Printed(Whole value) : integer(int64(value)) {}
};

// A format that the verifier has checked against its values. It may hold NUL.
struct Formatted {
  const char* format;
  int64 size;
  const Printed* values = nullptr;

  template <int64 Size>
  NPU_INLINE Formatted(const char (&format)[Size]) : format(format), size(Size - 1) {}
  template <int64 Size, int Count>
  NPU_INLINE Formatted(const char (&format)[Size], const Printed (&values)[Count])
      : format(format), size(Size - 1), values(values) {}
};

NPU_EXPORT void print(Core&, const Formatted&);
NPU_EXPORT void dump(Core&, const Window& src, Type, const Formatted& heading);

}  // namespace npu

// The scalar unit: integer arithmetic that can fault, and single elements of tiles and tensors.
#pragma once

#include "convert.h"
#include "core.h"

namespace npu {

template <class Int>
NPU_INLINE Int min(Int a, Int b) {
  return a < b ? a : b;
}

template <class Int>
NPU_INLINE Int max(Int a, Int b) {
  return a > b ? a : b;
}

template <class Int>
NPU_INLINE Int div(int site, Int a, Int b) {
  if (b == 0) return scalar_fault(site, "DIVISION_BY_ZERO", "an integer is divided by zero"), Int(0);
  return b < 0 && b + 1 == 0 ? Int(-a) : Int(a / b);
}

template <class Int>
NPU_INLINE Int rem(int site, Int a, Int b) {
  return Int(a - div(site, a, b) * b);
}

template <class Int>
NPU_INLINE Int floordiv(int site, Int a, Int b) {
  const Int quotient = div(site, a, b), rest = Int(a - quotient * b);
  return Int(quotient - (rest != 0 && (rest < 0) != (b < 0)));
}

template <class Int>
NPU_INLINE Int mod(int site, Int a, Int b) {
  return Int(a - floordiv(site, a, b) * b);
}

// Python's range, for a range-based for.
class range {
 public:
  NPU_INLINE range(int site, int64 start, int64 stop, int64 step) : next_(start), step_(step), left_(0) {
    if (step == 0) scalar_fault(site, "BAD_LOOP", "the step of this loop is zero");
    if (step > 0 && start < stop) left_ = (uint64(stop) - start - 1) / step + 1;
    if (step < 0 && start > stop) left_ = (uint64(start) - stop - 1) / -uint64(step) + 1;
  }
  NPU_INLINE range begin() const { return *this; }
  NPU_INLINE uint64 end() const { return 0; }
  NPU_INLINE bool operator!=(uint64 end) const { return left_ != end; }
  NPU_INLINE int64 operator*() const { return next_; }
  NPU_INLINE void operator++() { next_ += step_, --left_; }

 private:
  int64 next_, step_;
  uint64 left_;
};

template <class Value, int64 Length>
NPU_INLINE Value& element(int site, Value (&array)[Length], int64 index) {
  if (uint64(index) < uint64(Length)) return array[index];
  scalar_fault(site, "INDEX_OUT_OF_BOUNDS", "an index is outside its array");
  return array[0];
}

// A small literal is an int, which `%lld` would misread.
template <class... Values>
[[noreturn]] NPU_INLINE void trap(Core& core, int site, const char* format, Values... values) {
  core.fault(site, "TRAP", format, int64(values)...);
}

template <class T>
NPU_INLINE typename T::Scalar get_value(Core& core, int site, const Window& window) {
  if (window.empty()) core.fault(site, "BAD_SHAPE", "the window of `%s` has no element to read", window.name);
  if constexpr (same<T, mask>) return window.bit(0, 0);
  else return first<T>(splat_stored<T>(window.at(0, 0)));
}

template <class T>
NPU_INLINE void set_value(Core& core, int site, const Window& window, typename T::Scalar value) {
  if (window.empty()) core.fault(site, "BAD_SHAPE", "the window of `%s` has no element to write", window.name);
  if constexpr (same<T, mask>) window.set_bit(0, 0, value);
  else poke<typename T::Stored>(window.at(0, 0), T::pack(splat<T>(value))[0]);
}

}  // namespace npu

// Casts to and from the 8-bit and 4-bit floats.
#pragma once

#include <npu/library.h>

namespace npu::pypto {

template <class T>
NPU_APART void decode_tile(const Window& dst, const Window& src, Type from) {
  const float* values = decode(from);
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) poke(dst.at(row, col), T::pack(splat<T>(values[src.code(row, col)]))[0]);
  }
}

template <class T>
NPU_APART void encode_tile(const Window& dst, Type to, const Window& src, Round mode) {
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) {
      dst.set_code(row, col, encode(to, first<T>(splat_stored<T>(src.at(row, col))), mode, true));
    }
  }
}

}  // namespace npu::pypto

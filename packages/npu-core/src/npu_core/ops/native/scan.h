// The meaning of `cumsum`.
#pragma once

namespace npu {

template <class T>
NPU_APART void cumsum(Window dst, const Window& src, int axis) {
  copy(dst, src);
  if (axis == 1) dst = dst.transposed();
  for (int64 row = 1; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) add_lanes<T>(dst.at(row, col), dst.at(row - 1, col), 1);
  }
}

}  // namespace npu

// Printing. It needs the flag --cce-enable-print, so only kernels that print instantiate any of this.
#pragma once

#include "npu_fractals.h"
#include "npu_transfer.h"

namespace npu {

template <class T>
NPU_FUNCTION auto printable(T value) {
  if constexpr (std::is_same<T, float>::value) return value;
  else if constexpr (std::is_signed<T>::value) return static_cast<long long>(value);
  else return static_cast<unsigned long long>(value);
}

#ifdef NPU_PRINTS
template <class Window>
NPU_FUNCTION void dump(Window& src, int64 rows, int64 cols) {
  for (Sweep at(rows, cols); at.next();) {
    const auto value = printable(get(src, at.row, at.col));
    if constexpr (std::is_same<decltype(value), const float>::value) cce::printf("%f", value);
    else if constexpr (std::is_signed<decltype(value)>::value) cce::printf("%lld", value);
    else cce::printf("%llu", value);
    if (at.col + 1 < cols) cce::printf(" ");
    else cce::printf("\n");
  }
}

template <class TileT>
NPU_FUNCTION void dump(TileT& src) {
  dump(src, src.GetValidRow(), src.GetValidCol());
}

template <class T>
NPU_FUNCTION void dump(Gm<T>& src) {
  forget_cached(src);
  dump(src, src.GetShape(GlobalTensorDim::DIM_3), src.GetShape(GlobalTensorDim::DIM_4));
}

template <class T, int Block>
NPU_FUNCTION void dump(GmFractals<T, Block>& src) {
  forget_cached(src.tensor);
  dump(src, src.rows, src.cols);
}
#endif

}  // namespace npu

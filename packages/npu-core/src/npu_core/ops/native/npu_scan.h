// `cumsum` on the target `ascend`.
#pragma once

#include "npu_vector.h"

namespace npu {

// The vector unit adds each row to the one before. Along a row, each sum needs the last, which takes the scalar unit.
template <int Axis, class Dst, class Src>
NPU_FUNCTION void running_sum(Dst& dst, Src& src) {
  constexpr bool has_rows = Dst::isRowMajor && Src::isRowMajor && !Dst::isBoxedLayout && !Src::isBoxedLayout;
  if constexpr (Axis == 0 && has_rows && kWidth<Dst> < 8 && !std::is_same<typename Dst::DType, bfloat16_t>::value) {
    if (aligned(dst, src)) {
      for (Pieces<1, Dst::Cols> piece(dst); piece.next();) {
        auto sum = piece.of(dst);
        auto term = piece.of(src);
        if (piece.row == 0) {
          copy(sum, term);
        } else {
          auto before = part<1>(dst, piece.row - 1, 0, 1, piece.cols());
          TADD(sum, before, term);
        }
      }
      return;
    }
  }
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    const auto term = get(src, at.row, at.col);
    if ((Axis ? at.col : at.row) == 0) set(dst, at.row, at.col, term);
    else set(dst, at.row, at.col, get(dst, at.row - (Axis == 0), at.col - (Axis == 1)) + term);
  }
}

}  // namespace npu

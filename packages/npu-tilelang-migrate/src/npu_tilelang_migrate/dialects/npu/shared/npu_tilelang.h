// TileLang's own instructions on the target `ascend`.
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

template <class Src, class Index>
NPU_FUNCTION auto taken(Src& src, Index& index, int64 row, int64 col) {
  const int64 from = get(index, row, col);
  require(from >= 0 && from < src.GetValidCol());
  return src.GetValue(offset_of<Src>(src.GetValidRow() == 1 ? 0 : row, from));
}

template <class Dst, class Src, class Index>
NPU_FUNCTION void take(Dst& dst, Src& src, Index& index) {
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    dst.SetValue(offset_of<Dst>(at.row, at.col), taken(src, index, at.row, at.col));
  }
}

// Each row of the result waits in `tmp` until all of it has been read.
template <class Dst, class Src, class Index>
NPU_FUNCTION void take_in_place(Dst& dst, Src& src, Index& index, Scratch& tmp) {
  auto line = tile<UB, typename Dst::DType, 1, kScratchBytes / kWidth<Dst>>(address_of(tmp));
  for (Sweep at(dst.GetValidRow(), 1); at.next();) {
    for (int64 col = 0; col < dst.GetValidCol(); ++col) line.SetValue(col, taken(src, index, at.row, col));
    for (int64 col = 0; col < dst.GetValidCol(); ++col) dst.SetValue(offset_of<Dst>(at.row, col), line.GetValue(col));
  }
}

// An insertion sort on the scalar unit, which keeps only as many pairs as `dst` holds. PTO's own instructions promise
// no order of equals, nor a place for NaN.
template <bool Paired, class Dst, class Src>
NPU_FUNCTION void sort(Dst& dst, Src& src) {
  const int64 count = src.GetValidCol() / (Paired ? 2 : 1), room = dst.GetValidCol() / 2;
  require(room <= count);
  for (Sweep at(1, count); at.next();) {
    const float value = get(src, 0, Paired ? 2 * at.col : at.col);
    const float index = Paired ? get(src, 0, 2 * at.col + 1) : float(at.col);
    int64 place = npu::min<int64>(at.col, room);
    for (; place > 0; --place) {
      const float other = get(dst, 0, 2 * place - 2);
      if (!(value > other || (is_nan(value) && !is_nan(other)))) break;
      if (place < room) set(dst, 0, 2 * place, other), set(dst, 0, 2 * place + 1, get(dst, 0, 2 * place - 1));
    }
    if (place < room) set(dst, 0, 2 * place, value), set(dst, 0, 2 * place + 1, index);
  }
}

}  // namespace npu

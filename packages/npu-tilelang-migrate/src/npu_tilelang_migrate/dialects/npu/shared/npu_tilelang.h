// TileLang's own instructions on the target `ascend`.
#pragma once

#include "npu_vector.h"

namespace npu {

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

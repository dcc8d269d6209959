// Reductions.
#pragma once

#include "npu_vector.h"

namespace npu {

enum class Fold { sum, prod, max, min };

template <Fold How, class T>
NPU_FUNCTION T identity() {
  if constexpr (How == Fold::sum || How == Fold::prod) return T(How == Fold::prod ? 1 : 0);
  else if constexpr (std::is_same<T, float>::value) return How == Fold::max ? -kInfinity : kInfinity;
  else return saturated<T>(How == Fold::max ? -kInfinity : kInfinity);
}

// On the scalar unit, for any layout and dtype.
template <Fold How, int Axis, class Dst, class Src>
NPU_FUNCTION void fold(Dst& dst, Src& src) {
  using T = decltype(get(src, 0, 0));
  const int64 count = Axis ? src.GetValidCol() : src.GetValidRow();
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    T result = identity<How, T>();
    for (int64 index = 0; index < count; ++index) {
      const T value = get(src, Axis ? at.row : index, Axis ? index : at.col);
      if (How == Fold::sum || How == Fold::prod) result = T(How == Fold::sum ? result + value : result * value);
      else result = How == Fold::max ? npu::max(result, value) : npu::min(result, value);
    }
    set(dst, at.row, at.col, result);
  }
}

// The index of the first greatest or least element, or of the first NaN.
template <Fold How, int Axis, class Dst, class Src>
NPU_FUNCTION void find_extreme(Dst& dst, Src& src) {
  const int64 count = Axis ? src.GetValidCol() : src.GetValidRow();
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    auto best = identity<How, decltype(get(src, 0, 0))>();
    int64 found = 0;
    for (int64 index = 0; index < count && best == best; ++index) {
      const auto value = get(src, Axis ? at.row : index, Axis ? index : at.col);
      if (value != value || (How == Fold::max ? value > best : value < best)) best = value, found = index;
    }
    set(dst, at.row, at.col, found);
  }
}

template <Fold How, class Dst, class Src>
NPU_FUNCTION void reduce_columns(Dst& dst, Src& src) {
  if (src.GetValidRow() == 0 || src.GetValidCol() == 0) fold<How, 0>(dst, src);
  else if constexpr (How == Fold::sum) TCOLSUM(dst, src);
  else if constexpr (How == Fold::prod) TCOLPROD(dst, src);
  else if constexpr (How == Fold::max) TCOLMAX(dst, src);
  else TCOLMIN(dst, src);
}

// The 910B folds each row into `TmpCols` elements of `tmp`, and gives no sign if they are too few. So the rows go
// `Step` at a time, as many as `tmp` has room for. The 950 uses no `tmp`.
template <Fold How, int Step, int TmpCols, class Dst, class Src, class Tmp>
NPU_FUNCTION void reduce_rows(Dst& dst, Src& src, Tmp& tmp) {
  using T = typename Src::DType;
  constexpr int rows = (Step + kBlock<T> - 1) / kBlock<T> * kBlock<T>;
  using Results = TileOf<UB, T, rows, Dst::isRowMajor ? Dst::Cols : 1, Dst::isRowMajor ? ND : DN>;
  if (src.GetValidCol() == 0) return fold<How, 1>(dst, src);
  for (Pieces<Step, Src::Cols> piece(src); piece.next();) {
    auto from = part<rows>(src, piece.row, 0, piece.rows(), piece.cols());
    auto to = placed<Results>(address_of(dst) + offset_of<Dst>(piece.row, 0) * sizeof(T), piece.rows(), 1);
    auto folded = tile<UB, T, rows, TmpCols>(address_of(tmp), piece.rows(), TmpCols);
    if constexpr (How == Fold::sum) TROWSUM(to, from, folded);
    else if constexpr (How == Fold::prod) TROWPROD(to, from, folded);
    else if constexpr (How == Fold::max) TROWMAX(to, from, folded);
    else TROWMIN(to, from, folded);
  }
}

}  // namespace npu

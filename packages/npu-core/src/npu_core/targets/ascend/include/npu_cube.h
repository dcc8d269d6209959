// The cube unit, and the ways to it and from it.
//
// A product takes its factors and its result as packed by the sizes that it is given. So it always spans the whole
// height and width of its tiles, and only the depth is exact. What lies outside the valid shape gives rubbish there.
#pragma once

#include "npu_fractals.h"
#include "npu_vector.h"

namespace npu {

template <TileType Space, class T, int Rows, int Cols>
NPU_FUNCTION auto factor(uint64 address, int64 depth) {
  if constexpr (Space == L0B) {
    return tile<L0B, T, Rows, Cols, ZN, CompactMode::Normal>(address, depth, Cols);
  } else {
    auto made = tile<L0A, T, Rows, Cols, kIs950 ? NZ : ZZ, CompactMode::Normal>(address, Rows, depth);
    // A transposing move packs f32 by 16, so all do.
    made.SetKAligned(!kIs950 && std::is_same<T, float>::value);
    return made;
  }
}

// `row` and `col` are where the window starts in the whole L1 tile `src`.
template <class Dst, class Src>
NPU_FUNCTION void to_factor(Dst& dst, Src& src, int64 row, int64 col) {
  using T = typename Dst::DType;
  constexpr bool is_left = Dst::Loc == L0A;
  constexpr int square = kBlock<T> > kFractalLines ? kBlock<T> : kFractalLines;
  constexpr bool transposes = Dst::SFractal != Src::SFractal;
  require(row % (transposes ? square : Src::InnerRows) == 0 && col % (transposes ? square : Src::InnerCols) == 0);
  auto to = factor<Dst::Loc, T, Dst::Rows, Dst::Cols>(address_of(dst), is_left ? dst.GetValidCol() : dst.GetValidRow());
  TEXTRACT(to, src, uint16(row), uint16(col));
}

// The scales of an MX product. It takes them packed for the whole tile, whatever its valid shape.
template <class Dst, class Src>
NPU_FUNCTION void to_scales(Dst& dst, Src& src, int64 row, int64 col) {
  require(row % Src::InnerRows == 0 && col % Src::InnerCols == 0);
  auto to = placed<Dst>(address_of(dst), Dst::Rows, Dst::Cols);
  TEXTRACT(to, src, uint16(row), uint16(col));
}

// A row of L1 into the bias or the scaling table.
template <class Dst, class Src>
NPU_FUNCTION void to_table(Dst& dst, Src& src) {
  auto from = tile<L1, typename Src::DType, 1, Dst::Cols>(address_of(src), 1, dst.GetValidCol());
  TMOV(dst, from);
}

// From UB to a tile of L1 in the same layout. TINSERT refuses most integers, so they go as another type of their width.
template <class Dst, class Src>
NPU_FUNCTION void insert(Dst& dst, Src& src) {
  using T = std::conditional_t<kWidth<Src> == 1, int8, std::conditional_t<kWidth<Src> == 2, half, float>>;
  constexpr Order order = Src::isBoxedLayout ? NZ : ND;
  auto to = tile<L1, T, Dst::Rows, Dst::Cols, order>(address_of(dst), dst.GetValidRow(), dst.GetValidCol());
  auto from = tile<UB, T, Src::Rows, Src::Cols, order>(address_of(src), src.GetValidRow(), src.GetValidCol());
  require(aligned(src));
  TINSERT(to, from, 0, 0);
}

// From a row-major tile of UB. Each column of fractals is a row-major tile itself.
template <class Dst, class Src>
NPU_FUNCTION void insert_fractals(Dst& dst, Src& src) {
  using T = typename Src::DType;
  for (int64 col = 0; col < dst.GetValidCol(); col += kBlock<T>) {
    auto strip = part<Src::Rows>(src, 0, col, dst.GetValidRow(), kBlock<T>);
    auto blocks = tile<L1, T, Dst::Rows, kBlock<T>>(address_of(dst) + col * Dst::Rows * sizeof(T));
    insert(blocks, strip);
  }
}

template <class Dst, class Lhs, class Rhs>
struct Product {
  using T = typename Lhs::DType;
  TileOf<L0C, typename Dst::DType, Dst::Rows, Rhs::Cols, NZ> result;
  decltype(factor<L0A, T, Dst::Rows, Lhs::Cols>(0, 0)) left;
  decltype(factor<L0B, typename Rhs::DType, Lhs::Cols, Rhs::Cols>(0, 0)) right;

  NPU_FUNCTION Product(Dst& dst, Lhs& lhs, Rhs& rhs, int64 depth)
      : result(placed<decltype(result)>(address_of(dst), Dst::Rows, Rhs::Cols)),
        left(factor<L0A, T, Dst::Rows, Lhs::Cols>(address_of(lhs), depth)),
        right(factor<L0B, typename Rhs::DType, Lhs::Cols, Rhs::Cols>(address_of(rhs), depth)) {
    require(depth > 0);
  }
};

template <AccPhase Phase, class Dst, class Lhs, class Rhs>
NPU_FUNCTION void matmul(Dst& dst, Lhs& lhs, Rhs& rhs) {
  Product<Dst, Lhs, Rhs> of(dst, lhs, rhs, lhs.GetValidCol());
  if constexpr (Phase == AccPhase::Unspecified) TMATMUL(of.result, of.left, of.right);
  else TMATMUL<Phase>(of.result, of.left, of.right);
}

template <AccPhase Phase, class Dst, class Lhs, class Rhs>
NPU_FUNCTION void matmul_acc(Dst& dst, Lhs& lhs, Rhs& rhs) {
  if (lhs.GetValidCol() == 0 && Phase == AccPhase::Unspecified) return;
  Product<Dst, Lhs, Rhs> of(dst, lhs, rhs, lhs.GetValidCol());
  if constexpr (Phase == AccPhase::Unspecified) TMATMUL_ACC(of.result, of.result, of.left, of.right);
  else TMATMUL_ACC<Phase>(of.result, of.result, of.left, of.right);
}

template <AccPhase Phase, class Dst, class Lhs, class Rhs, class Bias>
NPU_FUNCTION void matmul_bias(Dst& dst, Lhs& lhs, Rhs& rhs, Bias& bias) {
  Product<Dst, Lhs, Rhs> of(dst, lhs, rhs, lhs.GetValidCol());
  if constexpr (Phase == AccPhase::Unspecified) TMATMUL_BIAS(of.result, of.left, of.right, bias);
  else TMATMUL_BIAS<Phase>(of.result, of.left, of.right, bias);
}

// L0C has no fill, and a product needs a depth. So this multiplies zeros, which it makes in the L1 tile `zeros`.
template <class Dst, class Lhs, class Rhs, class Zeros>
NPU_FUNCTION void clear(Dst& dst, Lhs& lhs, Rhs& rhs, Zeros& zeros) {
  using T = typename Zeros::DType;
  Product<Dst, Lhs, Rhs> of(dst, lhs, rhs, kBlock<T>);
  auto turned = tile<L1, T, Zeros::Cols, Zeros::Rows, ZN>(address_of(zeros));
  pipe_barrier(PIPE_ALL);
  TEXPANDS(zeros, element_of<T>(0.0f));
  pipe_barrier(PIPE_ALL);
  TEXTRACT(of.left, zeros, 0, 0);
  TEXTRACT(of.right, turned, 0, 0);
  pipe_barrier(PIPE_ALL);
  TMATMUL(of.result, of.left, of.right);
  pipe_barrier(PIPE_ALL);
}

// The destination in GM of the way out of L0C, as PTO takes it.
template <class T>
NPU_FUNCTION Gm<T> drain_target(Gm<T>& dst) {
  require(dst.GetShape(GlobalTensorDim::DIM_4) == 1 || col_stride(dst) == 1);
  require(row_stride(dst) > 0 && row_stride(dst) >> 32 == 0);
  return dst;
}

// PTO takes the distance between strips from the window's height, so the window must be as high as its tensor.
template <class T, int Block>
NPU_FUNCTION Fractals<T, Block> drain_target(GmFractals<T, Block>& dst) {
  require(dst.cols % kFractalLines == 0 && (dst.cols == Block || dst.strip_stride == dst.rows * Block));
  return whole_fractals(dst);
}

template <STPhase Phase, AtomicType Atomic, ReluPreMode Relu, class Dst, class Src>
NPU_FUNCTION void drain(Dst& dst, Src& src) {
  auto target = drain_target(dst);
  TSTORE<Phase, Src, decltype(target), Atomic, Relu>(target, src);
}

// TEXTRACT takes no phase, and writes no fractals.
template <STPhase Phase, AccToVecMode Core, ReluPreMode Relu, class Dst, class Src>
NPU_FUNCTION void drain_to_ub(Dst& dst, Src& src) {
  require(aligned(dst));
  if constexpr (Phase == STPhase::Unspecified && Dst::isRowMajor) TEXTRACT<Dst, Src, Core, Relu>(dst, src, 0, 0);
  else TMOV<Phase, Dst, Src, Core, Relu>(dst, src);
}

template <ReluPreMode Relu, class Dst, class Src>
NPU_FUNCTION void drain_to_l1(Dst& dst, Src& src) {
  TEXTRACT<Dst, Src, Relu>(dst, src, 0, 0);
}

}  // namespace npu

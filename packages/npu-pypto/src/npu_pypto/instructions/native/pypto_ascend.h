// PyPTO's instructions on the target `ascend`, where PTO's own need their operands in a particular form.
#pragma once

namespace npu::pypto {

// The same window, with its bits taken as unsigned integers.
template <class TileT>
NPU_FUNCTION auto as_unsigned(TileT& of) {
  return part<TileT::Rows, std::conditional_t<kWidth<TileT> == 2, uint16, uint32>>(of, 0, 0, of.GetValidRow(), of.GetValidCol());
}

// A value for each row of `like`, without gaps.
template <class Like, class TileT>
NPU_FUNCTION auto column(Like& like, TileT& of) {
  using T = typename TileT::DType;
  constexpr int rows = (Like::Rows + kBlock<T> - 1) / kBlock<T> * kBlock<T>;
  return tile<UB, T, rows, 1, DN>(address_of(of), like.GetValidRow(), 1);
}

template <class Dst, class Src, class Scale, class... Offset>
NPU_FUNCTION void quantise(Dst& dst, Src& src, Scale& scale, Offset&... offset) {
  auto scales = column(src, scale);
  decltype(scales) offsets[] = {column(src, offset)..., scales};
  if constexpr (sizeof...(Offset) == 0) TQUANT<QuantType::INT8_SYM>(dst, src, scales);
  else TQUANT<QuantType::INT8_ASYM>(dst, src, scales, &offsets[0]);
}

template <class Dst, class Src, class Index, class... Spare>
NPU_FUNCTION void sort_groups(Dst& dst, Src& src, Index& index, Spare&... scratch) {
  require(aligned(dst, src, index, scratch...));
  auto indices = as_unsigned(index);
  TSORT32(dst, src, indices, scratch...);
}

template <CmpMode Mode, class Dst, class Counts, class Src, class Keys>
NPU_FUNCTION void gather_matches(Dst& dst, Counts& counts, Src& src, Keys& keys, int32 first) {
  require(aligned(dst, counts, src, keys));
  auto bits = as_unsigned(keys);
  TGATHER<Dst, Src, decltype(bits), Counts, Counts, Mode>(dst, src, bits, counts, counts, first);
}

#ifdef REGISTER_BASE

// PTO has no cast from i32 to f16, nor from f16 to bf16. f32 holds every source exactly whose result does not
// saturate, so going through it rounds only once.
template <class Dst, class Src>
NPU_FUNCTION void cast_through_float(Dst& dst, Src& src, RoundMode mode, Scratch& tmp) {
  for (auto piece = pieces_of(src); piece.next();) {
    auto from = piece.of(src);
    auto wide = piece.template scratch<float>(tmp, 0);
    auto to = piece.of(dst);
    TCVT(wide, from, kWidth<Src> == 2 ? RoundMode::CAST_NONE : RoundMode::CAST_RINT, SaturationMode::OFF);
    TCVT(to, wide, mode, SaturationMode::ON);
  }
}

template <HistByte Byte, class Dst, class Src, class Prefix>
NPU_FUNCTION void histogram(Dst& dst, Src& src, Prefix& prefix) {
  require(aligned(dst, src));
  auto counts = as_unsigned(dst);
  if constexpr (kWidth<Src> == 2) {
    auto bytes = column(src, prefix);
    THISTOGRAM<Byte>(counts, src, bytes);
  } else {
    auto bytes = tile<UB, uint8, 3, (Src::Cols + kBlockBytes - 1) / kBlockBytes * kBlockBytes>(address_of(prefix));
    THISTOGRAM<Byte>(counts, src, bytes);
  }
}

// `even` holds the first scale of each pair. With `Transposed`, its rows are next to each other in GM.
template <Layout In, bool Transposed, class Dst, class T>
NPU_FUNCTION void load_scales(Dst& dst, Gm<T>& even) {
  using Sizes = TileShape2D<T, DYNAMIC, DYNAMIC, In>;
  using Steps = Stride<DYNAMIC, DYNAMIC, DYNAMIC, DYNAMIC, 1>;
  const int64 outer = Transposed ? col_stride(even) : row_stride(even);
  GlobalTensor<T, Sizes, Steps, In> pairs(even.data(), Sizes(dst.GetValidRow(), dst.GetValidCol()), Steps(1, 1, outer, 2));
  require((Dst::isRowMajor ? dst.GetValidCol() : dst.GetValidRow()) % 2 == 0);
  TLOAD(dst, pairs);
}

// The cube finds the scales by the addresses of the factors, packed for their whole depth.
template <AccPhase Phase, bool Adds, class Dst, class Lhs, class LhsScales, class Rhs, class RhsScales>
NPU_FUNCTION void matmul_mx(Dst& dst, Lhs& lhs, LhsScales& lhs_scales, Rhs& rhs, RhsScales& rhs_scales) {
  require(lhs.GetValidCol() == Lhs::Cols && address_of(lhs_scales) == address_of(lhs) / 16 &&
          address_of(rhs_scales) == address_of(rhs) / 16);
  Product<Dst, Lhs, Rhs> of(dst, lhs, rhs, Lhs::Cols);
  if constexpr (Adds) TMATMUL_MX<Phase>(of.result, of.result, of.left, lhs_scales, of.right, rhs_scales);
  else TMATMUL_MX<Phase>(of.result, of.left, lhs_scales, of.right, rhs_scales);
}

template <AccToVecMode Core, ReluPreMode Relu, class Dst, class Src, class Scale>
NPU_FUNCTION void drain_to_ub(Dst& dst, Src& src, Scale scale) {
  require(aligned(dst));
  constexpr bool is_one = std::is_integral<Scale>::value;
  if constexpr (Dst::isRowMajor) {
    if constexpr (is_one) TEXTRACT<Dst, Src, Core, Relu>(dst, src, uint64(scale), 0, 0);
    else TEXTRACT<Dst, Src, Scale, Core, Relu>(dst, src, scale, 0, 0);
  } else {  // TEXTRACT writes no fractals.
    if constexpr (is_one) TMOV<Dst, Src, Core, Relu>(dst, src, uint64(scale));
    else TMOV<Dst, Src, Scale, Core, Relu>(dst, src, scale);
  }
}

#endif

template <STPhase Phase, AtomicType Atomic, ReluPreMode Relu, class Dst, class Src, class Scale>
NPU_FUNCTION void drain(Dst& dst, Src& src, Scale scale) {
  auto target = drain_target(dst);
  using Target = decltype(target);
  if constexpr (std::is_integral<Scale>::value) TSTORE<Phase, Src, Target, Atomic, Relu>(target, src, uint64(scale));
  else TSTORE_FP<Src, Target, Scale, Atomic, Relu>(target, src, scale);
}

}  // namespace npu::pypto

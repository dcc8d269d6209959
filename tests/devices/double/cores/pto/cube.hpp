// PTO's matrix products, and the ways to the cube unit and from it.
#pragma once

#include "transfer.hpp"

namespace pto {

enum class AccPhase { Unspecified, Partial, Final };
enum class STPhase { Unspecified, Partial, Final };
enum class ReluPreMode { NoRelu, NormalRelu };
enum class AccToVecMode { SingleModeVec0, SingleModeVec1 };

}  // namespace pto

namespace rules {

constexpr Dtypes FACTORS = I8 | FLOATS | on(0, FP8 | HF8);
constexpr Orders kLeftOrder = kIs950 ? NZ : ZZ;

// The kinds of FP8 mix, and so do those of FP4.
constexpr Dtypes partners_of(Dtypes left) { return left & FP8 ? FP8 : left & FP4 ? FP4 : left; }

template <Dtypes Allowed, class Result, class Left, class Right>
constexpr void require_product() {
  require_tile<Left, TileType::Left, kLeftOrder, Allowed>();
  require_tile<Right, TileType::Right, ZN, partners_of(kDtypeOf<Left>)>();
  require_tile<Result, TileType::Acc, NZ, (kDtypeOf<Left> == I8 ? I32 : F32)>();
}

// What the way out of L0C makes of a sum, without a scale and with one.
template <class Src>
constexpr Dtypes kDrained = kDtypeOf<Src> == F32 ? FLOATS : I32;

template <class Src>
constexpr Dtypes kScaled = BYTES | (kDtypeOf<Src> == F32 ? on(0, FLOATS | HF8 | E4M3) : on(F16, F16 | BF16));

template <Dtypes Allowed, pto::AtomicType Atomic, class Global, class Src>
constexpr void require_drain_to_gm() {
  require_tile<Src, TileType::Acc, NZ, F32 | I32>();
  static_assert((kOrderInGm<Global> & (ND | NZ)) != 0, "wrong layout");
  static_assert(Src::Cols <= 4095 && Src::Rows <= 8192, "wrong shape");
  require_dtype<Allowed, typename Global::DType>();
  require_atomic<Atomic, Global>();
}

template <Dtypes Allowed, Orders In, class Dst, class Src>
constexpr void require_drain_to_ub() {
  require_tile<Src, TileType::Acc, NZ, on(0, F32 | I32)>();
  require_tile<Dst, TileType::Vec, In, Allowed>();
}

template <class TileT>
constexpr void require_scaling_table() {
  require_tile<TileT, TileType::Scaling, ND, LONGS>();
}

}  // namespace rules

namespace pto {

// From L1 to a factor or its scales.
template <class Dst, class Src>
void TEXTRACT(Dst& dst, Src& src, uint16_t row, uint16_t col) {
  using namespace rules;
  if constexpr (Dst::Loc == TileType::ScaleLeft || Dst::Loc == TileType::ScaleRight) {
    require_tile<Dst, Dst::Loc, (Dst::Loc == TileType::ScaleLeft ? ZZ : NN), E8M0>();
    require_tile<Src, TileType::Mat, kOrder<Dst>, E8M0>();
  } else {
    if constexpr (Dst::Loc == TileType::Left) require_tile<Dst, TileType::Left, kLeftOrder, FACTORS | FP4>();
    else require_tile<Dst, TileType::Right, ZN, FACTORS | FP4>();
    require_tile<Src, TileType::Mat, NZ | ZN, kDtypeOf<Dst>>();
    constexpr int square = kWidthOf<Src> == 1 ? 32 : 16;
    static_assert(Dst::SFractal == Src::SFractal || (Src::Rows % square == 0 && Src::Cols % square == 0),
                  "wrong shape: it transposes whole squares");
  }
}

// From L1 to the bias or the scaling table.
template <class Dst, class Src>
void TMOV(Dst& dst, Src& src) {
  using namespace rules;
  static_assert(Src::Rows == 1 && Dst::Rows == 1 && Src::Cols == Dst::Cols, "wrong shape");
  if constexpr (Dst::Loc == TileType::Bias) {
    require_tile<Dst, TileType::Bias, ND, F32 | I32>();
    require_tile<Src, TileType::Mat, ND, (kDtypeOf<Dst> == F32 ? on(REALS, FLOATS) : I32)>();
    static_assert(Dst::Cols * kWidthOf<std::conditional_t<kIs950, Dst, Src>> % 64 == 0, "wrong shape: bursts of 64 bytes");
  } else {
    require_scaling_table<Dst>();
    require_tile<Src, TileType::Mat, ND, kDtypeOf<Dst>>();
    static_assert(Dst::Cols * kWidthOf<Dst> % 128 == 0, "wrong shape: bursts of 128 bytes");
  }
}

template <AccPhase Phase = AccPhase::Unspecified, class Result, class Left, class Right>
void TMATMUL(Result& result, Left& left, Right& right) {
  rules::require_product<rules::FACTORS, Result, Left, Right>();
}

template <AccPhase Phase = AccPhase::Unspecified, class Result, class Left, class Right>
void TMATMUL_ACC(Result& result, Result& old, Left& left, Right& right) {
  TMATMUL(result, left, right);
}

template <AccPhase Phase = AccPhase::Unspecified, class Result, class Left, class Right, class Bias>
void TMATMUL_BIAS(Result& result, Left& left, Right& right, Bias& bias) {
  rules::require_tile<Bias, TileType::Bias, rules::ND, rules::kDtypeOf<Result>>();
  static_assert(Bias::Rows == 1, "wrong shape");
  TMATMUL(result, left, right);
}

template <AccPhase Phase, class Result, class Left, class LeftScales, class Right, class RightScales>
void TMATMUL_MX(Result& result, Left& left, LeftScales& left_scales, Right& right, RightScales& right_scales) {
  using namespace rules;
  require_product<FP8 | FP4, Result, Left, Right>();
  require_tile<LeftScales, TileType::ScaleLeft, ZZ, E8M0>();
  require_tile<RightScales, TileType::ScaleRight, NN, E8M0>();
  static_assert(Left::Cols % 64 == 0, "wrong shape: the depth is a multiple of 64");
}

template <AccPhase Phase, class Result, class Left, class LeftScales, class Right, class RightScales>
void TMATMUL_MX(Result& result, Result& old, Left& left, LeftScales& left_scales, Right& right, RightScales& right_scales) {
  TMATMUL_MX<Phase>(result, left, left_scales, right, right_scales);
}

// From L0C to GM.
template <STPhase Phase, class Src, class Global, AtomicType Atomic, ReluPreMode Relu>
void TSTORE(Global& dst, Src& src) {
  rules::require_drain_to_gm<rules::kDrained<Src>, Atomic, Global, Src>();
}

template <STPhase Phase, class Src, class Global, AtomicType Atomic, ReluPreMode Relu>
void TSTORE(Global& dst, Src& src, uint64_t scale) {
  rules::require_drain_to_gm<rules::kScaled<Src>, Atomic, Global, Src>();
}

template <class Src, class Global, class Scales, AtomicType Atomic, ReluPreMode Relu>
void TSTORE_FP(Global& dst, Src& src, Scales& scales) {
  rules::require_scaling_table<Scales>();
  rules::require_drain_to_gm<rules::kScaled<Src>, Atomic, Global, Src>();
}

// From L0C to L1.
template <class Dst, class Src, ReluPreMode Relu>
void TEXTRACT(Dst& dst, Src& src, uint16_t row, uint16_t col) {
  using namespace rules;
  require_tile<Src, TileType::Acc, NZ, on(F32, F32 | I32)>();
  require_tile<Dst, TileType::Mat, NZ, kDrained<Src> & on(F16 | BF16, ANY)>();
}

// From L0C to the UB of a vector core.
template <class Dst, class Src, AccToVecMode Core, ReluPreMode Relu>
void TEXTRACT(Dst& dst, Src& src, uint16_t row, uint16_t col) {
  rules::require_drain_to_ub<rules::kDrained<Src>, rules::ND, Dst, Src>();
}

template <class Dst, class Src, AccToVecMode Core, ReluPreMode Relu>
void TEXTRACT(Dst& dst, Src& src, uint64_t scale, uint16_t row, uint16_t col) {
  rules::require_drain_to_ub<rules::kScaled<Src>, rules::ND, Dst, Src>();
}

template <class Dst, class Src, class Scales, AccToVecMode Core, ReluPreMode Relu>
void TEXTRACT(Dst& dst, Src& src, Scales& scales, uint16_t row, uint16_t col) {
  rules::require_scaling_table<Scales>();
  rules::require_drain_to_ub<rules::kScaled<Src>, rules::ND, Dst, Src>();
}

template <STPhase Phase, class Dst, class Src, AccToVecMode Core, ReluPreMode Relu>
void TMOV(Dst& dst, Src& src) {
  rules::require_drain_to_ub<rules::kDrained<Src>, rules::ND | rules::DN | rules::NZ, Dst, Src>();
}

template <class Dst, class Src, AccToVecMode Core, ReluPreMode Relu>
void TMOV(Dst& dst, Src& src, uint64_t scale) {
  rules::require_drain_to_ub<rules::kScaled<Src>, rules::ND | rules::DN | rules::NZ, Dst, Src>();
}

template <class Dst, class Src, class Scales, AccToVecMode Core, ReluPreMode Relu>
void TMOV(Dst& dst, Src& src, Scales& scales) {
  rules::require_scaling_table<Scales>();
  TMOV<Dst, Src, Core, Relu>(dst, src, 0);
}

}  // namespace pto

// PTO's transfers between GM and tiles, and from UB to L1.
#pragma once

#include "tiles.hpp"

namespace pto {

enum class AtomicType { AtomicNone, AtomicAdd };

}  // namespace pto

namespace rules {

template <class Global>
constexpr Orders kOrderInGm = Global::layout == pto::Layout::ND   ? ND
                              : Global::layout == pto::Layout::DN ? DN
                              : Global::layout == pto::Layout::NZ ? NZ
                                                                  : 0;

// A tile and a tensor between which bits move as they are.
template <class TileT, class Global>
constexpr void require_same_bits() {
  require_dtype<on(NUMBERS, ANY), typename TileT::DType>();
  static_assert(kWidthOf<TileT> == kWidthOf<Global>, "wrong dtype");
  static_assert(kWidthOf<TileT> < 8 || !TileT::isBoxedLayout, "wrong dtype: fractals hold at most 32 bits");
}

template <class Global>
constexpr void require_fractals_in_gm() {
  static_assert(Global::Shape::kKnown[3] == 16 && Global::Shape::kKnown[4] == 32 / kWidthOf<Global>,
                "wrong shape: the last two sizes are a fractal's");
}

template <pto::AtomicType Atomic, class Global>
constexpr void require_atomic() {
  require_dtype<(Atomic == pto::AtomicType::AtomicAdd ? FLOATS | I8 | I16 | I32 : ANY), typename Global::DType>();
}

}  // namespace rules

namespace pto {

template <class Dst, class Global>
void TLOAD(Dst& dst, Global& src) {
  using namespace rules;
  constexpr Orders order = kOrderInGm<Global>;
  require_same_bits<Dst, Global>();
  if constexpr (order == NZ) require_fractals_in_gm<Global>();
  if constexpr (order == 0) {
    constexpr bool is_left = Global::layout == Layout::MX_A_ND || Global::layout == Layout::MX_A_DN;
    require_tile<Dst, TileType::Mat, (is_left ? ZZ : NN), on(0, E8M0 & kDtypeOf<Global>)>();
  } else if constexpr (Dst::Loc == TileType::Mat) {
    require_tile<Dst, TileType::Mat, order | (order == DN ? ZN : NZ)>();
    static_assert(Dst::Rows <= 16384, "wrong shape");
  } else {
    require_tile<Dst, TileType::Vec, order>();
    static_assert(!kIsCube || Dst::Rows == 0, "wrong core: a cube core has no UB");
    static_assert(kIs950 || order != ND || Dst::Rows < 4096, "wrong shape");
  }
}

template <class Src, class Global, AtomicType Atomic = AtomicType::AtomicNone>
void TSTORE(Global& dst, Src& src) {
  using namespace rules;
  require_tile<Src, TileType::Vec, kOrderInGm<Global>>();
  static_assert(!kIsCube || Src::Rows == 0, "wrong core: a cube core has no UB");
  require_same_bits<Src, Global>();
  require_atomic<Atomic, Global>();
  if constexpr (kOrderInGm<Global> == NZ) require_fractals_in_gm<Global>();
}

template <class Dst, class Src>
void TINSERT(Dst& dst, Src& src, uint16_t row, uint16_t col) {
  using namespace rules;
  require_tile<Src, TileType::Vec, ND | NZ, on(0, ANY & ~(INTEGERS & ~I8 & ~I32))>();
  require_tile<Dst, TileType::Mat, kOrder<Src>, kDtypeOf<Src>>();
}

template <class TileT>
void TFILLPAD(TileT& dst, TileT& src) {
  rules::require_tile<TileT, TileType::Mat, rules::NZ, rules::ANY & ~rules::LONGS>();
}

}  // namespace pto

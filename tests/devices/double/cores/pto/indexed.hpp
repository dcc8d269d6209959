// PTO's gathers, scatters, histograms and sorts, all within UB.
#pragma once

#include "vector.hpp"

namespace pto {

enum class MaskPattern { P0101, P1010, P0001, P0010, P0100, P1000, P1111 };
enum class HistByte { BYTE_0, BYTE_1, BYTE_2, BYTE_3 };

struct MrgSortExecutedNumList {
  uint16_t taken[4];
};

template <class Dst, class Table, class Index, class Tmp>
void TGATHER(Dst& dst, Table& table, Index& index, Tmp& tmp) {
  using namespace rules;
  require_vectors<on(NUMBERS & ~BYTES & ~LONGS, ANY), Dst, Table>();
  require_vectors<(kIs950 && kWidthOf<Dst> < 8 ? SHORTS | WORDS : WORDS), Index, Tmp>();
}

template <class Dst, class Src, MaskPattern Pattern>
void TGATHER(Dst& dst, Src& src) {
  using namespace rules;
  constexpr Dtypes picked = on(NUMBERS & ~BYTES & ~LONGS, NUMBERS | FP8 | HF8);
  require_vectors<picked, Dst>();
  require_vectors<picked, Src>();
  static_assert(kWidthOf<Dst> == kWidthOf<Src>, "wrong dtype");
}

template <class Dst, class Src, class Keys, class Counts, class Tmp, CmpMode Mode>
void TGATHER(Dst& dst, Src& src, Keys& keys, Counts& counts, Tmp& tmp, int offset) {
  using namespace rules;
  require_vectors<WORDS, Dst>();
  require_vectors<on(REALS | I32, NUMBERS & ~LONGS & ~BF16), Src>();
  require_vectors<U16 | U32, Keys>();
  require_tile<Counts, TileType::Vec, ND | DN, WORDS>();
  require_tile<Tmp, TileType::Vec, ND | DN>();
  static_assert(Mode == CmpMode::EQ || Mode == CmpMode::GT, "wrong mode");
}

template <class Dst, class Table, class Offsets>
void TGATHERB(Dst& dst, Table& table, Offsets& offsets) {
  rules::require_vectors<rules::ANY & ~rules::LONGS, Dst, Table>();
  rules::require_vectors<rules::WORDS, Offsets>();
}

template <class Dst, class Src, class Index>
void TSCATTER(Dst& dst, Src& src, Index& index) {
  using namespace rules;
  require_vectors<on(NUMBERS & ~LONGS, NUMBERS), Dst, Src>();
  require_vectors<(kWidthOf<Dst> < 4 ? SHORTS : WORDS), Index>();
}

template <HistByte Byte, class Dst, class Src, class Prefix>
void THISTOGRAM(Dst& dst, Src& src, Prefix& prefix) {
  using namespace rules;
  require_vectors<on(0, U32), Dst>();
  require_vectors<U16 | U32, Src>();
  static_assert(int(Byte) < kWidthOf<Src>, "wrong byte");
  if constexpr (kWidthOf<Src> == 2) {
    require_tile<Prefix, TileType::Vec, DN, U8>();
    static_assert(Prefix::Cols == 1, "wrong shape");
  } else if constexpr (Byte != HistByte::BYTE_3) {
    require_vectors<U8, Prefix>();
    static_assert(Prefix::Rows == 3 - int(Byte) && Prefix::Cols == Src::Cols, "wrong shape");
  }
}

template <class Dst, class Src, class Index>
void TSORT32(Dst& dst, Src& src, Index& index) {
  rules::require_vectors<rules::REALS, Dst, Src>();
  rules::require_vectors<rules::U32, Index>();
}

template <class Dst, class Src, class Index, class Tmp>
void TSORT32(Dst& dst, Src& src, Index& index, Tmp& tmp) {
  rules::require_vectors<rules::ANY, Tmp>();
  TSORT32(dst, src, index);
}

template <class Dst, class Src>
void TMRGSORT(Dst& dst, Src& src, uint32_t length) {
  rules::require_vectors<rules::REALS, Dst, Src>();
  static_assert(Dst::Rows == 1 && Src::Rows == 1, "wrong shape: a list is one row");
}

template <class Dst, class Tmp, class A, class B, bool Exhausted>
void TMRGSORT(Dst& dst, MrgSortExecutedNumList& taken, Tmp& tmp, A& a, B& b) {
  TMRGSORT(dst, tmp, 0), TMRGSORT(dst, a, 0), TMRGSORT(dst, b, 0);
}

template <class Dst, class Tmp, class A, class B, class C, bool Exhausted>
void TMRGSORT(Dst& dst, MrgSortExecutedNumList& taken, Tmp& tmp, A& a, B& b, C& c) {
  TMRGSORT<Dst, Tmp, A, B, Exhausted>(dst, taken, tmp, a, b), TMRGSORT(dst, c, 0);
}

template <class Dst, class Tmp, class A, class B, class C, class D, bool Exhausted>
void TMRGSORT(Dst& dst, MrgSortExecutedNumList& taken, Tmp& tmp, A& a, B& b, C& c, D& d) {
  TMRGSORT<Dst, Tmp, A, B, C, Exhausted>(dst, taken, tmp, a, b, c), TMRGSORT(dst, d, 0);
}

}  // namespace pto

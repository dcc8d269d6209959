// PTO's elementwise instructions, broadcasts and reductions.
#pragma once

#include "tiles.hpp"

namespace pto {

enum class CmpMode { EQ, NE, LT, LE, GT, GE };
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class SaturationMode { ON, OFF };
enum class QuantType { INT8_SYM, INT8_ASYM };

}  // namespace pto

namespace rules {

constexpr Dtypes ADDED = on(PLAIN, NUMBERS), MULTIPLIED = on(PLAIN, NUMBERS & ~BYTES);
constexpr Dtypes DIVIDED = on(REALS, NUMBERS & ~BYTES & ~BF16), RAISED = (INTEGERS & ~LONGS) | on(F32, REALS);
constexpr Dtypes BITWISE = INTEGERS & ~LONGS, SHIFTED = on(SHORTS | WORDS, INTEGERS);

// What TCVT makes of a dtype. For another pair, the 910B's compiles and does nothing.
constexpr Dtypes converted_from(Dtypes source) {
  switch (source) {
    case F32: return FLOATS | I16 | I32 | I64 | on(0, FP8 | HF8);
    case F16: return F32 | BYTES | I16 | I32 | on(0, HF8);
    case BF16: return F32 | I32 | on(0, F16 | FP4);
    case I8: return F16 | on(0, I16 | I32);
    case U8: return F16 | on(0, U16);
    case I16: return REALS | on(0, U8 | WORDS);
    case I32: return F32 | I16 | I64 | on(F16, U8 | U16);
    case U32: return on(0, U8 | SHORTS);
    case I64: return F32 | I32;
    case E4M3: case E5M2: case HF8: return F32;
    case E2M1: case E1M2: return BF16;
    default: return 0;
  }
}

// One value for each row.
template <class TileT, Dtypes Allowed>
constexpr void require_column() {
  require_tile<TileT, TileType::Vec, ND | DN, Allowed>();
  static_assert(TileT::isRowMajor || TileT::Cols == 1, "wrong shape: a DN tile must be one column");
}

}  // namespace rules

#define DOUBLE_UNARY(NAME, DTYPES)              \
  template <class Dst, class Src>               \
  void NAME(Dst& dst, Src& src) {               \
    using namespace rules;                      \
    require_vectors<(DTYPES), Dst, Src>();      \
  }

#define DOUBLE_WITH_TILE(NAME, DTYPES)          \
  template <class Dst, class A, class B>        \
  void NAME(Dst& dst, A& a, B& b) {             \
    using namespace rules;                      \
    require_vectors<(DTYPES), Dst, A, B>();     \
  }

#define DOUBLE_WITH_SCALAR(NAME, DTYPES)              \
  template <class Dst, class A>                       \
  void NAME(Dst& dst, A& a, typename A::DType b) {    \
    using namespace rules;                            \
    require_vectors<(DTYPES), Dst, A>();              \
  }

#define DOUBLE_BINARY(NAME, DTYPES) DOUBLE_WITH_TILE(T##NAME, DTYPES) DOUBLE_WITH_SCALAR(T##NAME##S, DTYPES)

// These take a temporary tile too.
#define DOUBLE_BINARY_BY_WAY_OF(NAME, DTYPES)                           \
  template <class Dst, class A, class B, class Tmp>                     \
  void T##NAME(Dst& dst, A& a, B& b, Tmp& tmp) {                        \
    using namespace rules;                                              \
    require_vectors<(DTYPES), Dst, A, B, Tmp>();                        \
  }                                                                     \
  template <class Dst, class A, class Tmp>                              \
  void T##NAME##S(Dst& dst, A& a, typename A::DType b, Tmp& tmp) {      \
    T##NAME(dst, a, a, tmp);                                            \
  }

// With a tile, a scalar, a row or a column as the second source.
#define DOUBLE_ARITHMETIC(NAME, DTYPES)                                 \
  DOUBLE_BINARY(NAME, DTYPES)                                           \
  DOUBLE_WITH_TILE(TCOLEXPAND##NAME, (DTYPES) & ~LONGS)                 \
  template <class Dst, class A, class Column>                           \
  void TROWEXPAND##NAME(Dst& dst, A& a, Column& b) {                    \
    using namespace rules;                                              \
    require_vectors<(DTYPES) & ~LONGS, Dst, A>();                       \
    require_column<Column, kDtypeOf<Dst>>();                            \
  }                                                                     \
  template <class Dst, class A, class Column, class Tmp>                \
  void TROWEXPAND##NAME(Dst& dst, A& a, Column& b, Tmp& tmp) {          \
    rules::require_vectors<rules::ANY, Tmp>();                          \
    TROWEXPAND##NAME(dst, a, b);                                        \
  }

#define DOUBLE_REDUCTION(NAME)                                          \
  DOUBLE_UNARY(TCOL##NAME, on(PLAIN, NUMBERS & ~BYTES & ~LONGS))        \
  template <class Dst, class Src, class Tmp>                            \
  void TROW##NAME(Dst& dst, Src& src, Tmp& tmp) {                       \
    rules::require_vectors<rules::PLAIN, Src, Tmp>();                   \
    rules::require_column<Dst, rules::kDtypeOf<Src>>();                 \
  }

namespace pto {

DOUBLE_UNARY(TEXP, REALS)
DOUBLE_UNARY(TLOG, REALS)
DOUBLE_UNARY(TSQRT, REALS)
DOUBLE_UNARY(TRSQRT, REALS)
DOUBLE_UNARY(TRECIP, DIVIDED)
DOUBLE_UNARY(TRELU, REALS | I32)
DOUBLE_UNARY(TABS, on(REALS, PLAIN | I8))
DOUBLE_UNARY(TNEG, MULTIPLIED)
DOUBLE_UNARY(TNOT, BITWISE)
DOUBLE_UNARY(TCOLEXPAND, on(ANY & ~LONGS, ANY))
DOUBLE_ARITHMETIC(ADD, ADDED)
DOUBLE_ARITHMETIC(SUB, ADDED)
DOUBLE_ARITHMETIC(MAX, ADDED)
DOUBLE_ARITHMETIC(MIN, ADDED)
DOUBLE_ARITHMETIC(MUL, MULTIPLIED)
DOUBLE_ARITHMETIC(DIV, DIVIDED)
DOUBLE_BINARY(AND, BITWISE)
DOUBLE_BINARY(OR, BITWISE)
DOUBLE_BINARY_BY_WAY_OF(XOR, BITWISE)
DOUBLE_BINARY_BY_WAY_OF(POW, RAISED)
DOUBLE_WITH_SCALAR(TSHLS, SHIFTED)
DOUBLE_WITH_SCALAR(TSHRS, SHIFTED)
DOUBLE_WITH_TILE(TMULADDDST, REALS)
DOUBLE_REDUCTION(SUM)
DOUBLE_REDUCTION(PROD)
DOUBLE_REDUCTION(MAX)
DOUBLE_REDUCTION(MIN)

template <class Dst, class B>
void TDIVS(Dst& dst, typename Dst::DType a, B& b) {
  TDIVS(dst, b, a);
}

template <class Dst, class Src, class Tmp>
void TRSQRT(Dst& dst, Src& src, Tmp& tmp) {
  rules::require_vectors<rules::REALS, Dst, Src, Tmp>();
}

template <class Dst, class A>
void TAXPY(Dst& dst, A& a, typename A::DType b) {
  rules::require_vectors<rules::REALS, Dst>();
  rules::require_vectors<rules::kDtypeOf<Dst> | rules::F16, A>();
}

template <class Mask, class A, class B>
void TCMP(Mask& dst, A& a, B& b, CmpMode mode) {
  using namespace rules;
  require_vectors<U8, Mask>();
  require_vectors<on(REALS | I32, NUMBERS), A, B>();
}

template <class Mask, class A>
void TCMPS(Mask& dst, A& a, typename A::DType b, CmpMode mode) {
  TCMP(dst, a, a, mode);
}

template <class TileT, class Mask, class Tmp>
void TSEL(TileT& dst, Mask& mask, TileT& a, TileT& b, Tmp& tmp) {
  using namespace rules;
  require_vectors<on(NUMBERS & ~BYTES & ~LONGS, ANY), TileT>();
  require_vectors<U8, Mask>();
  require_vectors<ANY, Tmp>();
}

template <class Dst, class Mask, class A, class Tmp>
void TSELS(Dst& dst, Mask& mask, A& a, Tmp& tmp, typename A::DType b) {
  rules::require_vectors<rules::NUMBERS & ~rules::BF16, Dst, A>();
  TSEL(dst, mask, dst, dst, tmp);
}

template <class Dst, class Src>
void TCVT(Dst& dst, Src& src, RoundMode mode, SaturationMode saturation) {
  rules::require_vectors<rules::ANY, Src>();
  rules::require_vectors<rules::converted_from(rules::kDtypeOf<Src>), Dst>();
}

template <class Dst>
void TEXPANDS(Dst& dst, typename Dst::DType value) {
  using namespace rules;
  if constexpr (Dst::Loc == TileType::Mat) require_tile<Dst, TileType::Mat, ~0u, on(NUMBERS & ~LONGS, NUMBERS)>();
  else require_vectors<on(NUMBERS & ~LONGS, NUMBERS), Dst>();
}

template <class Dst, class Column>
void TROWEXPAND(Dst& dst, Column& src) {
  using namespace rules;
  require_vectors<on(ANY & ~LONGS, ANY), Dst>();
  require_tile<Column, TileType::Vec, ND | DN, kDtypeOf<Dst>>();
}

template <class Dst, class T, int Descending>
void TCI(Dst& dst, T start) {
  rules::require_vectors<(rules::SHORTS | rules::WORDS) & rules::kDtype<T>, Dst>();
  static_assert(Dst::Rows == 1, "wrong shape");
}

template <class Dst, class Src, class Tmp>
void TTRANS(Dst& dst, Src& src, Tmp& tmp) {
  using namespace rules;
  require_vectors<ANY & ~LONGS, Dst, Src, Tmp>();
  // The 950 indexes elements of one and two bytes in 16 bits.
  static_assert(!kIs950 || kWidthOf<Src> == 4 || (Src::Rows * Src::Cols <= 65536 && Dst::Rows * Dst::Cols <= 65536),
                "wrong shape");
}

template <QuantType Kind, class Dst, class Src, class Column>
void TQUANT(Dst& dst, Src& src, Column& scale, Column* offset = nullptr) {
  using namespace rules;
  require_vectors<(Kind == QuantType::INT8_SYM ? I8 : U8), Dst>();
  require_vectors<F32, Src>();
  require_column<Column, F32>();
}

template <class Dst, class Src, class Column>
void TDEQUANT(Dst& dst, Src& src, Column& scale, Column& offset) {
  using namespace rules;
  require_vectors<F32, Dst>();
  require_vectors<I8 | I16, Src>();
  require_tile<Column, TileType::Vec, ND | DN, F32>();
}

}  // namespace pto

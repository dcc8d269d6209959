// The 950's vector functions: registers, and the intrinsics that work on them.
//
// bisheng declares the intrinsics by itself, so these forms are those in which pto-isa and PyPTO call them.
#pragma once

#include "elements.hpp"

#define __VEC_SCOPE__

namespace pto {

template <class T>
struct RegTensor {
  static_assert(rules::kDtype<T> != 0, "wrong dtype");
  T lanes[256 / sizeof(T)];
};

struct MaskReg {
  uint8_t bits[32];
};

struct UnalignReg {
  uint8_t bytes[32];
};

}  // namespace pto

using vector_s4x2 = pto::RegTensor<rules::PairOfInt4>;

namespace rules {

using pto::MaskReg;
using pto::RegTensor;
using pto::UnalignReg;

// A parameter that takes no part in deduction.
template <class T>
using Scalar = std::enable_if_t<true, T>;

// Registers have lanes of at most 32 bits. Most intrinsics that move lanes take any of these.
constexpr Dtypes LANES = NUMBERS & ~LONGS, INTEGER_LANES = INTEGERS & ~LONGS, MOVED = LANES | FP8;

enum class Merging { ZEROING, MERGING };
enum class Rounding { R, A, F, C, Z, O };
enum class Saturation { ENABLE, DISABLE };
enum class HalfPart { EVEN, ODD };
enum class QuarterPart { P0, P1, P2, P3 };
enum class Pattern { ALL, ALLF, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q };
enum class Position { LOWEST, HIGHEST };
enum class Direction { INC, DEC };
enum class Half { LOWER, HIGHER };
enum class Counting { STORED, NO_STORED };
enum class Bins { N0, N1 };
enum class Fence {};
enum class SpecialRegister { AR };
enum class PostUpdate { ON };

// How lanes lie in memory. `Kinds` says which intrinsics take it.
constexpr unsigned kLoads = 1, kPairLoads = 2, kMaskLoads = 4, kStores = 8, kPairStores = 16, kMaskStores = 32;

template <unsigned Kinds>
struct Distribution {};

template <unsigned Kind, unsigned Kinds>
constexpr void require_distribution() {
  static_assert((Kind & Kinds) != 0, "wrong distribution");
}

// The options that vcvt takes between its mask and its mode, which depend on the two dtypes.
template <class... Options>
struct Takes {};

template <class New, class Old>
constexpr auto conversion_options() {
  constexpr Dtypes to = kDtype<New>, from = kDtype<Old>;
  constexpr auto converts = [](Dtypes sources, Dtypes results) { return (from & sources) && (to & results); };
  if constexpr (converts(F16 | BF16 | I16, F32) || converts(BYTES | HF8, F16) || converts(I8, I16) || converts(U8, U16) ||
                converts(I16, WORDS) || converts(U16, U32) || converts(I32, I64) || converts(E8M0, BF16) ||
                converts(BF16, E8M0)) return Takes<HalfPart>();
  else if constexpr (converts(FP8 | HF8, F32) || converts(FP4, BF16) || converts(I8, I32) || converts(U8, U32))
    return Takes<QuarterPart>();
  else if constexpr (converts(I32, F32) || converts(I16, F16) || converts(F16, BF16)) return Takes<Rounding>();
  else if constexpr (converts(BF16, F16)) return Takes<Saturation, Rounding>();
  else if constexpr (converts(F32, I32) || converts(F16, I16)) return Takes<Rounding, Saturation>();
  else if constexpr (converts(F16, I32) || converts(I32, F16) || converts(I64, F32)) return Takes<Rounding, HalfPart>();
  else if constexpr (converts(BF16, FP4)) return Takes<Rounding, QuarterPart>();
  else if constexpr (converts(SHORTS, U8) || converts(WORDS, SHORTS) || converts(I64, I32)) return Takes<Saturation, HalfPart>();
  else if constexpr (converts(WORDS, U8)) return Takes<Saturation, QuarterPart>();
  else if constexpr (converts(F32, F16 | BF16 | I16 | I64) || converts(F16, BYTES | HF8) || converts(BF16, I32))
    return Takes<Rounding, Saturation, HalfPart>();
  else if constexpr (converts(F32, FP8 | HF8)) return Takes<Rounding, Saturation, QuarterPart>();
  else static_assert(sizeof(New) == 0, "wrong dtype");
}

template <class... Wanted, class... Given>
constexpr void require_options(Takes<Wanted...>, Takes<Given...>) {
  static_assert(std::is_same_v<Takes<Wanted..., Merging>, Takes<Given...>>, "wrong options for these dtypes");
}

namespace intrinsics {

constexpr Merging MODE_ZEROING{0}, MODE_MERGING{1};
constexpr Rounding ROUND_R{0}, ROUND_A{1}, ROUND_F{2}, ROUND_C{3}, ROUND_Z{4}, ROUND_O{5};
constexpr Saturation RS_ENABLE{0}, RS_DISABLE{1};
constexpr HalfPart PART_EVEN{0}, PART_ODD{1};
constexpr QuarterPart PART_P0{0}, PART_P1{1}, PART_P2{2}, PART_P3{3};
constexpr Pattern PAT_ALL{}, PAT_ALLF{}, PAT_VL1{}, PAT_VL2{}, PAT_VL3{}, PAT_VL4{}, PAT_VL8{}, PAT_VL16{}, PAT_VL32{};
constexpr Pattern PAT_VL64{}, PAT_VL128{}, PAT_M3{}, PAT_M4{}, PAT_H{}, PAT_Q{};
constexpr Position POS_LOWEST{0}, POS_HIGHEST{1};
constexpr Direction INC_ORDER{0}, DEC_ORDER{1};
constexpr Half LOWER{0}, HIGHER{1};
constexpr Counting MODE_STORED{0}, MODE_NO_STORED{1};
constexpr Bins Bin_N0{0}, Bin_N1{1};
constexpr Fence VST_VLD{}, VLD_VST{}, VST_VST{}, VST_LD{}, VST_ST{}, VLD_ST{}, ST_VLD{}, ST_VST{}, LD_VST{};
constexpr Fence VV_ALL{}, VS_ALL{}, SV_ALL{};
constexpr SpecialRegister SPR_AR{};
constexpr PostUpdate POST_UPDATE{};

constexpr Distribution<kLoads | kMaskLoads | kMaskStores> NORM;
constexpr Distribution<kLoads> BLK, BRC_B8, BRC_B16, BRC_B32, US_B8, US_B16, DS_B8, DS_B16, E2B_B16, E2B_B32;
constexpr Distribution<kLoads> UNPK_B8, UNPK_B16, UNPK_B32, UNPK4_B8;
constexpr Distribution<kPairLoads> DINTLV_B8, DINTLV_B16, DINTLV_B32;
constexpr Distribution<kMaskLoads> US, DS;
constexpr Distribution<kStores> NORM_B8, NORM_B16, NORM_B32, ONEPT_B8, ONEPT_B16, ONEPT_B32, PK_B16, PK_B32, PK_B64, PK4_B32;
constexpr Distribution<kPairStores> INTLV_B8, INTLV_B16, INTLV_B32;
constexpr Distribution<kMaskStores> PK;

// An intrinsic for lanes of a type `T` out of `DTYPES`. Its parameters follow.
#define DOUBLE_LANES(NAME, DTYPES, ...) \
  template <class T>                    \
  void NAME(__VA_ARGS__) {              \
    require_dtype<(DTYPES), T>();       \
  }
#define DOUBLE_OF_ONE(NAME, DTYPES) DOUBLE_LANES(NAME, DTYPES, RegTensor<T>& dst, RegTensor<T> a, MaskReg mask, Merging mode)
#define DOUBLE_OF_TWO(NAME, DTYPES) \
  DOUBLE_LANES(NAME, DTYPES, RegTensor<T>& dst, RegTensor<T> a, RegTensor<T> b, MaskReg mask, Merging mode)
#define DOUBLE_OF_SCALAR(NAME, DTYPES) \
  DOUBLE_LANES(NAME, DTYPES, RegTensor<T>& dst, RegTensor<T> a, Scalar<T> b, MaskReg mask, Merging mode)
#define DOUBLE_OF_EITHER(NAME, DTYPES) DOUBLE_OF_TWO(NAME, DTYPES) DOUBLE_OF_SCALAR(NAME##s, DTYPES)
#define DOUBLE_SHIFT(NAME)                                                                                              \
  DOUBLE_LANES(NAME, INTEGER_LANES, RegTensor<T>& dst, RegTensor<T> a, RegTensor<std::make_signed_t<T>> b, MaskReg mask, \
               Merging mode)                                                                                            \
  DOUBLE_LANES(NAME##s, INTEGER_LANES, RegTensor<T>& dst, RegTensor<T> a, int16_t b, MaskReg mask, Merging mode)
#define DOUBLE_COMPARISON(NAME)                                                              \
  DOUBLE_LANES(vcmp_##NAME, LANES, MaskReg& dst, RegTensor<T> a, RegTensor<T> b, MaskReg mask) \
  DOUBLE_LANES(vcmps_##NAME, LANES, MaskReg& dst, RegTensor<T> a, Scalar<T> b, MaskReg mask)
#define DOUBLE_MASKS(BITS)                                                  \
  MaskReg pset_b##BITS(Pattern pattern);                                    \
  MaskReg plt_b##BITS(uint32_t& left, PostUpdate);                          \
  void pintlv_b##BITS(MaskReg& dst, MaskReg& other, MaskReg a, MaskReg b);  \
  void pdintlv_b##BITS(MaskReg& dst, MaskReg& other, MaskReg a, MaskReg b);

DOUBLE_OF_EITHER(vadd, LANES)
DOUBLE_OF_EITHER(vmax, LANES)
DOUBLE_OF_EITHER(vmin, LANES)
DOUBLE_OF_EITHER(vmul, LANES & ~BYTES)
DOUBLE_OF_TWO(vsub, LANES)
DOUBLE_OF_TWO(vdiv, LANES & ~BYTES & ~BF16)
DOUBLE_OF_TWO(vabsdif, REALS)
DOUBLE_OF_TWO(vprelu, REALS)
DOUBLE_OF_TWO(vmula, LANES & ~BYTES)
DOUBLE_OF_TWO(vmadd, FLOATS)
DOUBLE_OF_TWO(vand, LANES)
DOUBLE_OF_TWO(vor, LANES)
DOUBLE_OF_TWO(vxor, LANES)
DOUBLE_OF_SCALAR(vlrelu, REALS)
DOUBLE_OF_SCALAR(vaxpy, REALS)
DOUBLE_OF_ONE(vnot, LANES)
DOUBLE_OF_ONE(vabs, PLAIN | I8)
DOUBLE_OF_ONE(vneg, PLAIN | I8)
DOUBLE_OF_ONE(vrelu, REALS | I32)
DOUBLE_OF_ONE(vexp, REALS)
DOUBLE_OF_ONE(vln, REALS)
DOUBLE_OF_ONE(vsqrt, REALS)
DOUBLE_OF_ONE(vcpadd, REALS)
DOUBLE_OF_ONE(vcmax, LANES & ~BF16)
DOUBLE_OF_ONE(vcmin, LANES & ~BF16)
DOUBLE_OF_ONE(vcgadd, REALS | SHORTS | WORDS)
DOUBLE_OF_ONE(vcgmax, REALS | SHORTS | WORDS)
DOUBLE_OF_ONE(vcgmin, REALS | SHORTS | WORDS)
DOUBLE_SHIFT(vshl)
DOUBLE_SHIFT(vshr)
DOUBLE_COMPARISON(eq)
DOUBLE_COMPARISON(ne)
DOUBLE_COMPARISON(lt)
DOUBLE_COMPARISON(le)
DOUBLE_COMPARISON(gt)
DOUBLE_COMPARISON(ge)
DOUBLE_MASKS(8)
DOUBLE_MASKS(16)
DOUBLE_MASKS(32)

DOUBLE_LANES(vaddcs, WORDS, MaskReg& carry, RegTensor<T>& dst, RegTensor<T> a, RegTensor<T> b, MaskReg carry_in, MaskReg mask)
DOUBLE_LANES(vsubcs, WORDS, MaskReg& carry, RegTensor<T>& dst, RegTensor<T> a, RegTensor<T> b, MaskReg carry_in, MaskReg mask)
DOUBLE_LANES(vmull, WORDS, RegTensor<T>& low, RegTensor<T>& high, RegTensor<T> a, RegTensor<T> b, MaskReg mask)
DOUBLE_LANES(vtrc, FLOATS, RegTensor<T>& dst, RegTensor<T> a, Rounding rounding, MaskReg mask, Merging mode)
DOUBLE_LANES(vexpdif, REALS, RegTensor<float>& dst, RegTensor<T> a, RegTensor<T> b, MaskReg mask, HalfPart part)
DOUBLE_LANES(vsel, MOVED, RegTensor<T>& dst, RegTensor<T> a, RegTensor<T> b, MaskReg mask)
DOUBLE_LANES(vbr, LANES, RegTensor<T>& dst, Scalar<T> value)
DOUBLE_LANES(vdup, LANES, RegTensor<T>& dst, Scalar<T> value, MaskReg mask, Merging mode)
DOUBLE_LANES(vdup, MOVED, RegTensor<T>& dst, RegTensor<T> a, MaskReg mask, Position position, Merging mode)
DOUBLE_LANES(vci, PLAIN | I8, RegTensor<T>& dst, Scalar<T> start, Direction direction)
DOUBLE_LANES(vintlv, MOVED, RegTensor<T>& dst, RegTensor<T>& other, RegTensor<T> a, RegTensor<T> b)
DOUBLE_LANES(vdintlv, MOVED, RegTensor<T>& dst, RegTensor<T>& other, RegTensor<T> a, RegTensor<T> b)
DOUBLE_LANES(vselr, U8 | U16 | U32, RegTensor<T>& dst, RegTensor<T> a, RegTensor<T> index)
DOUBLE_LANES(vsqz, LANES, RegTensor<T>& dst, RegTensor<T> a, MaskReg mask, Counting counting)
DOUBLE_LANES(vusqz, INTEGER_LANES, RegTensor<T>& dst, MaskReg mask)
DOUBLE_LANES(movvp, U16 | U32, MaskReg& dst, RegTensor<T> a, int16_t block)

void vmulscvt(RegTensor<half>& dst, RegTensor<float> a, float b, MaskReg mask, HalfPart part);
void chistv2(RegTensor<uint16_t>& dst, RegTensor<uint8_t> a, MaskReg mask, Bins bins);
void dhistv2(RegTensor<uint16_t>& dst, RegTensor<uint8_t> a, MaskReg mask, Bins bins);

// Sums of narrow integers are twice as wide.
template <class Sum, class T>
void vcadd(RegTensor<Sum>& dst, RegTensor<T> a, MaskReg mask, Merging mode) {
  require_dtype<REALS | SHORTS | WORDS, T>();
  require_dtype<(kDtype<T> == I16 ? I32 : kDtype<T> == U16 ? U32 : kDtype<T>), Sum>();
}

template <class Narrow, class Wide>
void vpack(RegTensor<Narrow>& dst, RegTensor<Wide> a, Half half) {
  require_dtype<U8 | U16, Narrow>();
  require_dtype<(sizeof(Narrow) == 1 ? SHORTS : WORDS), Wide>();
}

template <class Wide, class Narrow>
void vunpack(RegTensor<Wide>& dst, RegTensor<Narrow> a, Half half) {
  require_dtype<BYTES | SHORTS, Narrow>();
  require_dtype<(kDtype<Narrow> << 2), Wide>();  // Twice as wide, and of the same sign.
}

template <class New, class Old, class... Options>
void vcvt(RegTensor<New>& dst, RegTensor<Old> a, MaskReg mask, Options... options) {
  require_options(conversion_options<New, Old>(), Takes<Options...>());
}

void vcvt_s42s16(RegTensor<int16_t>& dst, vector_s4x2 a, MaskReg mask, QuarterPart part, Merging mode);
void vcvt_s42f16(RegTensor<half>& dst, vector_s4x2 a, MaskReg mask, QuarterPart part, Merging mode);
void vcvt_s42bf16(RegTensor<bfloat16_t>& dst, vector_s4x2 a, MaskReg mask, QuarterPart part, Merging mode);
void vcvt_f162s4(vector_s4x2& dst, RegTensor<half> a, MaskReg mask, Rounding, Saturation, QuarterPart part, Merging mode);

MaskReg movp_b16();
MaskReg movp_b32();
void pand(MaskReg& dst, MaskReg a, MaskReg b, MaskReg mask);
void por(MaskReg& dst, MaskReg a, MaskReg b, MaskReg mask);
void pxor(MaskReg& dst, MaskReg a, MaskReg b, MaskReg mask);
void psel(MaskReg& dst, MaskReg a, MaskReg b, MaskReg mask);
void pnot(MaskReg& dst, MaskReg a, MaskReg mask);
void ppack(MaskReg& dst, MaskReg a, Half half);
void punpack(MaskReg& dst, MaskReg a, Half half);
void mem_bar(Fence fence);
void sprclr(SpecialRegister which);

// Loads and stores. A pointer that is taken by reference moves on.
DOUBLE_LANES(vsldb, MOVED, RegTensor<T>& dst, T* at, uint32_t strides, MaskReg mask)
DOUBLE_LANES(vsstb, MOVED, RegTensor<T> src, T* at, uint32_t strides, MaskReg mask)
DOUBLE_LANES(vgatherb, MOVED, RegTensor<T>& dst, T* at, RegTensor<uint32_t> offsets, MaskReg mask)
DOUBLE_LANES(vldas, MOVED, UnalignReg& carry, T* at)
DOUBLE_LANES(vldus, MOVED, RegTensor<T>& dst, UnalignReg& carry, T*& at, uint32_t step, PostUpdate)
DOUBLE_LANES(vstus, MOVED, UnalignReg& carry, uint32_t count, RegTensor<T> src, T*& at, PostUpdate)
DOUBLE_LANES(vstur, MOVED, UnalignReg& carry, RegTensor<T> src, T* at, PostUpdate)
DOUBLE_LANES(vstas, MOVED, UnalignReg& carry, T* at, int32_t offset)
DOUBLE_LANES(vstar, MOVED, UnalignReg& carry, T* at)
DOUBLE_LANES(pstu, U16 | U32, UnalignReg& carry, MaskReg src, T*& at)
DOUBLE_LANES(vgather2_bc, SHORTS, RegTensor<T>& dst, T* at, RegTensor<uint32_t> index, MaskReg mask)

template <class T>
using IndicesFor = RegTensor<std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

DOUBLE_LANES(vscatter, MOVED, RegTensor<T> src, T* at, IndicesFor<T> index, MaskReg mask)

template <class Lane, class T>
void vgather2(RegTensor<Lane>& dst, T* at, IndicesFor<T> index, MaskReg mask) {
  require_dtype<LANES, T>();
  require_dtype<(kDtype<T> & BYTES ? kDtype<T> << 2 : kDtype<T>), Lane>();  // A byte gets a lane of 16 bits.
}

template <class T, unsigned Kinds>
void vlds(RegTensor<T>& dst, T* at, int32_t offset, Distribution<Kinds>) {
  require_dtype<MOVED, T>(), require_distribution<kLoads, Kinds>();
}

template <class T, unsigned Kinds>
void vlds(RegTensor<T>& dst, RegTensor<T>& other, T* at, int32_t offset, Distribution<Kinds>) {
  require_dtype<MOVED, T>(), require_distribution<kPairLoads, Kinds>();
}

template <class T, unsigned Kinds>
void vsts(RegTensor<T> src, T* at, int32_t offset, Distribution<Kinds>, MaskReg mask) {
  require_dtype<MOVED, T>(), require_distribution<kStores, Kinds>();
}

template <class T, unsigned Kinds>
void vsts(RegTensor<T> src, RegTensor<T> other, T* at, int32_t offset, Distribution<Kinds>, MaskReg mask) {
  require_dtype<MOVED, T>(), require_distribution<kPairStores, Kinds>();
}

template <unsigned Kinds>
void plds(MaskReg& dst, uint32_t* at, int32_t offset, Distribution<Kinds>) {
  require_distribution<kMaskLoads, Kinds>();
}

template <unsigned Kinds>
void psts(MaskReg src, uint32_t* at, int32_t offset, Distribution<Kinds>) {
  require_distribution<kMaskStores, Kinds>();
}

}  // namespace intrinsics
}  // namespace rules

using namespace rules::intrinsics;

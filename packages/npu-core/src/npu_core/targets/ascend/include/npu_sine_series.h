// The arithmetic of a sine on the vector unit. The includer declares PTO's instructions and `vector_barrier`.
#pragma once

namespace npu {

// Up to here, the vector unit takes whole half turns out of an angle exactly.
constexpr float kLargestAngle = 0x1p22f;

// Each of these ends with a barrier, because the next step needs its result.
template <class Dst, class Src>
NPU_FUNCTION void scale_and_shift(Dst& dst, Src& src, float factor, float offset) {
  TMULS(dst, src, factor);
  vector_barrier();
  if (offset != 0.0f) TADDS(dst, dst, offset), vector_barrier();
}

template <class TileT>
NPU_FUNCTION void round_in_place(TileT& values) {
  TCVT(values, values, RoundMode::CAST_RINT, SaturationMode::OFF);
  vector_barrier();
}

template <class TileT>
NPU_FUNCTION void add_multiple(TileT& sum, TileT& values, float factor) {
  TAXPY(sum, values, factor);
  vector_barrier();
}

template <class Dst, class TileT>
NPU_FUNCTION void multiply(Dst& dst, TileT& a, TileT& b) {
  TMUL(dst, a, b);
  vector_barrier();
}

// sin(x + Quarters * pi / 2), as (-1)^n sin(x - (n - Quarters / 2) pi).
// The chip may round a product before it adds it. So pi comes in parts of 12 digits, and n in a multiple of 2048 and a
// rest, which makes every product that matters exact.
template <int Quarters, class Dst, class Src, class Work>
NPU_FUNCTION void sine_of_piece(Dst& dst, Src& x, Work& angle, Work& many, Work& few, Work& sum) {
  constexpr float kPi[] = {0x1.922p+1f, -0x1.2aep-17f, -0x1.deap-30f, 0x1.184698p-43f};
  constexpr float kPerHalfTurn = 0x1.45f306p-2f, kMany = 2048.0f;
  scale_and_shift(many, x, kPerHalfTurn / kMany, 0.0f);
  round_in_place(many);
  scale_and_shift(angle, x, 1.0f, 0.0f);
  add_multiple(angle, many, -kMany * kPi[0]);
  scale_and_shift(sum, angle, kPerHalfTurn, Quarters * 0.5f);
  add_multiple(sum, many, -kMany * kPi[1] * kPerHalfTurn);
  round_in_place(sum);
  scale_and_shift(few, sum, 1.0f, Quarters * -0.5f);
  add_multiple(angle, few, -kPi[0]);
  add_multiple(angle, many, -kMany * kPi[1]);
  add_multiple(angle, few, -kPi[1]);
  add_multiple(angle, many, -kMany * kPi[2]);
  add_multiple(angle, few, -kPi[2]);
  add_multiple(angle, many, -kMany * kPi[3]);

  // What is left of n after its even part is 0, 1 or -1, and the sign is 1 less twice its square.
  Work& sign = few;
  scale_and_shift(sign, sum, 0.5f, 0.0f);
  round_in_place(sign);
  add_multiple(sum, sign, -2.0f);
  multiply(sign, sum, sum);
  scale_and_shift(sign, sign, -2.0f, 1.0f);
  multiply(angle, angle, sign);

  // Taylor's series up to the 13th power. With 1/6 rounded down it reaches 1 at a quarter turn, so cos(0) is exact.
  Work& square = many;
  multiply(square, angle, angle);
  const float terms[] = {-1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -0x1.555554p-3f};
  TEXPANDS(sum, 1.0f / 6227020800.0f);
  vector_barrier();
  for (const float term : terms) {
    multiply(sum, sum, square);
    TADDS(sum, sum, term);
    vector_barrier();
  }
  multiply(sum, sum, square);
  multiply(sum, sum, angle);
  add_multiple(sum, angle, 1.0f);
  TMINS(sum, sum, 1.0f);
  vector_barrier();
  TMAXS(dst, sum, -1.0f);
}

}  // namespace npu

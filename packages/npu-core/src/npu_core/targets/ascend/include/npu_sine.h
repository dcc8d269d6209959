// The sine and the cosine of a tile. PTO has no instruction for them.
#pragma once

#include "npu_reduce.h"
#include "npu_sine_series.h"

namespace npu {

constexpr int kSineSlotBytes = kScratchBytes / 4;

// Pieces that fit a quarter of the scratch tile.
template <class TileT>
NPU_FUNCTION auto sine_pieces(TileT& whole) {
  constexpr int room = kSineSlotBytes / sizeof(float), cols = TileT::Cols < room ? TileT::Cols : room;
  return Pieces<(TileT::Rows < room / cols ? TileT::Rows : room / cols), cols>(whole);
}

template <class Src>
NPU_FUNCTION float greatest_magnitude(Src& src, Scratch& tmp) {
  constexpr int room = kSineSlotBytes / sizeof(float), repeat = kVectorBytes / sizeof(float);
  auto greatest = tile<UB, float, 1, room>(address_of(tmp));
  TEXPANDS(greatest, 0.0f);
  vector_barrier();
  for (auto piece = sine_pieces(src); piece.next();) {
    auto from = piece.of(src);
    auto so_far = piece.template scratch<float>(tmp, 0), sizes = piece.template scratch<float>(tmp, kSineSlotBytes);
    TABS(sizes, from);
    vector_barrier();
    TMAX(so_far, so_far, sizes);
  }
  auto result = tile<UB, float, 1, kBlock<float>>(address_of(tmp) + kSineSlotBytes, 1, 1);
  auto folded = tile<UB, float, 1, repeat>(address_of(tmp) + 2 * kSineSlotBytes);
  reduce_rows<Fold::max, 1, repeat>(result, greatest, folded);
  float found = 0.0f;
  for (Sweep at(1, 1); at.next();) found = get(result, 0, 0);
  return found;
}

// A tile that holds a huge angle goes to the scalar unit.
template <int Quarters, class Dst, class Src>
NPU_FUNCTION void sine(Dst& dst, Src& src, Scratch& tmp) {
  if (!(greatest_magnitude(src, tmp) <= kLargestAngle)) {
    for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
      set(dst, at.row, at.col, shifted_sine(get(src, at.row, at.col), Quarters));
    }
    return;
  }
  for (auto piece = sine_pieces(dst); piece.next();) {
    auto to = piece.of(dst);
    auto from = piece.of(src);
    auto angle = piece.template scratch<float>(tmp, 0), many = piece.template scratch<float>(tmp, kSineSlotBytes);
    auto few = piece.template scratch<float>(tmp, 2 * kSineSlotBytes);
    auto sum = piece.template scratch<float>(tmp, 3 * kSineSlotBytes);
    sine_of_piece<Quarters>(to, from, angle, many, few, sum);
  }
}

}  // namespace npu

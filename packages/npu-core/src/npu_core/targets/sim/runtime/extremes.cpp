// argmax and argmin. Each lane of a vector searches one row or column.
#include <algorithm>

#include "staging.h"

namespace npu {
namespace {

template <class T>
Ints search_lanes(const void* lines, int64 count, Extreme extreme) {
  Ints found{};
  auto best = load_wide<T>(lines, 0);
  for (int32 index = 1; index < count; ++index) {
    const auto value = load_wide<T>(lines, index * kLanes);
    const Ints beyond = extreme == Extreme::greatest ? value > best : value < best;
    const Ints better = beyond | ((value != value) & (best == best));
    best = select(better, value, best), found = select(better, repeat<Ints>(index), found);
  }
  return found;
}

auto search_of(Type type) {
  switch (type) {
    case Type::i8: return search_lanes<i8>;
    case Type::i16: return search_lanes<i16>;
    case Type::i32: return search_lanes<i32>;
    case Type::u8: return search_lanes<u8>;
    case Type::u16: return search_lanes<u16>;
    case Type::u32: return search_lanes<u32>;
    case Type::f16: return search_lanes<f16>;
    case Type::bf16: return search_lanes<bf16>;
    default: return search_lanes<f32>;
  }
}

}  // namespace

void find_extremes(Core& core, const Window& dst, const Window& src, Type type, int axis, Extreme extreme) {
  if (axis == 1) return find_extremes(core, dst.transposed(), src.transposed(), type, 0, extreme);
  int32* lines = scratch_for<int32>(core, 0, src.rows * kLanes);
  // `dst` may lie over `src`, so it is written last.
  int32* indices = scratch_for<int32>(core, 1, src.cols);
  for (int64 col = 0; col < src.cols; col += kLanes) {
    const Window part = part_of(src, 0, col, src.rows, std::min<int64>(kLanes, src.cols - col));
    copy(staged(part, lines, kLanes), part);
    poke(indices + col, search_of(type)(lines, src.rows, extreme));
  }
  copy(dst, staged(dst, indices, 0));
}

}  // namespace npu

// Brings windows of any layout into plain host memory, where vectors can work on them.
#pragma once

#include <npu/library.h>

namespace npu {

// The greatest offset of the indices from 0 to count - 1. A packed tile's blocks may overlap.
inline __int128 farthest(const Axis& axis, int64 count) {
  const int64 last = axis.origin + count - 1, block = last >> axis.shift, span = (1ll << axis.shift) - 1;
  const __int128 end = __int128(block) * axis.block_stride + __int128(last & span) * axis.stride;
  if (block == axis.origin >> axis.shift) return end;
  const __int128 before = __int128(block - 1) * axis.block_stride + __int128(span) * axis.stride;
  return end > before ? end : before;
}

// For two windows of one shape.
inline bool same_elements(const Window& a, const Window& b) {
  const auto alike = [](const Axis& x, const Axis& y) {
    return x.stride == y.stride && x.origin == y.origin && x.block_stride == y.block_stride && x.shift == y.shift;
  };
  return a.data == b.data && alike(a.row, b.row) && alike(a.col, b.col);
}

// Scratch memory with room for a whole vector past its last element.
template <class Element>
NPU_INLINE Element* scratch_for(Core& core, int slot, int64 count) {
  return static_cast<Element*>(core.scratch(slot, (count + kLanes) * sizeof(Element)));
}

template <class T>
NPU_INLINE typename T::Wide load_wide(const void* base, int64 index) {
  using Stored = typename T::Stored;
  return T::widen(T::unpack(peek<Vector<Stored>>(static_cast<const Stored*>(base) + index)));
}

// It goes on to the end of a vector. The two arrays are one and the same only for f32. The source is of a float type.
inline void to_floats(float* to, const void* from, Type type, int64 count) {
  const auto run = [=](auto kind) {
    using T = decltype(kind);
    for (int64 i = 0; i < count; i += kLanes) poke(to + i, load_wide<T>(from, i));
  };
  if (type == Type::f16) run(f16{});
  else if (type == Type::bf16) run(bf16{});
  else if (to != from) run(f32{});
}

}  // namespace npu

// Brings windows of any layout into plain host memory, where vectors can work on them.
#pragma once

#include <npu/library.h>

namespace npu {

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

// It goes on to the end of a vector. The two arrays are one and the same only for f32. The source is i8 or of a float type.
inline void to_floats(float* to, const void* from, Type type, int64 count) {
  const auto run = [=](auto kind) {
    using T = decltype(kind);
    for (int64 i = 0; i < count; i += kLanes) poke(to + i, __builtin_convertvector(load_wide<T>(from, i), Floats));
  };
  if (type == Type::i8) run(i8{});
  else if (type == Type::f16) run(f16{});
  else if (type == Type::bf16) run(bf16{});
  else if (to != from) run(f32{});
}

}  // namespace npu

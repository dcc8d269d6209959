// The meaning of `atomic`.
#pragma once

namespace npu {

// Replaces one element by `change` of it, in a step that no other core can split. Returns what it held.
template <class T, class Change>
NPU_APART typename T::Scalar update_element(Core& core, int site, const Window& place, Change change) {
  lock_atomics();
  const auto held = get_value<T>(core, site, place);
  set_value<T>(core, site, place, change(held));
  unlock_atomics();
  return held;
}

}  // namespace npu

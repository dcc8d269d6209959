// What a debugger's build of a kernel calls. The kernel gets the address of the `Probe` as its last argument.
#pragma once

#include <npu/core.h>

namespace npu::debugger {

class Probe {
 public:
  // Says where values lie for as long as the core runs. They get the slots from `first` on.
  virtual void expose(Core&, int first, const Window*, int count) = 0;
  // The core has come to a mark.
  virtual void reach(Core&, int mark) = 0;
  // Copies what an instruction has written into the debugger's own copy of a buffer.
  virtual void keep(Core&, int buffer, const Window&, int64 offset, int64 row_stride, int64 col_stride) = 0;
  // These two stand around an instruction whose NaNs and infinities are followed.
  virtual void read(Core&, int check, const Window* sources, int count) = 0;
  virtual void wrote(Core&, int check, const Window* results, int count) = 0;

 protected:
  ~Probe() = default;
};

NPU_INLINE Probe& probe_at(int64 address) { return *reinterpret_cast<Probe*>(address); }

NPU_INLINE const Window& as_window(const Window& window) { return window; }

// A register is one row of bytes, and a scalar is one element.
template <class Value>
NPU_INLINE Window as_window(const Value& value) {
  if constexpr (__is_class(Value)) {
    return {(char*)value.values(), 1, chip::kVectorBytes, {}, {1}, 8, Space::ub};
  } else {
    return {(char*)&value, 1, 1, {}, {}, 8 * sizeof value, Space::ub};
  }
}

// Calls a method of the probe with tiles, registers and scalars, all as windows.
template <auto Method, class... Values>
NPU_APART void pass(int64 probe, Core& core, int number, const Values&... values) {
  const Window windows[] = {as_window(values)..., {}};
  (probe_at(probe).*Method)(core, number, windows, sizeof...(values));
}

}  // namespace npu::debugger

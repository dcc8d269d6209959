// What an operator's meta kernel says of its results, before any memory is spent on them.
#pragma once

#include <ATen/EmptyTensor.h>

#include "allocators.h"
#include "arguments.h"

namespace npu_device {

inline at::Tensor meta_twin(const at::Tensor& tensor) {
  if (!is_on_device(tensor)) return tensor;
  return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

// The stack holds meta twins. Throws if the operator has no meta kernel, or if its sizes depend on values.
inline void run_meta_kernel(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  for (c10::IValue& value : stack) {
    if (value.isDevice()) value = c10::Device(c10::kMeta);
    if (value.isGenerator()) value = c10::IValue();
  }
  HostRouter::Scope not_for_device(-1);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
}

// The device memory that a call's results will take, or 0 if only running it can tell.
inline size_t predict_result_bytes(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) try {
  torch::jit::Stack stack = arguments.vec();
  std::vector<std::pair<at::Tensor, size_t>> twins;  // With the bytes that each has now. An `out=` may grow.
  for (c10::IValue& value : stack)
    map_tensors(value, [&](const at::Tensor& tensor) {
      return is_on_device(tensor) ? twins.emplace_back(meta_twin(tensor), tensor.storage().nbytes()).first : tensor;
    });
  run_meta_kernel(op, stack);
  size_t bytes = 0;
  for (const auto& [twin, before] : twins)
    if (twin.storage().nbytes() > before) bytes += twin.storage().nbytes();
  for (size_t index = 0; index < stack.size(); ++index)
    if (!op.schema().returns()[index].alias_info())
      for_tensors(stack[index], [&](const at::Tensor& result) { bytes += result.defined() ? result.nbytes() : 0; });
  return bytes;
} catch (const std::exception&) {
  return 0;
}

}  // namespace npu_device

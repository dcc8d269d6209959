// Large products of float16 matrices, computed in float32 and rounded once, as the cube unit does. On a CPU without
// float16 arithmetic, torch's own kernel is a plain loop that takes some 40 times as long.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu_device {

// The arguments are the CPU twins of a call.
inline bool is_large_half_product(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  constexpr int64_t kLeastSize = 16;  // With fewer rows or columns, converting a factor costs as much as using it.
  const auto is_half = [](const c10::IValue& value) { return value.isTensor() && value.toTensor().scalar_type() == at::kHalf; };
  if (arguments.size() < 2 || !is_half(arguments[0]) || !is_half(arguments[1]) || !schema.overload_name().empty()) return false;
  const bool adds = schema.name() == "aten::addmm" || schema.name() == "aten::baddbmm";
  if (adds ? !is_half(arguments[2]) : schema.name() != "aten::mm" && schema.name() != "aten::bmm") return false;
  const at::Tensor &left = arguments[adds ? 1 : 0].toTensor(), &right = arguments[adds ? 2 : 1].toTensor();
  return left.dim() >= 2 && right.dim() >= 2 && std::min({left.size(-2), left.size(-1), right.size(-1)}) >= kLeastSize;
}

inline void multiply_in_float(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  for (auto value = stack->end() - op.schema().arguments().size(); value != stack->end(); ++value)
    if (value->isTensor()) *value = value->toTensor().to(at::kFloat);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  stack->back() = stack->back().toTensor().to(at::kHalf);
}

}  // namespace npu_device

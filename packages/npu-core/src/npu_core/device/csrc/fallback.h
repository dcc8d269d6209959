// Runs any operator on the device through its CPU kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "generator.h"
#include "half_products.h"
#include "host_view.h"
#include "observing.h"
#include "shapes.h"

namespace npu_device {

// The device that a call runs on: that of its first device tensor, or the one that it names.
inline c10::DeviceIndex device_of(c10::ArrayRef<c10::IValue> arguments) {
  c10::DeviceIndex found = -1;
  for (const c10::IValue& value : arguments) {
    for_tensors(value, [&](const at::Tensor& tensor) {
      if (found < 0 && tensor.defined() && tensor.is_privateuseone()) found = tensor.device().index();
    });
    if (value.isDevice() && value.toDevice().is_privateuseone()) found = value.toDevice().index();
  }
  return resolve(found);
}

// Refuses what an accelerator refuses. It takes scalars and indices from the CPU, and nothing else.
inline void check_device(const c10::FunctionSchema& schema, const c10::Argument& argument, const c10::IValue& value,
                         c10::Device device) {
  for_tensors(value, [&](const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.device() == device) return;
    const bool scalar = tensor.dim() == 0 && !is_written(argument);
    const bool on_host_by_design = value.isOptionalTensorList() || argument.name() == "input_lengths" ||
                                   argument.name() == "target_lengths";
    TORCH_CHECK(tensor.is_cpu() && (scalar || on_host_by_design),
                "Expected all tensors to be on the same device, but found at least two devices, ", device, " and ",
                tensor.device(), "! (argument '", argument.name(), "' of ", schema.name(), ")");
  });
}

inline at::Generator host_generator(const c10::IValue& value, c10::DeviceIndex device) {
  const at::Generator generator = value.isNone() ? default_generator(device) : value.toGenerator();
  TORCH_CHECK(generator.device().is_privateuseone(), "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<Generator>()->host;
}

// While this lives, the thread runs CPU kernels on behalf of `device`.
struct OnHost {
  explicit OnHost(c10::DeviceIndex device, c10::function_ref<void()> when_short = {}) : memory(device, when_short) {}

  HostRouter::Scope memory;
  c10::impl::ExcludeDispatchKeyGuard keys{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                          c10::autocast_dispatch_keyset};
};

// Whether the host of a chip would wait for the stream: to learn a value or a size, or to send indices.
inline bool makes_host_wait(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  bool has_indices = false, waits = false;
  for (const c10::IValue& value : arguments) {
    if (!value.isOptionalTensorList()) continue;
    has_indices = true;
    for_tensors(value, [&](const at::Tensor& index) {
      waits |= index.defined() && (index.is_cpu() || index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
    });
  }
  if (has_indices) return waits;
  if (!op.hasTag(at::Tag::dynamic_output_shape)) return op.hasTag(at::Tag::data_dependent_output);
  const auto given_size = op.schema().argumentIndexWithName("output_size");  // Of `repeat_interleave`.
  return !given_size || arguments[*given_size].isNone();
}

inline void collect_tensors(const c10::IValue& value, Tensors& tensors) {
  for_tensors(value, [&](const at::Tensor& tensor) {
    if (is_on_device(tensor)) tensors.push_back(tensor);
  });
}

// CANN's operators gather a strided operand before they write anything (`l0op::Contiguous` in aclnn_copy.cpp), so a
// window can be shifted in place. A CPU kernel would read what it has just written. torch refuses an overlap only
// between dense tensors, and so does torch_npu.
inline at::Tensor apart_from(const at::Tensor& target, const at::Tensor& source) {
  if (!source.defined() || !target.defined() || !source.has_storage() || !target.has_storage()) return source;
  if (!source.is_alias_of(target) || (source.is_non_overlapping_and_dense() && target.is_non_overlapping_and_dense())) return source;
  const bool is_same_view = source.storage_offset() == target.storage_offset() && source.itemsize() == target.itemsize() &&
                            source.sizes() == target.sizes() && source.strides() == target.strides();
  return is_same_view ? source : source.clone();
}

inline void separate_operands(const c10::FunctionSchema& schema, c10::IValue* values) {
  const auto& arguments = schema.arguments();
  for (size_t target = 0; target < arguments.size(); ++target) {
    if (!is_written(arguments[target]) || !values[target].isTensor()) continue;
    for (size_t source = 0; source < arguments.size(); ++source) {
      if (is_written(arguments[source]) || !values[source].isTensor()) continue;
      values[source] = apart_from(values[target].toTensor(), values[source].toTensor());
    }
  }
}

inline void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size(), first = stack->size() - count;
  const c10::Device device(kNpu, device_of(torch::jit::last(*stack, count)));
  const bool waits_for_stream = makes_host_wait(op, torch::jit::last(*stack, count)), observed = is_watched();
  Tensors reads, writes;
  for (size_t index = 0; observed && index < count; ++index) {
    if (is_read(schema, schema.arguments()[index])) collect_tensors((*stack)[first + index], reads);
    if (is_written(schema.arguments()[index]) || is_updated_statistic(schema, index, torch::jit::last(*stack, count)))
      collect_tensors((*stack)[first + index], writes);
  }
  if (!reads.empty()) note_access(schema.name(), device.index(), reads, {});
  const c10::SmallVector<c10::IValue, 8> given(stack->begin() + first, stack->end());
  const auto check_results_fit = [&] {
    if (const size_t bytes = predict_result_bytes(op, given)) Pool::get().require_room(device.index(), bytes);
  };
  HostView view(device.index());
  for (size_t index = 0; index < count; ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    c10::IValue& value = (*stack)[first + index];
    if (value.isTensor() || value.isList()) {
      check_device(schema, argument, value, device);
      map_tensors(value, [&](const at::Tensor& tensor) { return view.to_host(tensor, is_written(argument)); });
    } else if (value.isDevice() && value.toDevice().is_privateuseone()) {
      value = c10::Device(c10::kCPU);
    } else if (value.isGenerator() || (value.isNone() && is_generator(argument))) {
      value = host_generator(value, device.index());
    }
  }
  {
    OnHost on_host(device.index(), check_results_fit);
    if (op.hasTag(at::Tag::pointwise)) separate_operands(schema, stack->data() + first);
    if (is_large_half_product(schema, torch::jit::last(*stack, count))) multiply_in_float(op, stack);
    else op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  }
  view.write_back();
  for (size_t index = first; index < stack->size(); ++index)
    map_tensors((*stack)[index], [&](const at::Tensor& tensor) { return view.to_device(tensor); });
  for (size_t index = first; observed && index < stack->size(); ++index)
    if (!schema.returns()[index - first].alias_info()) collect_tensors((*stack)[index], writes);
  if (!writes.empty()) note_access(schema.name(), device.index(), {}, writes);
  if (waits_for_stream) note_wait_for_current_stream(device.index());
}

}  // namespace npu_device

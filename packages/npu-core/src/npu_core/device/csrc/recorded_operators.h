// Turns an operator or a copy into a task, on a stream that records.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <c10/core/InferenceMode.h>

#include "fallback.h"

namespace npu_device {

// A tensor at the address that another has now. It does not count as a user of the other's storage.
inline at::Tensor held_alias(const at::Tensor& tensor) {
  c10::InferenceMode writable_later(false);
  return retag(tensor, hold(tensor.storage()), tensor.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1);
}

// An argument as a task keeps it. A tensor on the host is a scalar or a list of lengths, which a chip gets by value.
inline at::Tensor frozen(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (tensor.is_privateuseone()) return held_alias(tensor);
  // One that wraps a Python number never changes, and a clone of it would promote dtypes in another way.
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
}

// A tensor with another's layout, and all of its elements 0 or 1. Pages of zeros cost nothing until they are written.
inline at::Tensor filled_twin(const at::Tensor& like, int value) {
  const size_t bytes = at::detail::computeStorageNbytes(like.sizes(), like.strides(), like.itemsize(), like.storage_offset());
  void* data = bytes ? std::calloc(bytes, 1) : nullptr;
  TORCH_CHECK_WITH(OutOfMemoryError, data || !bytes, "NPU out of memory. The host has no room for ", format_size(bytes), ".");
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, {data, data, &std::free, like.device()}, DeviceAllocator::get(), true);
  const at::Tensor twin = retag(like, std::move(storage), c10::DispatchKey::PrivateUse1);
  if (value) twin.as_strided({int64_t(bytes / like.itemsize())}, {1}, 0).fill_(value);
  return twin;
}

// A call on twins of its tensors. It shows the layout of the results, and raises the errors of bad arguments at the
// user's line, as a chip does in a capture. The real tensors cannot serve: they may hold poison, and must not change.
struct Rehearsal {
  // Zeros are valid indices, and ones are valid divisors and weights. The CPU kernel comes before the meta kernel because
  // the two may differ on what they save for the backward pass.
  enum Way { kZeros, kOnes, kMeta };

  Rehearsal(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, c10::DeviceIndex device) {
    InsideKernel hidden;
    std::exception_ptr first_error;
    for (Way way : {kZeros, kOnes, kMeta}) try {
        twins.clear();
        results = arguments.vec();
        for (size_t index = 0; index < results.size(); ++index) {
          map_tensors(results[index], [&](const at::Tensor& tensor) { return twin_of(tensor, way); });
          if (is_generator(op.schema().arguments()[index])) results[index] = new_generator(device);
        }
        way == kMeta ? run_meta_kernel(op, results) : run_on_host(op, &results);
        return;
      } catch (const std::exception&) {
        if (!first_error) first_error = std::current_exception();
      }
    std::rethrow_exception(first_error);
  }

  at::Tensor twin_of(const at::Tensor& tensor, Way way) {
    if (!is_on_device(tensor)) return tensor;
    for (const auto& [real, twin] : twins)
      if (real.is_same(tensor)) return twin;
    return twins.emplace_back(tensor, way == kMeta ? meta_twin(tensor) : filled_twin(tensor, way == kOnes)).second;
  }

  // Undefined unless a result is the twin of an argument.
  at::Tensor argument_behind(const at::Tensor& result) const {
    for (const auto& [real, twin] : twins)
      if (twin.is_same(result)) return real;
    return {};
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> twins;
  torch::jit::Stack results;
};

// Gives each `out=` the size that the kernel gave its twin.
inline void resize_like_twins(const Rehearsal& rehearsal) {
  for (const auto& [real, twin] : rehearsal.twins) {
    if (real.sizes() == twin.sizes()) continue;
    real.resize_(twin.sizes());
    if (twin.is_non_overlapping_and_dense()) real.unsafeGetTensorImpl()->set_sizes_and_strides(twin.sizes(), twin.strides());
  }
}

inline at::Tensor allocate_like(const at::Tensor& result, c10::DeviceIndex device) {
  OnDevice on_device({kNpu, device});
  const auto dtype = result.scalar_type();
  return result.is_non_overlapping_and_dense()
             ? at::detail::empty_strided_generic(result.sizes(), result.strides(), DeviceAllocator::get(), kDeviceKeys, dtype)
             : at::detail::empty_generic(result.sizes(), DeviceAllocator::get(), kDeviceKeys, dtype, {});
}

// `targets` has a place for each tensor of the results. It is undefined where the result is an argument.
inline void replay_operator(const c10::OperatorHandle& op, torch::jit::Stack stack, const Tensors& targets) {
  run_on_host(op, &stack);
  Tensors results;
  for (const c10::IValue& value : stack) for_tensors(value, [&](const at::Tensor& result) { results.push_back(result); });
  for (size_t index = 0; index < targets.size(); ++index) {
    if (!targets[index].defined()) continue;
    TORCH_CHECK(results.size() == targets.size() && results[index].defined() && results[index].sizes() == targets[index].sizes(),
                "the sizes of the results of ", op.schema().name(), " depend on values, so it cannot be part of a graph");
    targets[index].copy_(results[index]);
  }
}

inline void record_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack, c10::DeviceIndex device) {
  const c10::FunctionSchema& schema = op.schema();
  torch::jit::Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  Tensors reads, writes, targets;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    check_device(schema, argument, arguments[index], {kNpu, device});
    if (arguments[index].isGenerator()) host_generator(arguments[index], device);
    if (is_read(schema, argument)) collect_tensors(arguments[index], reads);
    if (is_written(argument)) collect_tensors(arguments[index], writes);
  }
  Rehearsal rehearsal(op, arguments, device);
  WrittenWhole promise;
  resize_like_twins(rehearsal);
  for (c10::IValue& value : rehearsal.results) {
    map_tensors(value, [&](const at::Tensor& result) {
      at::Tensor& target = targets.emplace_back();
      if (!result.defined()) return result;
      if (at::Tensor argument = rehearsal.argument_behind(result); argument.defined()) return argument;
      target = held_alias(writes.emplace_back(allocate_like(result, device)));
      return writes.back();
    });
    stack->push_back(std::move(value));
  }
  for (c10::IValue& value : arguments) map_tensors(value, frozen);
  record_task(schema.name(), device, [=] { replay_operator(op, arguments, targets); }, reads, writes);
}

// Whether an operator touches no values.
inline bool reads_only_layouts(const c10::OperatorHandle& op) {
  const auto& returns = op.schema().returns();
  const bool is_view = !returns.empty() && returns[0].alias_info() && !is_written(returns[0]);
  return is_view || op.hasTag(at::Tag::inplace_view) || op.schema().name() == "aten::_fused_sdp_choice";
}

inline bool returns_number(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::NumberType::get()) || result.type()->kind() == c10::TypeKind::BoolType;
  });
}

// The kernel of every operator that has a CPU kernel.
inline void run_or_record(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (RecordingStreams::any() && !reads_only_layouts(op)) [[unlikely]] {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const c10::DeviceIndex device = device_of(arguments);
    if (makes_host_wait(op, arguments) || returns_number(op.schema())) {
      before_host_access(op.schema().name(), device);
    } else if (is_recording(device)) {
      return record_operator(op, stack, device);
    }
  }
  run_on_host(op, stack);
}

// False if the copy is to be made now.
inline bool record_copy(const at::Tensor& source, const at::Tensor& target, bool non_blocking, c10::DeviceIndex device) {
  if (!RecordingStreams::any() || !target.numel()) return false;
  if (!is_asynchronous_copy(source, target, non_blocking)) {
    before_host_access(c10::str("a blocking copy from ", source.device(), " to ", target.device()), device);
    return false;
  }
  if (!is_recording(device)) return false;
  at::assert_no_internal_overlap(target);
  if (target.is_cpu()) watch_pinned_memory();
  const at::Tensor from = held_alias(source).expand(target.sizes()), to = held_alias(target);
  record_task("aten::copy_", device, [=] { to.copy_(from); }, {source}, {target});
  return true;
}

}  // namespace npu_device

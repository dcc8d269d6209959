// The operators that the device runs itself: those that make, reshape and move storage, and those
// whose CPU kernel cannot stand in.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/contiguous_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/native_dropout_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>

#include "recorded_operators.h"
#include "registry.h"

namespace npu_device {

inline at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                        std::optional<at::Device> device, std::optional<bool> pinned,
                        std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  OnDevice on_device(device.value_or(kNpu));
  return at::detail::empty_generic(size, DeviceAllocator::get(), kDeviceKeys, c10::dtype_or_default(dtype), format);
}

inline at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                                std::optional<at::Layout>, std::optional<at::Device> device,
                                std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  OnDevice on_device(device.value_or(kNpu));
  return at::detail::empty_strided_generic(size, stride, DeviceAllocator::get(), kDeviceKeys,
                                           c10::dtype_or_default(dtype));
}

// The CPU kernels of `resize_` and `set_` grow a storage through its own allocator, so they serve here.
inline void run_growing(c10::Device device, const c10::Storage storage, c10::function_ref<void()> kernel) {
  const OnDevice on_device(device);
  wait_for_queued_work();
  const void* const before = storage.data();
  const c10::Storage held = before && is_recording(current_device) ? hold(storage) : c10::Storage();
  kernel();
  if (!before || storage.data() == before) return;
  Pool::get().note_write(storage.data());  // What the storage held has been copied over the poison of its new block.
  if (held) record_block_copy(storage, held);
}

inline const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef size, std::optional<at::MemoryFormat> format) {
  run_growing(self.device(), self.storage(), [&] { at::native::resize_(self, size, format); });
  return self;
}

inline at::Tensor& set_storage(at::Tensor& self, at::Storage source, int64_t offset, c10::IntArrayRef size,
                               c10::IntArrayRef stride) {
  run_growing(self.device(), source, [&] { at::native::set_storage_cpu_(self, source, offset, size, stride); });
  return self;
}

inline at::Tensor& set_empty(at::Tensor& self) {
  return set_storage(self, empty({0}, self.scalar_type(), {}, self.device(), {}, {}).storage(), 0, {0}, {1});
}

inline at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  const auto device = (target.is_privateuseone() ? target : source).device().index();
  if (record_copy(source, target, non_blocking, device)) return target;
  HostView view(device);
  OnHost on_host(device);
  const at::Tensor written = view.to_host(target, true);
  written.copy_(apart_from(written, view.to_host(source)));
  note_transfer(source, target, non_blocking);
  if (target.is_privateuseone() && target.is_non_overlapping_and_dense() && target.nbytes() == target.storage().nbytes()) {
    note_copy(target.storage().data(), source.has_storage() ? source.storage().data() : nullptr);
  }
  return target;
}

// torch's own shares the memory until the first use, and then copies it to the current device, out of shared memory.
inline at::Tensor lazy_clone(const at::Tensor& self) {
  WrittenWhole promise;
  const size_t bytes = self.storage().nbytes();
  const at::Tensor memory = empty({int64_t(bytes)}, at::kByte, {}, self.device(), {}, {});
  if (is_recording(self.get_device())) {
    record_block_copy(memory.storage(), self.storage());
  } else if (bytes) {
    DeviceAllocator::get()->copy_data(memory.mutable_data_ptr(), self.storage().data(), bytes);
  }
  auto clone = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(memory.storage()), self.key_set(), self.dtype());
  clone.unsafeGetTensorImpl()->set_sizes_and_strides(self.sizes(), self.strides(), self.storage_offset());
  return clone;
}

// Runs the composite kernel of an operator that allocates its result and then writes all of it.
inline void run_written_whole(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  WrittenWhole promise;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

// `_to_copy`, with the two rules of torch_npu's (ToKernelNpu.cpp).
inline void to_copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  enum { kSelf, kDtype, kLayout, kDevice, kPinMemory, kNonBlocking, kFormat, kCount };
  const auto arguments = stack->end() - kCount;
  const auto format = arguments[kFormat].toOptional<at::MemoryFormat>().value_or(at::MemoryFormat::Preserve);
  TORCH_CHECK(format == at::MemoryFormat::Preserve || format == at::MemoryFormat::Contiguous,
              "torch_npu's `to` takes only contiguous_format or preserve_format, not ", format,
              ". Leave memory_format out.");
  if (arguments[kDtype].toOptional<at::ScalarType>() == at::kDouble && arguments[kLayout].isNone() &&
      arguments[kDevice].isNone() && arguments[kSelf].toTensor().scalar_type() != at::kDouble) {
    TORCH_WARN_ONCE("A cast of an npu tensor to float64 gives float32, as in torch_npu. For float64, use `x.cpu().double()`.");
    arguments[kDtype] = at::kFloat;
  }
  run_written_whole(op, stack);
}

// torch_npu's refuses to reorder into another format (TensorProperties.cpp). Tracing may, since it runs no operator.
inline at::Tensor contiguous(const at::Tensor& self, at::MemoryFormat format) {
  const bool is_traced = self.key_set().has_any(c10::python_ks | c10::DispatchKeySet(c10::DispatchKey::Functionalize));
  TORCH_CHECK(format == at::MemoryFormat::Contiguous || is_traced || self.is_contiguous(format),
              "torch_npu's `contiguous` takes only contiguous_format, not ", format, ". Leave memory_format out.");
  return at::native::contiguous(self, format);
}

// Lets `parameter.data = parameter.npu()` keep the parameter, as it does on CUDA. Without this,
// `module.npu()` would untie shared weights and leave optimizers with stale parameters.
inline bool can_swap_data(const at::Tensor& self, const at::Tensor& from) {
  auto plain = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) && (tensor.is_cpu() || tensor.is_privateuseone());
  };
  return (plain(self) && plain(from)) || self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

// Fake tensors predict contiguous results for a convolution outside torch's own backends, and
// compiled graphs rely on that.
inline void run_contiguous(const char* name, torch::jit::Stack* stack) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  run_or_record(op, stack);
  for (size_t index = stack->size() - op.schema().returns().size(); index < stack->size(); ++index)
    if (c10::IValue& result = (*stack)[index]; result.toTensor().defined()) result = result.toTensor().contiguous();
}

inline void convolution(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  run_contiguous("aten::convolution", stack);
}

inline void convolution_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // `convolution_backward` takes the sizes of the bias after the gradient, the input and the weight.
  const auto gradient = stack->end() - op.schema().arguments().size();
  stack->insert(gradient + 3, std::vector<int64_t>{gradient->toTensor().size(1)});
  run_contiguous("aten::convolution_backward", stack);
}

inline void register_operators() {
  using torch::CppFunction;
  auto* aten = library("aten", c10::DispatchKey::PrivateUse1);
  aten->impl("empty.memory_format", &empty);
  aten->impl("empty_strided", &empty_strided);
  aten->impl("as_strided", &at::native::as_strided_tensorimpl);
  aten->impl("view", &at::native::view);
  aten->impl("_reshape_alias", &at::native::_reshape_alias);
  aten->impl("resize_", &resize);
  aten->impl("set_", &set_empty);
  aten->impl("set_.source_Storage", &at::native::set_);
  aten->impl("set_.source_Storage_storage_offset", &set_storage);
  aten->impl("set_.source_Tensor", &at::native::set_tensor_);
  aten->impl("is_set_to", &at::native::is_set_to);
  aten->impl("_copy_from", &copy_from);
  aten->impl("_lazy_clone", &lazy_clone);
  aten->impl("_has_compatible_shallow_copy_type", &can_swap_data);
  aten->impl("record_stream", +[](at::Tensor&, at::Stream) {});
  // It takes no generator, so on CPU twins it would draw from the CPU's. Its code suits any device.
  aten->impl("native_dropout", &at::native::native_dropout_cpu);
  // Only nn.TransformerEncoder asks, and on a yes it would go on with nested tensors.
  aten->impl("_nested_tensor_from_mask_left_aligned", +[](const at::Tensor&, const at::Tensor&) { return false; });
  aten->impl("convolution_overrideable", CppFunction::makeFromBoxedFunction<&convolution>());
  aten->impl("convolution_backward_overrideable", CppFunction::makeFromBoxedFunction<&convolution_backward>());
  aten->impl("_to_copy", CppFunction::makeFromBoxedFunction<&to_copy>());
  library("aten", c10::DispatchKey::AutogradPrivateUse1)->impl("contiguous", &contiguous);
  for (const char* name : {"clone", "zeros", "zeros_like", "ones", "ones_like", "full", "full_like"})
    aten->impl(name, CppFunction::makeFromBoxedFunction<&run_written_whole>());

  // A composite kernel would win over the backend fallback, and it rounds and allocates in other ways.
  for (const c10::OperatorName& name : aten_operators_with(c10::DispatchKey::CPU))
    if (!has_kernel(name, c10::DispatchKey::PrivateUse1))
      aten->impl(c10::toString(name).c_str(), CppFunction::makeFromBoxedFunction<&run_or_record>());
  library("_", c10::DispatchKey::PrivateUse1)->fallback(CppFunction::makeFromBoxedFunction<&run_or_record>());

  // Without a choice of its own, attention would always hold the whole score matrix.
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&at::native::_fused_sdp_choice_cpp);

  // These keys resolve a lazy conjugate or negation by copying, which would come straight back here.
  for (auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative})
    library("aten", key)->impl("_copy_from", CppFunction::makeFallthrough());
}

}  // namespace npu_device

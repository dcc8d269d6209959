// Tells the observer of streams (observing.py) what a chip would do on them. Until a script makes a stream or starts a
// non-blocking copy to the host, all its work is in order, and the observer is not even loaded.
#pragma once

#include <ATen/record_function.h>

#include <mutex>

#include "allocators.h"

namespace npu_device {

inline std::atomic<bool> is_observed = false;
inline int64_t waits_when_observing_began = 0;

inline bool is_watched() { return is_observed && !is_inside_kernel; }

inline void offer_observing() {
  if (!is_observed) call_python("npu_device::start_observing");
}

inline void set_observed(bool wanted) {
  if (wanted) waits_when_observing_began = host_waits++;
  is_observed = wanted;
}

// `what` names a method of the observer.
inline void note_order(const char* what, std::vector<int64_t> numbers) {
  if (is_watched()) call_python("npu_device::order", {what, std::move(numbers)});
}

inline void note_host_wait(const char* what, std::vector<int64_t> numbers) {
  if (!is_inside_kernel) ++host_waits;
  note_order(what, std::move(numbers));
}

inline void note_wait_for_current_stream(c10::DeviceIndex device) {
  if (!is_inside_kernel) ++host_waits;
  if (is_watched()) note_order("synchronize_stream", {device, current_stream[device]});
}

// Work on a device's current stream, or with the device -1 on the host.
inline void note_access(const std::string& name, c10::DeviceIndex device, const Tensors& reads, const Tensors& writes) {
  const int64_t stream = device < 0 ? 0 : current_stream[device];
  call_python("npu_device::access", {name, int64_t(device), stream, reads, writes});
}

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Whether an operator computes with an argument's values. Views do not, and neither do operators that only store.
inline bool is_read(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  if (!argument.alias_info()) return true;
  return argument.alias_info()->isWrite() && !argument.is_out() &&
         !is_among(schema.name(), {"aten::_index_put_impl_", "aten::bernoulli_", "aten::copy_", "aten::exponential_",
                                   "aten::fill_", "aten::index_copy_", "aten::index_fill_", "aten::masked_fill_",
                                   "aten::normal_", "aten::put_", "aten::random_", "aten::resize_", "aten::scatter_",
                                   "aten::uniform_", "aten::zero_"});
}

// Batch norm writes its running statistics while it trains, though its schema does not say so.
inline bool is_updated_statistic(const c10::FunctionSchema& schema, size_t index, c10::ArrayRef<c10::IValue> arguments) {
  if (!is_among(schema.arguments()[index].name(), {"running_mean", "running_var"})) return false;
  if (schema.name() == "aten::native_batch_norm") return arguments[*schema.argumentIndexWithName("training")].toBool();
  return schema.name() == "aten::batch_norm_update_stats";
}

// Sees every operator of the process, and reports those that read pinned memory on the host.
inline std::unique_ptr<at::ObserverContext> on_any_operator(const at::RecordFunction& call) {
  if (!is_watched() || HostRouter::arena >= 0) return nullptr;
  const auto inputs = call.inputs();
  std::vector<std::pair<size_t, at::Tensor>> pinned;
  bool has_device_tensor = false;
  for (size_t index = 0; index < inputs.size(); ++index) {
    auto look_at = [&](const c10::IValue& value) {
      if (!value.isTensor() || !value.toTensor().defined()) return;
      const at::Tensor& tensor = value.toTensor();
      has_device_tensor |= tensor.is_privateuseone();
      if (tensor.is_cpu() && tensor.has_storage() && !tensor.key_set().has_any(c10::python_ks) &&
          tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() == &free_block)
        pinned.emplace_back(index, tensor);
    };
    look_at(inputs[index]);
    if (inputs[index].isList())
      for (const c10::IValue& item : inputs[index].toListRef()) look_at(item);
  }
  // With a device tensor, the pinned one is copied on a stream.
  if (pinned.empty() || has_device_tensor) return nullptr;
  const auto name = call.operator_name();
  const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!op || is_among(name->name, {"aten::is_set_to", "aten::set_"})) return nullptr;
  // `tolist` and `numpy` are no operators, but both begin with this one. Composite operators end in CPU kernels.
  const bool leaves_torch = name->name == "aten::resolve_conj";
  if (!leaves_torch && name->name != "aten::copy_" && !op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) return nullptr;
  Tensors reads;
  for (const auto& [index, tensor] : pinned)
    if (leaves_torch || is_read(op->schema(), op->schema().arguments()[index])) reads.push_back(tensor);
  if (!reads.empty()) note_access(name->name, -1, reads, {});
  return nullptr;
}

// As in torch_npu (CopyKernelOpApi.cpp), a copy to or from the host waits for the stream, unless it is non-blocking and
// goes straight to or from pinned memory. A copy between two devices waits too.
inline bool is_asynchronous_copy(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  if (!source.is_cpu() && !target.is_cpu()) return source.device() == target.device();
  const at::Tensor& on_host = source.is_cpu() ? source : target;
  return non_blocking && on_host.has_storage() && on_host.is_contiguous() && source.dtype() == target.dtype() &&
         Pool::get().is_in_arena(kPinned, on_host.storage().data());
}

inline void watch_pinned_memory() {
  offer_observing();
  static std::once_flag once;
  if (is_observed)
    std::call_once(once, [] {
      at::addGlobalCallback(at::RecordFunctionCallback(&on_any_operator).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
    });
}

inline void note_transfer(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  const c10::DeviceIndex device = (target.is_privateuseone() ? target : source).device().index();
  const bool on_host = source.is_cpu() || target.is_cpu(), is_deferred = is_asynchronous_copy(source, target, non_blocking);
  if (is_deferred && target.is_cpu()) watch_pinned_memory();
  if (!on_host && source.device() != target.device()) {  // It is ordered with the current streams of both devices.
    if (is_watched()) note_access("aten::copy_", source.device().index(), {source}, {});
    note_wait_for_current_stream(source.device().index());
    if (is_watched()) note_access("aten::copy_", device, {}, {target});
    return;
  }
  if (is_watched()) note_access("aten::copy_", device, {source}, {target});
  if (!is_deferred) note_wait_for_current_stream(device);
}

}  // namespace npu_device

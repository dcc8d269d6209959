// Registers the simulated device with torch. This is the only translation unit, because each one
// would parse torch's headers again.
#include "fewer_headers.h"  // It must come before any of torch's.

#include "autocast.h"
#include "autograd.h"
#include "cpu_factories.h"
#include "guard.h"
#include "hooks.h"
#include "operators.h"
#include "sharing.h"
#include "shortcuts.h"
#include "substitutes.h"

#define NPU_EXPORT extern "C" __attribute__((visibility("default")))

using namespace npu_device;

// The most devices that autograd can still serve, or -1 for any number.
NPU_EXPORT int npu_device_limit() {
  return AutogradEngine::queue_count() ? int(AutogradEngine::queue_count()) : -1;
}

NPU_EXPORT void npu_device_settle() { settle_autograd_threads(); }

NPU_EXPORT QueueLink* npu_device_queue_link() {
  queue.note_write = [](const void* block) { Pool::get().note_write(block); };
  return &queue;
}

NPU_EXPORT int64_t npu_device_writes_since_poison(const void* block) { return Pool::get().writes(block); }

NPU_EXPORT void npu_device_set_memory_limits(int device, size_t total, size_t allowed, size_t padding) {
  Pool::get().with_ledger(device, [&](Ledger& ledger) { ledger.limits = {total, allowed, padding}; });
}

NPU_EXPORT void npu_device_reset_pinned_stats(int peaks) { reset_stats(kPinned, peaks ? &Stat::reset_peak : &Stat::reset_accumulated); }

NPU_EXPORT int64_t npu_device_exchange_pool(int64_t pool) { return std::exchange(chosen_pool, pool); }

NPU_EXPORT int npu_device_is_inside_kernel() { return is_inside_kernel; }

NPU_EXPORT int npu_device_exchange_inside_kernel(int is_inside) { return std::exchange(is_inside_kernel, is_inside); }

NPU_EXPORT void npu_device_set_recording(int device, int64_t stream, int64_t pool) { RecordingStreams::set(device, stream, pool); }

NPU_EXPORT void npu_device_set_observed(bool wanted) { set_observed(wanted); }

NPU_EXPORT bool npu_device_was_in_flight(const void* block) {
  return Pool::get().waits_before_write(block) == waits_when_observing_began;
}

NPU_EXPORT PyObject* npu_device_shortcut(int index, PyObject* tensor_type, size_t offset) {
  tensor_class = tensor_type, tensor_offset = offset;
  return PyCFunction_NewEx(&shortcuts[index], nullptr, nullptr);
}

NPU_EXPORT int npu_device_poison_cpu_factory(int index, PyMethodDef* definition, const char* name) {
  return poison_cpu_factory(index, definition, name);
}

// Returns null, or the reason why it failed.
NPU_EXPORT const char* npu_device_start(int count) try {
  TORCH_CHECK(0 < count && count <= kMaxDevices, "there can be 1 to ", kMaxDevices, " devices");
  device_count = count;
  c10::SetAllocator(kNpu, DeviceAllocator::get());
  at::setHostAllocator(kNpu, PinnedAllocator::get());
  HostRouter::install();
  c10::impl::DeviceGuardImplRegistrar(kNpu, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  register_operators();
  register_autocast();
  (new torch::Library(torch::Library::DEF, "npu_device", std::nullopt, __FILE__, __LINE__))
      ->def("default_generator", +[](int64_t device) { return at::Generator(default_generator(device)); })
      .def("host_twin", +[](const at::Tensor& tensor) { return HostView(tensor.device().index()).to_host(tensor, true); })
      .def("list_blocks", +[] { return Pool::get().list_blocks(); })
      .def("list_pinned_stats", &list_pinned_stats)
      .def("count_storage", +[](const at::Tensor& tensor) { Pool::get().adopt(tensor.get_device(), tensor.storage().mutable_data()); })
      .def("held_alias", &held_alias)
      .def("run_task(Capsule task) -> ()", torch::CppFunction::makeFromBoxedFunction<&run_task>())
      .def("add_substitute(str name, str overload, str argument, ScalarType[] dtypes) -> ()",
           torch::CppFunction::makeFromBoxedFunction<&add_substitute>())
      .def("share", &share)
      .def("is_shared", &is_shared);
  if (AutogradEngine::has_started() && AutogradEngine::queue_count() == 0) AutogradEngine::start_again();
  return nullptr;
} catch (const std::exception& error) {
  static std::string reason;
  return (reason = error.what()).c_str();
}

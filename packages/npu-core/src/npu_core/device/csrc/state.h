// How many devices there are, and which device and stream each thread uses.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <atomic>

namespace npu_device {

constexpr auto kNpu = c10::DeviceType::PrivateUse1;
constexpr int kMaxDevices = 16;

inline c10::DeviceIndex device_count = 0;
inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local c10::StreamId current_stream[kMaxDevices] = {};

// The device that `index` names. -1 names the current one.
inline c10::DeviceIndex resolve(c10::DeviceIndex index) {
  TORCH_CHECK(index < device_count, "invalid device npu:", int(index), ": there are ", int(device_count),
              " simulated devices (NPU_DEVICE_COUNT sets the number)");
  return index < 0 ? current_device : index;
}

// The simulator sets this while its task queue holds kernels, or a fault that nobody has seen.
inline std::atomic<int> has_queued_work = 0;

// Everything that must see finished work calls this first: synchronisation, events and eager
// operators. All devices and streams share one queue.
inline void wait_for_queued_work() {
  if (!has_queued_work) return;
  static const auto wait = c10::Dispatcher::singleton().findSchemaOrThrow("npu_device::wait", "");
  torch::jit::Stack nothing;
  wait.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &nothing);
}

}  // namespace npu_device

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

// Set while the thread runs the formula of one of torch_npu's operators, or a recorded task. A chip runs that as one
// kernel, so its temporaries take none of the device's memory, and its operators are no work of their own on a stream.
inline thread_local bool is_inside_kernel = false;

struct InsideKernel {
  InsideKernel() : outer(std::exchange(is_inside_kernel, true)) {}
  ~InsideKernel() { is_inside_kernel = outer; }
  const bool outer;
};

// The device that `index` names. -1 names the current one.
inline c10::DeviceIndex resolve(c10::DeviceIndex index) {
  TORCH_CHECK(index < device_count, "invalid device npu:", int(index), ": there are ", int(device_count),
              " simulated devices (NPU_DEVICE_COUNT sets the number)");
  return index < 0 ? current_device : index;
}

// Makes a device the current one for a scope.
struct OnDevice {
  explicit OnDevice(c10::Device device) : outer(std::exchange(current_device, resolve(device.index()))) {}
  ~OnDevice() { current_device = outer; }
  const c10::DeviceIndex outer;
};

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

// What the device shares with the simulator's task queue, whose queue.cpp declares it too. All devices and streams
// have one queue.
struct QueueLink {
  // The queue keeps these. A failure counts until the thread that made the launch has been told of it.
  std::atomic<int> has_work, has_failure;
  // Whether the calling thread must be told before it goes on to use these bytes, or to synchronize.
  bool (*must_raise)(const char* begin, const char* end, bool is_synchronizing);
  // These bytes belong to a new tensor, and no longer to a launch that failed.
  void (*forget)(const char* begin, const char* end);
  // The device gives this one, which the queue calls for each storage that a launch may write.
  void (*note_write)(const void* block);
};

inline QueueLink queue;

// How often the host has waited for a stream. Each block of memory keeps the count of its last write, so that an observer
// that starts late still knows which writes nothing has waited for.
inline std::atomic<int64_t> host_waits = 0;

inline torch::jit::Stack call_python(const char* name, torch::jit::Stack arguments = {}) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
  return arguments;
}

// Raises the error of a failed launch that should have written some of these bytes.
inline void check_finished(const void* data, size_t bytes, bool is_synchronizing = false) {
  const auto* begin = static_cast<const char*>(data);
  if (queue.has_failure && queue.must_raise(begin, begin + bytes, is_synchronizing)) call_python("npu_device::raise_failure");
}

inline void forget_failures(const void* data, size_t bytes) {
  if (queue.has_failure) queue.forget(static_cast<const char*>(data), static_cast<const char*>(data) + bytes);
}

// Everything that must see finished work calls this first: synchronisation, events and eager operators.
inline void wait_for_queued_work(bool is_synchronizing = false) {
  if (queue.has_work) call_python("npu_device::wait");
  check_finished(nullptr, 0, is_synchronizing);
}

}  // namespace npu_device

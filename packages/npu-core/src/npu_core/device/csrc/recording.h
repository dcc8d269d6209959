// Streams whose work is recorded and not run: those of a graph capture, and those that wait for an event. The package
// `recording` keeps their tasks and their rules. While it has nothing, each hook here costs one load.
#pragma once

#include <functional>
#include <map>

#include "pool.h"

namespace npu_device {

using Tensors = std::vector<at::Tensor>;

class RecordingStreams {
 public:
  static constexpr int64_t kNotRecording = -1;

  static bool any() { return any_ && !is_inside_kernel; }

  // The graph pool that the current stream of a device allocates from. It is 0 if the stream records for no capture.
  static int64_t pool(c10::DeviceIndex device) {
    if (!any()) return kNotRecording;
    std::lock_guard lock(mutex_);
    const auto found = pools_.find({device, current_stream[device]});
    return found == pools_.end() ? kNotRecording : found->second;
  }

  static void set(c10::DeviceIndex device, c10::StreamId stream, int64_t pool) {
    std::lock_guard lock(mutex_);
    pools_[{device, stream}] = pool;
    if (pool == kNotRecording) pools_.erase({device, stream});
    any_ = !pools_.empty();
  }

 private:
  static inline std::atomic<bool> any_ = false;
  static inline std::mutex mutex_;
  static inline std::map<std::pair<c10::DeviceIndex, c10::StreamId>, int64_t> pools_;
};

inline bool is_recording(c10::DeviceIndex device) { return RecordingStreams::pool(device) != RecordingStreams::kNotRecording; }
inline bool is_capturing() { return RecordingStreams::pool(current_device) > 0; }

struct Task final : torch::CustomClassHolder {
  explicit Task(std::function<void()> run) : run(std::move(run)) {}
  const std::function<void()> run;
};

// Gives a task to the current stream of a device. The tensors are only for the observer of streams.
inline void record_task(const std::string& name, c10::DeviceIndex device, std::function<void()> run,
                        const Tensors& reads = {}, const Tensors& writes = {}) {
  const auto task = c10::IValue::make_capsule(c10::make_intrusive<Task>(std::move(run)));
  call_python("npu_device::record_task", {name, int64_t(device), task, reads, writes});
}

inline void run_task(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  c10::static_intrusive_pointer_cast<Task>(torch::jit::pop(*stack).toCapsule())->run();
}

// `what` names a function of recording/rules.py, which throws where a chip refuses. A query gets its answer.
inline bool apply_recording_rule(const char* what, std::vector<int64_t> numbers) {
  return !RecordingStreams::any() || call_python("npu_device::apply_rule", {what, std::move(numbers)}).back().toBool();
}

// The host is about to wait for the current stream, in order to read or write device memory.
inline void before_host_access(const std::string& name, c10::DeviceIndex device) {
  if (RecordingStreams::any()) call_python("npu_device::before_host_access", {name, int64_t(device)});
}

// A storage that keeps a block from eager use, whatever happens to the storage that owns it. Empty for foreign memory.
inline c10::Storage hold(void* data, size_t bytes, c10::Device device) {
  if (!Pool::get().hold(data)) return {};
  c10::DataPtr held(data, data, [](void* block) { Pool::get().release(block); }, device);
  return c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(held), nullptr, false);
}

inline c10::Storage hold(const c10::Storage& storage) {
  const c10::Storage held = hold(storage.mutable_data(), storage.nbytes(), storage.device());
  return held ? held : storage;
}

}  // namespace npu_device

// All that launches need of torch_npu and of CANN: the stream, the allocator, the task queue and device exceptions.
#include <ATen/ops/empty.h>
#include <acl/acl_rt.h>
#include <stdio.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "npu_launch.h"

#define NPU_EXPORT extern "C" __attribute__((visibility("default")))

// A device exception in a launch of ours.
struct NpuException {
  int64_t ticket, device, code;
};

namespace {

// CANN reports an exception by the ids of its stream and its task, so the latest launches are kept by those.
class Launches {
 public:
  void note(const NpuKernel* kernel, aclrtStream stream, int64_t ticket) {
    Task task{kernel, ticket};
    if (aclrtStreamGetId(stream, &task.stream) != ACL_SUCCESS || aclrtGetThreadLastTaskId(&task.id) != ACL_SUCCESS) return;
    const std::lock_guard<std::mutex> held(lock_);
    tasks_[count_++ % tasks_.size()] = task;
  }

  void blame(const aclrtExceptionInfo* info) {
    const uint32_t stream = aclrtGetStreamIdFromExceptionInfo(info), id = aclrtGetTaskIdFromExceptionInfo(info);
    const std::lock_guard<std::mutex> held(lock_);
    for (size_t back = 1; back <= count_ && back <= tasks_.size(); ++back) {
      const Task& task = tasks_[(count_ - back) % tasks_.size()];
      if (uint32_t(task.stream) != stream || task.id != id) continue;
      fprintf(stderr, "%s kernel launch failed\n", task.kernel->name);
      if (!first_) first_ = {task.ticket, aclrtGetDeviceIdFromExceptionInfo(info), aclrtGetErrorCodeFromExceptionInfo(info)};
      return;
    }
  }

  std::optional<NpuException> take_exception() {
    const std::lock_guard<std::mutex> held(lock_);
    return std::exchange(first_, std::nullopt);
  }

 private:
  struct Task {
    const NpuKernel* kernel = nullptr;
    int64_t ticket = 0;
    int32_t stream = 0;
    uint32_t id = 0;
  };

  std::mutex lock_;
  std::array<Task, 4096> tasks_;
  size_t count_ = 0;
  std::optional<NpuException> first_;
};

// Never destroyed: the queue's thread may still launch while the process exits.
Launches& launches = *new Launches;

// Runs `work`, and returns null or the text of its exception.
template <class Work>
const char* attempt(Work work) {
  static thread_local std::string reason;
  try {
    work();
    return nullptr;
  } catch (const c10::Error& error) {
    return (reason = error.what_without_backtrace()).c_str();
  } catch (const std::exception& error) {
    return (reason = error.what()).c_str();
  }
}

const char* current_stream(int device, void** stream) {
  // `false` leaves the task queue as it is. The launch goes through that queue too, so it overtakes nothing.
  return attempt([&] { *stream = c10_npu::getCurrentNPUStream(c10::DeviceIndex(device)).stream(false); });
}

const char* sync_address(void** address) {
  return aclrtGetHardwareSyncAddr(address) == ACL_SUCCESS ? nullptr : "CANN gives no address for events between cores";
}

const char* allocate(int device, int64_t bytes, void** memory, void** owner) {
  return attempt([&] {
    const c10::Device where(c10::DeviceType::PrivateUse1, c10::DeviceIndex(device));
    auto* tensor = new at::Tensor(at::empty({bytes}, at::TensorOptions(where).dtype(at::kByte)));
    *memory = tensor->data_ptr();
    *owner = tensor;
  });
}

void release(void* owner) { delete static_cast<at::Tensor*>(owner); }

const char* enqueue(const NpuKernel* kernel, const NpuLaunch* launch, int64_t ticket) {
  const std::vector<void*> pointers(launch->pointers, launch->pointers + kernel->signature->pointers);
  const std::vector<NpuWord> tiling(launch->tiling, launch->tiling + kernel->signature->words);
  // It runs later on the queue's thread, so it holds copies.
  auto task = [kernel, ticket, pointers, tiling, copied = *launch]() -> int {
    NpuLaunch now = copied;
    now.pointers = pointers.data();
    now.tiling = tiling.data();
    // `<<<>>>` returns nothing, and leaves its error with the thread.
    aclrtGetLastError(ACL_RT_THREAD_LEVEL);
    int status = kernel->launch(&now);
    if (status == 0) status = aclrtGetLastError(ACL_RT_THREAD_LEVEL);
    if (status == 0) launches.note(kernel, now.stream, ticket);
    else fprintf(stderr, "%s kernel launch failed\n", kernel->name);
    return status;
  };
  return attempt([&] { at_npu::native::OpCommand::RunOpApiV2(kernel->name, task); });
}

}  // namespace

NPU_EXPORT const NpuRuntime* npu_runtime() {
  static const NpuRuntime runtime{current_stream, sync_address, allocate, release, enqueue};
  return &runtime;
}

// Returns CANN's status.
NPU_EXPORT int npu_watch_exceptions() {
  return aclrtSetExceptionInfoCallback([](aclrtExceptionInfo* info) { launches.blame(info); });
}

NPU_EXPORT bool npu_take_exception(NpuException* exception) {
  const auto taken = launches.take_exception();
  if (taken) *exception = *taken;
  return taken.has_value();
}

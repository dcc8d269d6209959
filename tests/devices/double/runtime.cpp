// A test double of CANN's runtime and of torch_npu's library. It has one task queue, and runs no kernel.
// DOUBLE_FAILS names what goes wrong: `stream`, `launch` or `core`.
#include <acl/acl_rt.h>

#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

struct rtExceptionInfo {
  uint32_t task, stream, device, code;
};

namespace {

constexpr uintptr_t kFirstStream = 0x5000;
constexpr int kLaunchRefused = 107000, kCoreFaulted = 507035;

std::vector<std::function<int()>> queue;
std::vector<rtExceptionInfo> faults;
std::string launches;
aclrtExceptionInfoCallback on_exception;
aclError last_error;
uint32_t last_task;

bool is_set(const char* variable, const std::string& value) { return getenv(variable) && value == getenv(variable); }

int32_t id_of(aclrtStream stream) { return int32_t(uintptr_t(stream) - kFirstStream); }

}  // namespace

extern "C" {

aclError aclrtGetDeviceCount(uint32_t* count) { return *count = getenv("DOUBLE_CHIP") ? 2 : 0, ACL_SUCCESS; }
const char* aclrtGetSocName() { return getenv("DOUBLE_CHIP"); }
aclError aclrtGetHardwareSyncAddr(void** address) { return *address = reinterpret_cast<void*>(0xff75), ACL_SUCCESS; }
aclError aclrtGetLastError(aclrtLastErrLevel) { return std::exchange(last_error, ACL_SUCCESS); }
aclError aclrtGetThreadLastTaskId(uint32_t* task) { return *task = last_task, ACL_SUCCESS; }
aclError aclrtStreamGetId(aclrtStream stream, int32_t* id) { return *id = id_of(stream), ACL_SUCCESS; }
aclError aclrtSetExceptionInfoCallback(aclrtExceptionInfoCallback callback) { return on_exception = callback, ACL_SUCCESS; }
uint32_t aclrtGetTaskIdFromExceptionInfo(const aclrtExceptionInfo* info) { return info->task; }
uint32_t aclrtGetStreamIdFromExceptionInfo(const aclrtExceptionInfo* info) { return info->stream; }
uint32_t aclrtGetDeviceIdFromExceptionInfo(const aclrtExceptionInfo* info) { return info->device; }
uint32_t aclrtGetErrorCodeFromExceptionInfo(const aclrtExceptionInfo* info) { return info->code; }

// What `<<<>>>` becomes.
void double_launch(aclrtStream stream, const char* description) {
  if (is_set("DOUBLE_FAILS", "launch")) {
    last_error = kLaunchRefused;
    return;
  }
  launches += description;
  ++last_task;
  const uint32_t id = id_of(stream);
  if (is_set("DOUBLE_FAILS", "core")) faults.push_back({last_task, id, id, kCoreFaulted});
}

// A line for each launch since the last call.
const char* double_launches() {
  static std::string taken;
  return (taken = std::exchange(launches, {})).c_str();
}

// Returns the first error.
int double_synchronize() {
  int status = 0;
  for (const auto& task : std::exchange(queue, {})) status = status ? status : task();
  for (auto& fault : std::exchange(faults, {})) on_exception(&fault), status = fault.code;
  return status;
}

}  // extern "C"

// torch_npu's real headers would make this need all of torch, so these are declared anew with the same layout.
namespace c10_npu {

struct NPUStream {
  int8_t device_type, device_index;
  int64_t id;

  ~NPUStream() {}
  aclrtStream stream(bool drains) const;
};

// Each device has one stream.
NPUStream getCurrentNPUStream(int8_t device) {
  if (is_set("DOUBLE_FAILS", "stream")) throw std::runtime_error("the device has no context");
  return {0, device, 0};
}

aclrtStream NPUStream::stream(bool drains) const {
  if (drains) throw std::runtime_error("a launch must not wait for the task queue");
  return reinterpret_cast<aclrtStream>(kFirstStream + device_index);
}

}  // namespace c10_npu

namespace at_npu::native {

struct OpCommand {
  static void RunOpApiV2(const std::string& name, const std::function<int()>& task, bool synchronizes);
};

void OpCommand::RunOpApiV2(const std::string& name, const std::function<int()>& task, bool) {
  if (!is_set("ASCEND_LAUNCH_BLOCKING", "1")) return queue.push_back(task);
  if (const int status = task()) throw std::runtime_error(name + " failed, error code is " + std::to_string(status));
}

}  // namespace at_npu::native

// torch's autograd engine makes a queue and a thread for each device once, at the process's first
// backward pass. A device that comes up after that has none, and its backward passes would abort.
#pragma once

#include <torch/csrc/autograd/engine.h>

namespace npu_device {

struct AutogradEngine : torch::autograd::Engine {
  static bool has_started() { return (get_default_engine().*&AutogradEngine::thread_pool_shared_) != nullptr; }

  static size_t queue_count() { return (get_default_engine().*&AutogradEngine::device_ready_queues_).size(); }

  // Safe only while there are no queues: running threads read the list without a lock.
  static void start_again() { (get_default_engine().*&AutogradEngine::start_device_threads)(); }
};

}  // namespace npu_device

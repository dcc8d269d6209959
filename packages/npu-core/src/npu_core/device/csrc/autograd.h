// Starts and settles the threads in which torch's autograd engine runs the device's backward passes.
#pragma once

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/engine.h>

#include <chrono>
#include <future>
#include <thread>

#include "state.h"
#include "torch_compat.h"

namespace npu_device {

// The engine makes a queue and a thread for each device once, at the process's first backward pass.
// A device that comes up after that has none, and its backward passes would abort.
struct AutogradEngine : torch::autograd::Engine {
  static bool has_started() { return (get_default_engine().*&AutogradEngine::thread_pool_shared_) != nullptr; }

  static size_t queue_count() { return (get_default_engine().*&AutogradEngine::device_ready_queues_).size(); }

  // Safe only while there are no queues: running threads read the list without a lock.
  static void start_again() { (get_default_engine().*&AutogradEngine::start_device_threads)(); }
};

struct EmptyBackward final : torch::autograd::Node {
  torch::autograd::variable_list apply(torch::autograd::variable_list&&) override { return {}; }
};

inline void pass_through_autograd_threads() try {
  for (c10::DeviceIndex device = 0; device < device_count; ++device) {
    const at::Tensor gradient = at::empty({0}, at::device({kNpu, device}));
    const auto node = make_autograd_node<EmptyBackward>();
    const torch::autograd::Edge root(node, node->add_input_metadata(gradient));
    AutogradEngine::get_default_engine().execute({root}, {gradient}, false, false, true);
  }
} catch (const c10::Error&) {  // A fork has no such threads, and the engine says so.
}

// A device's thread may free a backward pass after `backward()` has returned, and that takes the GIL.
// If Python is ending by then, the process aborts. So each thread is given one more pass, from a new
// thread, which has no Python objects to hand on. Call it without the GIL.
inline void settle_autograd_threads() {
  constexpr std::chrono::seconds kPatience{5};  // A daemon thread may be in a backward pass that never ends.
  if (AutogradEngine::queue_count() == 0) return;
  std::packaged_task task(pass_through_autograd_threads);
  const auto done = task.get_future();
  std::thread thread(std::move(task));
  done.wait_for(kPatience) == std::future_status::ready ? thread.join() : thread.detach();
}

}  // namespace npu_device

// A thread that waits for the queue runs it, on the OpenMP threads that it shares with torch. Only work that
// nobody has asked for in a while goes to the background thread, so the common case costs no hand-over.
#include "queue.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "failures.h"
#include "python.h"

namespace npu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kDepth = 64;
constexpr auto kHandOverDelay = 2ms, kSleepDelay = 200ms, kSignalPoll = 50ms;

// What the queue shares with the simulated device, whose state.h declares and explains it too.
struct QueueLink {
  std::atomic<int> has_work, has_failure;
  bool (*must_raise)(const char* begin, const char* end, bool is_synchronizing);
  void (*forget)(const char* begin, const char* end);
  void (*note_write)(const void* block);
};

QueueLink unattached;
QueueLink* device = &unattached;

struct Task {
  const Program& program;
  KeptRequest request;
  std::function<Status(const Request&)> work;
};

thread_local const Task* running_task;
thread_local const std::function<Status()>* finish_paused;  // Set while signal handlers run within a launch.
thread_local bool defers_signals;

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

class Queue {
 public:
  // Never destroyed: its thread outlives static destructors.
  static Queue*& get() {
    static Queue* queue = [] {
      pthread_atfork(nullptr, nullptr, [] { get() = new Queue, get()->publish(); });
      return new Queue;
    }();
    return queue;
  }

  Status add(Task task) {
    std::unique_lock lock(mutex_);
    if (tasks_.size() >= kDepth) {
      lock.unlock();
      if (const Status status = run_until(kDepth / 2); status != kDone) return status;
      lock.lock();
      if (failures_.has_fault) return kEarlierFault;
    }
    if (tasks_.empty()) attended_ = Clock::now();
    tasks_.push_back(std::move(task));
    device->has_work = 1;
    if (!has_thread_) std::thread(&Queue::serve, this).detach(), has_thread_ = true;
    if (is_asleep_) added_.notify_one();
    return kDone;
  }

  // Runs tasks until only `left` of those that were there remain. After an interrupt the rest stay queued.
  Status run_until(size_t left) {
    const WithoutGil released;
    if (const auto* finish = std::exchange(finish_paused, nullptr)) {
      const Status status = (*finish)();
      if (running_task) complete(status);
      if (python_has_raised()) return kInterrupted;
    }
    std::unique_lock lock(mutex_);
    const uint64 goal = finished_ + is_busy_ + tasks_.size() - std::min(left, tasks_.size());
    bool interrupted = false;
    ++waiters_;
    for (auto poll = Clock::now() + kSignalPoll; finished_ < goal && !interrupted;) {
      if (Clock::now() >= poll) {
        lock.unlock();
        interrupted = !defers_signals && python_was_interrupted();
        lock.lock();
        if (interrupted) is_stop_wanted = is_busy_;
        poll = Clock::now() + kSignalPoll;
      } else if (is_busy_) {
        idle_.wait_until(lock, poll);
      } else {
        run_first(lock);
        interrupted = python_has_raised();
      }
    }
    --waiters_;
    attended_ = Clock::now();
    return interrupted ? kInterrupted : kDone;
  }

  // For a process that an interrupt ends. The tasks get as long as one kernel would, and those that are left fail.
  void wind_up() {
    {
      const std::lock_guard lock(mutex_);
      last_start_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(kUninterruptible * 1s);
      is_stop_wanted = true;
    }
    run_until(0);
  }

  // A fault is raised by whatever the main thread does next. A kernel that was stopped is no reason to fail other
  // work, such as saving a checkpoint, so that waits for a synchronisation. Any thread is kept from using its outputs.
  bool must_raise(const char* begin, const char* end, bool is_synchronizing) {
    const std::lock_guard lock(mutex_);
    return failures_.is_spoiled(begin, end) || (failures_.count && (failures_.has_fault || is_synchronizing) && is_main_thread());
  }

  bool uses_spoiled(const Program& program, const Request& request) {
    const std::lock_guard lock(mutex_);
    return failures_.uses_spoiled(program, request);
  }

  void forget(const char* begin, const char* end) {
    const std::lock_guard lock(mutex_);
    failures_.forget(begin, end);
  }

  // The number of failures, with the owner and the report of one. They are settled once the main thread knows.
  int64 take_failures(int64* owner) {
    const std::lock_guard lock(mutex_);
    *owner = failures_.owner, last_report() = failures_.report;
    const int64 count = failures_.count;
    if (is_main_thread()) failures_ = {}, publish();
    return count;
  }

  // Says whether one raised an exception. Those that use the device come to `run_until`.
  bool run_signal_handlers(const std::function<Status()>& finish) {
    if (defers_signals || !is_main_thread()) return false;
    const auto count = [this](int change) {
      const std::lock_guard lock(mutex_);
      paused_launches_ += change;
      publish();
    };
    count(1), finish_paused = &finish;
    const bool interrupted = python_was_interrupted();
    count(-1), finish_paused = nullptr;
    return interrupted;
  }

  std::atomic<bool> is_stop_wanted{false};  // It is meant for the task that is running.

 private:
  void publish() {
    device->has_failure = failures_.count > 0;
    device->has_work = is_busy_ || paused_launches_ || !tasks_.empty();
  }

  void run_first(std::unique_lock<std::mutex>& lock) {
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    const bool is_too_late = Clock::now() > last_start_;
    is_busy_ = true, running_task = &task;
    lock.unlock();
    const Status status = is_too_late ? kInterrupted : task.work(task.request.get());
    if (running_task) complete(status);  // A signal's handler may have done so.
    lock.lock();
  }

  void complete(Status status) {
    const Task& task = *std::exchange(running_task, nullptr);
    const Request& request = task.request.get();
    if (status != kDone) poison_outputs(task.program, request);
    const std::lock_guard lock(mutex_);
    is_busy_ = false;
    is_stop_wanted = last_start_ != Clock::time_point::max();
    ++finished_;
    if (status != kDone) failures_.add(request.owner, status == kFault, status == kFault ? last_report() : "");
    if (status != kDone || failures_.uses_spoiled(task.program, request)) failures_.spoil(task.program, request);
    publish();
    idle_.notify_all();
  }

  void serve() {
    WithoutGil::forever();
    std::unique_lock lock(mutex_);
    bool has_worked = false;
    while (true) {
      const auto unattended = Clock::now() - attended_;
      if (!tasks_.empty() && !is_busy_ && !waiters_ && unattended > kHandOverDelay) {
        run_first(lock);
        has_worked = true;
      } else if (has_worked) {
        // This thread's OpenMP team ends with it. While there are more such threads than cores, those of torch and of
        // later launches would sleep at once between two pieces of work, and be slow to wake.
        return std::thread(&Queue::serve, this).detach();
      } else if (tasks_.empty() && unattended > kSleepDelay) {
        is_asleep_ = true;
        added_.wait(lock);
        is_asleep_ = false;
      } else {
        added_.wait_for(lock, waiters_ ? kSignalPoll : kHandOverDelay * 2);
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable added_, idle_;
  std::deque<Task> tasks_;
  Clock::time_point attended_, last_start_ = Clock::time_point::max();
  uint64 finished_ = 0;
  int waiters_ = 0, paused_launches_ = 0;
  bool has_thread_ = false, is_asleep_ = false, is_busy_ = false;
  Failures failures_;
};

}  // namespace

Status enqueue(const Program& program, const Request& request, std::function<Status(const Request&)> work) {
  return Queue::get()->add({program, KeptRequest(program, request), std::move(work)});
}

Status admit(const Program& program, const Request& request) {
  if (request.queuing == Queuing::none) {
    Queue& queue = *Queue::get();
    if (const Status status = device->has_work ? queue.run_until(0) : kDone; status != kDone) return status;
    if (device->has_failure && (queue.must_raise(nullptr, nullptr, false) || queue.uses_spoiled(program, request))) return kEarlierFault;
  }
  for (int i = 0; i < program.pointer_count && device->note_write; ++i) {
    if (program.pointers[i].written) device->note_write(request.storages()[i].begin);
  }
  return kDone;
}

bool should_stop(const std::function<Status()>& finish) {
  return (running_task && Queue::get()->is_stop_wanted) || Queue::get()->run_signal_handlers(finish);
}

std::string& last_report() {
  static thread_local std::string report;
  return report;
}

extern "C" {

NPU_EXPORT const char* npu_last_report() { return last_report().c_str(); }
NPU_EXPORT int npu_queue_wait() { return Queue::get()->run_until(0); }
// Python ignores an exception before a fork, and the child would lack the results. Signals are handled after it.
NPU_EXPORT void npu_queue_wait_to_fork() { defers_signals = true, Queue::get()->run_until(0), defers_signals = false; }
NPU_EXPORT void npu_queue_wind_up() { Queue::get()->wind_up(); }
NPU_EXPORT int npu_queue_is_idle() { return !device->has_work && !device->has_failure; }
NPU_EXPORT int npu_queue_has_fault() { return Queue::get()->must_raise(nullptr, nullptr, false); }
NPU_EXPORT int64 npu_queue_take_failures(int64* owner) { return Queue::get()->take_failures(owner); }

NPU_EXPORT void npu_queue_attach(void* link) {
  device = static_cast<QueueLink*>(link);
  device->must_raise = [](const char* begin, const char* end, bool is_synchronizing) {
    return Queue::get()->must_raise(begin, end, is_synchronizing);
  };
  device->forget = [](const char* begin, const char* end) { Queue::get()->forget(begin, end); };
}

// Python's own exit handlers cannot change the exit code. A shell stops its script only if Ctrl-C has killed the child.
NPU_EXPORT void npu_fail_at_exit(int is_interrupted) {
  static const bool by_signal = is_interrupted;
  std::atexit([] {
    std::fflush(nullptr);
    if (by_signal) std::signal(SIGINT, SIG_DFL), std::raise(SIGINT);
    std::_Exit(1);
  });
}

}  // extern "C"

}  // namespace npu

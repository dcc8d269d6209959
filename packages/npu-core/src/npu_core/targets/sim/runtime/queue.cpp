// A thread that waits for the queue runs it, on the OpenMP threads that it shares with torch. Only work that
// nobody has asked for in a while goes to the background thread, so the common case costs no hand-over.
#include "queue.h"

#include <pthread.h>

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

#include "python.h"

namespace npu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kDepth = 64;
constexpr auto kNeglect = 2ms, kDoze = 200ms, kSignalPoll = 50ms;

std::atomic<int> unattached;
std::atomic<int>* is_pending = &unattached;  // Whether a reader of tensors has work to wait for or a fault to see.
thread_local bool is_running_task;

class Queue {
 public:
  // Never destroyed: its thread outlives static destructors.
  static Queue*& get() {
    static Queue* queue = [] {
      pthread_atfork(nullptr, nullptr, [] { get() = new Queue, *is_pending = 0; });
      return new Queue;
    }();
    return queue;
  }

  Status add(int64 owner, std::function<Status()> work) {
    std::unique_lock lock(mutex_);
    const bool is_full = tasks_.size() >= kDepth;
    if (tasks_.empty()) attended_ = Clock::now();
    tasks_.push_back({owner, std::move(work)});
    *is_pending = 1;
    if (!has_thread_) std::thread(&Queue::serve, this).detach(), has_thread_ = true;
    if (is_dozing_) added_.notify_one();
    lock.unlock();
    return is_full ? run_until(kDepth / 2) : kDone;
  }

  // Runs tasks until only `left` of those that were there remain.
  Status run_until(size_t left) {
    if (is_running_task) return kDone;  // A signal handler inside a task cannot wait for it.
    const WithoutGil released;
    std::unique_lock lock(mutex_);
    const uint64 goal = finished_ + is_busy_ + tasks_.size() - std::min(left, tasks_.size());
    bool interrupted = false;
    ++waiters_;
    while (finished_ < goal && !interrupted) {
      if (!is_busy_) {
        interrupted = run_first(lock) == kInterrupted;
      } else if (idle_.wait_for(lock, kSignalPoll) == std::cv_status::timeout) {
        lock.unlock();
        interrupted = python_was_interrupted();
        lock.lock();
      }
    }
    if (interrupted) abandon(lock);
    --waiters_;
    attended_ = Clock::now();
    return interrupted ? kInterrupted : faults_ ? kEarlierFault : kDone;
  }

  void cancel() {
    const WithoutGil released;
    std::unique_lock lock(mutex_);
    abandon(lock);
  }

  // The number of tasks that have faulted since the last call. The first leaves its owner and its report.
  int64 take_faults(int64* owner) {
    const std::lock_guard lock(mutex_);
    *owner = fault_owner_, last_report() = fault_report_;
    const int64 count = std::exchange(faults_, 0);
    publish();
    return count;
  }

  std::atomic<bool> is_cancelled{false};

 private:
  struct Task {
    int64 owner;
    std::function<Status()> work;
  };

  void publish() { *is_pending = is_busy_ || faults_ || !tasks_.empty(); }

  Status run_first(std::unique_lock<std::mutex>& lock) {
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    is_busy_ = is_running_task = true;
    lock.unlock();
    const Status status = task.work();
    lock.lock();
    const bool was_cancelled = is_cancelled.exchange(false);
    is_busy_ = is_running_task = false;
    ++finished_;
    if (status == kFault && faults_++ == 0) fault_owner_ = task.owner, fault_report_ = last_report();
    publish();
    idle_.notify_all();
    return was_cancelled ? kDone : status;
  }

  void abandon(std::unique_lock<std::mutex>& lock) {
    finished_ += tasks_.size();
    tasks_.clear();
    is_cancelled = is_busy_;
    idle_.wait(lock, [&] { return !is_cancelled; });
    publish();
  }

  void serve() {
    WithoutGil::forever();
    std::unique_lock lock(mutex_);
    while (true) {
      const auto unattended = Clock::now() - attended_;
      if (tasks_.empty() && unattended > kDoze) {
        is_dozing_ = true;
        added_.wait(lock);
        is_dozing_ = false;
      } else if (!tasks_.empty() && !is_busy_ && !waiters_ && unattended > kNeglect) {
        run_first(lock);
      } else {
        added_.wait_for(lock, waiters_ ? kSignalPoll : kNeglect * 2);
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable added_, idle_;
  std::deque<Task> tasks_;
  Clock::time_point attended_;
  uint64 finished_ = 0;
  int waiters_ = 0;
  bool has_thread_ = false, is_dozing_ = false, is_busy_ = false;
  int64 faults_ = 0, fault_owner_ = 0;
  std::string fault_report_;
};

}  // namespace

Status enqueue(int64 owner, std::function<Status()> work) { return Queue::get()->add(owner, std::move(work)); }

bool should_stop() { return python_was_interrupted() || (is_running_task && Queue::get()->is_cancelled); }

std::string& last_report() {
  static thread_local std::string report;
  return report;
}

extern "C" {

NPU_EXPORT const char* npu_last_report() { return last_report().c_str(); }
NPU_EXPORT void npu_queue_attach(std::atomic<int>* flag) { is_pending = flag; }
NPU_EXPORT int npu_queue_wait() { return Queue::get()->run_until(0); }
NPU_EXPORT void npu_queue_cancel() { Queue::get()->cancel(); }
NPU_EXPORT int64 npu_queue_take_faults(int64* owner) { return Queue::get()->take_faults(owner); }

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

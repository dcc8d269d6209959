// A lock for a few hundred nanoseconds of work. A thread that slept on a mutex would take far longer than that to wake.
#pragma once

#include <sched.h>

#include <atomic>

namespace npu {

class SpinLock {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) {
      for (int spins = 0; is_held_.load(std::memory_order_relaxed); ++spins) {
        if (spins > kSpinsToYield) sched_yield();
      }
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kSpinsToYield = 1 << 12;  // By then its holder has probably lost its core.
  std::atomic<bool> is_held_{false};
};

}  // namespace npu

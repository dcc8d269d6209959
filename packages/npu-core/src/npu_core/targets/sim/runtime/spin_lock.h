// A lock for a few hundred nanoseconds of work. A thread that slept on a mutex would take far longer than that to wake.
#pragma once

#include <sched.h>

#include <atomic>

namespace npu {

class SpinLock {
 public:
  void lock() {
    for (int tries = 1; is_held_.exchange(true, std::memory_order_acquire); ++tries) {
      // The pause lets the holder take the lock many times in a row, while it has the data in its caches.
      for (int spin = 0; spin < kSpinsOfAPause; ++spin) asm volatile("");
      if (tries > kTriesBeforeYielding) sched_yield();
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kSpinsOfAPause = 1 << 13;  // Two microseconds or so.
  static constexpr int kTriesBeforeYielding = 16;  // By then the holder has probably lost its core.
  std::atomic<bool> is_held_{false};
};

}  // namespace npu

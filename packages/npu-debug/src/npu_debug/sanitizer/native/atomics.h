// The order that atomics make. The instruction `atomic` acquires and releases, so whatever a core did before it comes
// before all that another core does after a later one on the same element. That is what makes a spin lock work.
#pragma once

#include "memories.h"

namespace npu::sanitizer {

class AtomicOrder {
 public:
  static constexpr int kNone = -1;

  // Returns the slot from which to acquire.
  int release(Pipes& pipes, Pipe pipe, int region, int64 byte) {
    const int slot = int((byte + region * kRegionDistance) % kSlotCount);
    const std::lock_guard lock(lock_);
    if (tokens_.empty()) tokens_.resize(kSlotCount);
    Pipes::MeetingToken& token = tokens_[slot];
    if (token.use_count() > 1) token = std::make_shared<Times>(*token);  // Clocks share the times that they learnt.
    pipes.contribute(pipe, token);
    return slot;
  }

  // An observer is called before an instruction runs, when the release that it is going to see may not have come yet.
  // So a core acquires at its next event. By then it may learn of later releases too, which invents no race.
  void acquire(Pipes& pipes, int& slot) {
    if (slot == kNone) return;
    std::unique_lock lock(lock_);
    const Pipes::MeetingToken token = tokens_[std::exchange(slot, kNone)];
    lock.unlock();
    pipes.learn(Pipe::S, token);
  }

 private:
  // A token has kilobytes, and a kernel may change millions of elements. So elements share slots, which can hide a race
  // but never invents one. The count is a prime, so that the elements of an array use all of them.
  static constexpr int64 kSlotCount = 4093, kRegionDistance = 1021;

  SpinLock lock_;
  std::vector<Pipes::MeetingToken> tokens_;
};

}  // namespace npu::sanitizer

// The order that cross-core events and sync_all give to pipes of different cores.
#pragma once

#include <deque>
#include <map>

#include "clock.h"
#include "findings.h"

namespace npu::sanitizer {

// Events between the cores of one block. The nth wait takes the nth set of the same sender, receiver and id.
class Events {
 public:
  void send(Pipes& pipes, int site, const Sync& sync) {
    const Clock& clock = pipes.release(sync.pipe);
    for (int i = 0; i < sync.peer_count; ++i) {
      auto& queue = queues_[{sync.peers[i], pipes.core(), sync.id}];
      if (queue.size() < kLongestQueue) queue.emplace_back();
      queue.back().clock.join(clock);
      queue.back().site = site, ++queue.back().count;
    }
  }

  void receive(Pipes& pipes, const Sync& sync) {
    for (int i = 0; i < sync.peer_count; ++i) {
      auto& queue = queues_[{pipes.core(), sync.peers[i], sync.id}];
      pipes.issue(sync.pipe).join(queue.front().clock);
      if (--queue.front().count == 0) queue.pop_front();
    }
  }

  // Pipelined kernels often end with events set, which does no harm to that launch.
  void finish(Findings& findings) const {
    for (const auto& [key, queue] : queues_) {
      if (queue.empty()) continue;
      const int receiver = std::get<0>(key), sender = std::get<1>(key), id = std::get<2>(key);
      findings.warning("SYNC_UNPAIRED_SRC", {sender, queue.back().site}, [&] {
        return Words{text("%s sends event %d, and %s ends without waiting for it", findings.label(sender).c_str(), id,
                          findings.label(receiver).c_str()),
                     "", "wait for it before the kernel ends, or leave out the last set"};
      });
    }
  }

 private:
  // A sender that runs further ahead has its latest events merged, which can hide a race but never invents one.
  static constexpr size_t kLongestQueue = 4096;

  struct Event {
    Clock clock;
    int site = 0;
    int64 count = 0;
  };
  std::map<std::tuple<int, int, int>, std::deque<Event>> queues_;  // By receiver, sender and id.
};

// Events that every core of a kind sends and waits for, and sync_all.
class Meetings {
 public:
  explicit Meetings(int64 cores) : cores_(cores) {}

  void arrive(Pipes& pipes, Pipe pipe, int channel) {
    const std::lock_guard lock(mutex_);
    Round& round = rounds_[{channel, arrivals_[{channel, pipes.core()}]++}];
    if (!round.times) round.times = std::make_shared<Times>(cores_ * kSlots);
    pipes.contribute(pipe, *round.times);
  }

  // All have arrived, so the round's times no longer change.
  void leave(Pipes& pipes, Pipe pipe, int channel, int head_count) {
    const std::lock_guard lock(mutex_);
    const auto round = rounds_.find({channel, departures_[{channel, pipes.core()}]++});
    pipes.learn(pipe, round->second.times);
    if (++round->second.left == head_count) rounds_.erase(round);
  }

 private:
  struct Round {
    std::shared_ptr<Times> times;
    int left = 0;
  };

  const int64 cores_;
  std::mutex mutex_;
  std::map<std::pair<int, int64>, Round> rounds_;                // By channel and number.
  std::map<std::pair<int, int64>, int64> arrivals_, departures_;  // By channel and core.
};

}  // namespace npu::sanitizer

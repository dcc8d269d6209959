// The modelled clocks of the cores' pipes. Each pipe works in order, and waits only where a sync tells it to.
// It starts a transfer without waiting for the latency of the last, so only a sync makes that latency felt.
#pragma once

#include <npu/sync_model.h>

#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <vector>

#include "device_memory.h"

namespace npu::profile {

// A time, and the instruction that ends then. The start of a block has none.
struct Moment {
  Cycles time = 0;
  int lane = -1, site = -1;
  void join(const Moment& other) {
    if (other.time > time) *this = other;
  }
};

// A `Wait` of records.py.
struct Wait {
  int lane, site;
  Pipe pipe;
  Cycles start;
  Moment until;
};

// When each pipe of one core is next free. To the model of sync, the token that travels from a set to its wait is a moment.
struct Pipes {
  using Token = Moment;
  using MeetingToken = Moment;
  static constexpr size_t kFlagTokens = sync_model::kUnlimited, kEventTokens = sync_model::kUnlimited;
  static constexpr bool kTracksHolders = false;

  Moment free[kPipes] = {};
  Cycles next[kPipes] = {};            // When it can start another instruction, which is sooner by the last one's latency.
  int lane = -1, site = -1;            // The core, and the statement that it is at.
  std::vector<Wait>* waits = nullptr;  // Null once no more are kept.

  Moment end() const {
    return *std::max_element(free, free + kPipes, [](const Moment& a, const Moment& b) { return a.time < b.time; });
  }
  // The scalar pipe hands out all work, so nothing starts before it gets there.
  Moment ready(Pipe pipe) const { return free[int(Pipe::S)].time > free[int(pipe)].time ? free[int(Pipe::S)] : free[int(pipe)]; }

  Cycles issue_time(Pipe pipe) const { return std::max(next[int(pipe)], free[int(Pipe::S)].time); }

  Token release(Pipe pipe) const { return ready(pipe); }
  void acquire(Pipe pipe, const Token& token) {
    const Cycles start = ready(pipe).time;
    if (waits && token.site >= 0 && token.time >= start + 1) waits->push_back({lane, site, pipe, start, token});
    free[int(pipe)].join(token);
    next[int(pipe)] = std::max(next[int(pipe)], token.time);
  }
  void barrier(Pipe pipe) { next[int(pipe)] = free[int(pipe)].time; }
  void drain() { acquire(Pipe::S, end()); }
  void contribute(Pipe pipe, Token& token) const { token.join(release(pipe)); }
  void learn(Pipe pipe, const Token& token) { acquire(pipe, token); }
};

class Timeline {
 public:
  Timeline(const Program& program, Cycles block_start)
      : block_size_(program.block_size()), slots_(program.resident_blocks), block_start_(block_start) {}

  Cycles end = 0;
  std::vector<Wait> waits;
  bool keeps_waits = true;

  const Pipes& pipes(const Core& core) { return cores_[core.index].pipes; }

  // Blocks beyond the chip's cores start where an earlier one has ended.
  void begin(const Core& core) {
    auto [block, is_new] = blocks_.try_emplace(core.block_idx);
    if (is_new && slots_used_ < slots_) {
      block->second.slot = slots_used_++;
    } else if (is_new) {
      std::tie(block->second.start, block->second.slot) = vacant_.top();
      vacant_.pop();
    }
    Pipes& pipes = cores_[core.index].pipes;
    pipes.lane = block->second.slot * block_size_ + core.index % block_size_;
    pipes.free[int(Pipe::S)].time = block->second.start;
  }

  void finish(const Core& core) {
    Block& block = blocks_[core.block_idx];
    block.end = std::max(block.end, cores_[core.index].pipes.end().time);
    end = std::max(end, block.end);
    cores_.erase(core.index);
    if (++block.ended < block_size_) return;
    vacant_.push({block.end + block_start_, block.slot});
    blocks_.erase(core.block_idx);
  }

  // Returns when the instruction begins and ends. Latency that overlaps the one before is left out of that, so that a
  // pipe which keeps up does not look busy. With a unit flag, it waits for the last one on the same tile of L0C.
  std::pair<Cycles, Cycles> run(const Core& core, int site, Pipe pipe, Duration duration, const Window* unit_flag) {
    CoreState& own = reach(core, site);
    Pipes& pipes = own.pipes;
    if (unit_flag) pipes.acquire(pipe, own.unit_flags[unit_flag->address]);
    const Cycles ready = pipes.ready(pipe).time, issue = pipes.issue_time(pipe);
    const Cycles stop = std::max(ready, issue + duration.latency) + duration.length;
    pipes.next[int(pipe)] = issue + duration.length;
    pipes.free[int(pipe)] = {stop, pipes.lane, site};
    if (unit_flag) own.unit_flags[unit_flag->address] = pipes.free[int(pipe)];
    return {issue < ready ? stop - duration.length : issue, stop};
  }

  void drain(const Core& core, int site) { reach(core, site).pipes.drain(); }

  // Misuse is the sanitizer's to report.
  void sync(const Core& core, int site, const Sync& sync) {
    CoreState& own = reach(core, site);
    own.sync.apply(core, site, sync, own.pipes, blocks_[core.block_idx].events, meetings_, [](const sync_model::Misuse&) {});
  }

 private:
  struct CoreState {
    Pipes pipes;
    sync_model::CoreSync<Pipes> sync;
    std::map<int64, Moment> unit_flags;  // By address in L0C.
  };

  struct Block {
    int slot = 0, ended = 0;  // The slot says which of the chip's blocks runs it.
    Cycles start = 0, end = 0;
    sync_model::Events<Pipes> events;
  };

  CoreState& reach(const Core& core, int site) {
    CoreState& own = cores_[core.index];
    own.pipes.site = site, own.pipes.waits = keeps_waits ? &waits : nullptr;
    return own;
  }

  const int block_size_, slots_;
  const Cycles block_start_;
  int slots_used_ = 0;
  std::map<int, CoreState> cores_;
  std::map<int64, Block> blocks_;
  std::priority_queue<std::pair<Cycles, int>, std::vector<std::pair<Cycles, int>>, std::greater<>> vacant_;
  sync_model::Meetings<Pipes> meetings_;
};

}  // namespace npu::profile

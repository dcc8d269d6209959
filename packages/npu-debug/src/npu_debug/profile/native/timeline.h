// The modelled clocks of the cores' pipes. Each pipe works in order, and waits only where a sync tells it to.
#pragma once

#include <npu/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <queue>
#include <tuple>
#include <vector>

namespace npu::profile {

using Cycles = double;

class Timeline {
 public:
  struct Clocks {
    int slot = -1;  // Which of the chip's blocks runs it.
    Cycles free[kPipes] = {};
    std::map<int, Cycles> mutexes;
    std::map<int64, Cycles> unit_flags;  // By address in L0C.
    std::map<int, size_t> meetings_entered, meetings_left;

    Cycles& operator[](Pipe pipe) { return free[int(pipe)]; }
    Cycles end() const { return *std::max_element(free, free + kPipes); }
    // The scalar pipe hands out all work, so nothing starts before it gets there.
    Cycles ready(Pipe pipe) const { return pipe == Pipe::ALL ? end() : std::max(free[int(pipe)], free[int(Pipe::S)]); }
    void hold(Pipe pipe, Cycles until) {
      Cycles& held = (*this)[pipe == Pipe::ALL ? Pipe::S : pipe];
      held = std::max(held, until);
    }
  };

  explicit Timeline(const Program& program)
      : block_size_(program.has_cube && program.has_vector ? 3 : 1), slots_(program.resident_blocks) {}

  Cycles end = 0;

  Clocks& clocks(const Core& core) { return cores_[core.index]; }
  int lane(const Core& core) { return clocks(core).slot * block_size_ + core.index % block_size_; }

  // Blocks beyond the chip's cores start where an earlier one has ended.
  void begin(const Core& core) {
    auto [block, is_new] = blocks_.try_emplace(core.block_idx);
    if (is_new && slots_used_ < slots_) {
      block->second.slot = slots_used_++;
    } else if (is_new) {
      std::tie(block->second.start, block->second.slot) = vacant_.top();
      vacant_.pop();
    }
    clocks(core).slot = block->second.slot;
    clocks(core)[Pipe::S] = block->second.start;
  }

  void finish(const Core& core) {
    Block& block = blocks_[core.block_idx];
    block.end = std::max(block.end, clocks(core).end());
    end = std::max(end, block.end);
    cores_.erase(core.index);
    if (++block.ended < block_size_) return;
    vacant_.push({block.end, block.slot});
    blocks_.erase(core.block_idx);
  }

  // Returns when the instruction starts. With a unit flag, it waits for the last one on the same tile of L0C.
  Cycles run(const Core& core, Pipe pipe, Cycles length, const Window* unit_flag) {
    Clocks& own = clocks(core);
    if (unit_flag) own.hold(pipe, own.unit_flags[unit_flag->address]);
    const Cycles start = own.ready(pipe);
    own.hold(pipe, start + length);
    if (unit_flag) own.unit_flags[unit_flag->address] = start + length;
    return start;
  }

  void sync(const Core& core, const Sync& sync) {
    Clocks& own = clocks(core);
    const int flag = (int(sync.pipe) * kPipes + int(sync.other)) * kIds + sync.id;
    const int channel = 3 * sync.id + (sync.scope == Scope::inter_block ? int(core.unit) : 2);
    switch (sync.kind) {
      case Sync::set_flag: return post(core, core.index, core.index, flag, own.ready(sync.pipe));
      case Sync::wait_flag: return own.hold(sync.other, take(core, core.index, core.index, flag));
      case Sync::barrier: return own.hold(sync.pipe, own.ready(sync.pipe));
      case Sync::mutex_lock: return own.hold(sync.pipe, own.mutexes[sync.id]);
      case Sync::mutex_unlock: return void(own.mutexes[sync.id] = std::max(own.mutexes[sync.id], own.ready(sync.pipe)));
      case Sync::sync_all_arrive: return arrive(own, Pipe::ALL, channel);
      case Sync::sync_all_leave: return leave(own, Pipe::ALL, channel);
      case Sync::set_cross_core:
        if (sync.scope == Scope::inter_block) return arrive(own, sync.pipe, channel);
        for (int i = 0; i < sync.peer_count; ++i) post(core, core.index, sync.peers[i], ~sync.id, own.ready(sync.pipe));
        return;
      case Sync::wait_cross_core:
        if (sync.scope == Scope::inter_block) return leave(own, sync.pipe, channel);
        for (int i = 0; i < sync.peer_count; ++i) own.hold(sync.pipe, take(core, sync.peers[i], core.index, ~sync.id));
    }
  }

 private:
  static constexpr int kIds = 16;

  struct Block {
    int slot = 0, ended = 0;
    Cycles start = 0, end = 0;
    // When each signal that nobody has waited for yet was sent, by sender, receiver and id.
    std::map<std::tuple<int, int, int>, std::deque<Cycles>> signals;
  };

  void post(const Core& core, int from, int to, int id, Cycles time) { blocks_[core.block_idx].signals[{from, to, id}].push_back(time); }

  Cycles take(const Core& core, int from, int to, int id) {
    auto& times = blocks_[core.block_idx].signals[{from, to, id}];
    const Cycles time = times.front();
    times.pop_front();
    return time;
  }

  void arrive(Clocks& own, Pipe pipe, int channel) {
    auto& rounds = meetings_[channel];
    const size_t round = own.meetings_entered[channel]++;
    rounds.resize(std::max(rounds.size(), round + 1));
    rounds[round] = std::max(rounds[round], own.ready(pipe));
  }

  void leave(Clocks& own, Pipe pipe, int channel) { own.hold(pipe, meetings_[channel][own.meetings_left[channel]++]); }

  const int block_size_, slots_;
  int slots_used_ = 0;
  std::map<int, Clocks> cores_;
  std::map<int64, Block> blocks_;
  std::priority_queue<std::pair<Cycles, int>, std::vector<std::pair<Cycles, int>>, std::greater<>> vacant_;
  std::map<int, std::vector<Cycles>> meetings_;
};

}  // namespace npu::profile

// Flags, mutexes and cross-core events. A core runs in program order, so only other cores can make it wait.
#include <cstdio>

#include "launch.h"

namespace npu {
namespace {

constexpr const char* kPipeNames[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};

Fiber& fiber(Core* core) { return *static_cast<Fiber*>(core); }

void check_id(Fiber& core, int site, const void* pc, const char* what, int64 id, int count) {
  if (id >= 0 && id < count) return;
  char message[96];
  std::snprintf(message, sizeof message, "%s id %lld is not from 0 to %d", what, id, count - 1);
  core.fail(site, pc, "BAD_SYNC", message);
}

void tell(Fiber& core, int site, const Sync& sync) {
  if (Observer* observer = core.launch->observer) observer->sync(core, site, sync);
}

// The places in the block of the one or two cores that an event goes to or comes from.
struct Members {
  int places[2];
  int count;
};

Members members_for(Fiber& core, int site, const void* pc, Scope scope, int64 id) {
  const bool is_cube = core.unit == Unit::cube;
  check_id(core, site, pc, "event", id, scope == Scope::unicast_block && is_cube ? 2 * kEventIds : kEventIds);
  if (core.launch->block_size == 1) return {{}, 0};
  if (scope == Scope::inter_subblock) {
    if (is_cube) core.fail(site, pc, "BAD_SYNC", "only vector cores have events between subblocks");
    return {{1, 2}, 2};
  }
  if (!is_cube) return {{0}, 1};
  return scope == Scope::unicast_block ? Members{{1 + int(id / kEventIds)}, 1} : Members{{1, 2}, 2};
}

void tell_members(Fiber& core, int site, Sync sync, const Members& members) {
  const int first = core.index - core.member;
  const int peers[] = {first + members.places[0], first + members.places[1]};
  sync.peers = peers, sync.peer_count = members.count;
  tell(core, site, sync);
}

bool belongs(const Launch& launch, int64 index, Cores cores) {
  const bool is_cube = launch.program.has_cube && index % launch.block_size == 0;
  return cores == Cores::all || is_cube == (cores == Cores::cube);
}

int64 head_count(const Launch& launch, Cores cores) {
  int in_block = 0;
  for (int member = 0; member < launch.block_size; ++member) in_block += belongs(launch, member, cores);
  return in_block * launch.block_dim;
}

void tell_all(Fiber& core, int site, Sync sync, Cores cores) {
  const Launch& launch = *core.launch;
  if (!launch.observer) return;
  std::vector<int> peers;
  for (int index = 0; index < launch.block_dim * launch.block_size; ++index) {
    if (belongs(launch, index, cores)) peers.push_back(index);
  }
  sync.peers = peers.data(), sync.peer_count = int(peers.size());
  tell(core, site, sync);
}

int64* round_counter(Launch& launch, Cores cores, int channel, int64 round) {
  auto& rounds = launch.rounds[cores == Cores::cube][channel];
  if (!rounds) rounds = std::make_unique<Rounds>();
  return (*rounds)[round];
}

void send_to_all(Fiber& core, Cores cores, int channel) {
  const std::lock_guard lock(core.launch->mutex);
  if (++*round_counter(*core.launch, cores, channel, core.sent_to_all[channel]++) == head_count(*core.launch, cores)) {
    core.launch->wake_waiters();
  }
}

// Blocks until `core.wait`, whose counters are set, is over.
void block(Fiber& core, int site, const void* pc) {
  core.wait.site = site, core.wait.pc = pc;
  core.launch->mutex.lock();
  const bool over = core.wait.is_over();
  core.launch->mutex.unlock();
  if (!over) core.suspend(Fiber::State::blocked);
}

void wait_for_all(Fiber& core, int site, const void* pc, Cores cores, int channel) {
  core.launch->mutex.lock();
  core.wait.counters[0] = core.wait.counters[1] = round_counter(*core.launch, cores, channel, core.taken_from_all[channel]++);
  core.launch->mutex.unlock();
  core.wait.targets[0] = core.wait.targets[1] = head_count(*core.launch, cores);
  block(core, site, pc);
}

Cores own_kind(const Core& core) { return core.unit == Unit::cube ? Cores::cube : Cores::vector; }

}  // namespace

std::string describe(const Fiber& core) {
  const Wait& wait = core.wait;
  const std::string event = "waits for event " + std::to_string(wait.id) + " from ";
  if (wait.senders[0] < 0) {
    const std::string missing = std::to_string(wait.targets[0] - *wait.counters[0]) + " of " + std::to_string(wait.targets[0]);
    const bool crowded = core.block_num > core.launch->program.resident_blocks;
    return (wait.id < 0 ? "waits at sync_all for " : event) + missing + " cores" +
           (crowded ? " (the chip runs " + std::to_string(core.launch->program.resident_blocks) + " blocks at once)" : "");
  }
  if (core.launch->block_size == 1) return event + "another core of its block, and this kernel has none";
  std::string senders;
  for (int i = 0; i < (wait.senders[0] == wait.senders[1] ? 1 : 2); ++i) {
    if (*wait.counters[i] >= wait.targets[i]) continue;
    senders += (senders.empty() ? "" : " and ") + core.block->cores[wait.senders[i]].label();
  }
  return event + senders;
}

void Core::set_flag(int site, Pipe src, Pipe dst, int64 id) {
  Fiber& core = fiber(this);
  check_id(core, site, NPU_CALLER, "flag", id, kFlagIds);
  tell(core, site, {Sync::set_flag, src, dst, int(id)});
  ++core.flags[int(src)][int(dst)][id];
}

void Core::wait_flag(int site, Pipe src, Pipe dst, int64 id) {
  Fiber& core = fiber(this);
  check_id(core, site, NPU_CALLER, "flag", id, kFlagIds);
  if (core.flags[int(src)][int(dst)][id]-- == 0) {
    char message[96];
    std::snprintf(message, sizeof message, "waits on pipe %s for flag %lld, which pipe %s has not set",
                  kPipeNames[int(dst)], id, kPipeNames[int(src)]);
    core.fail(site, NPU_CALLER, "DEADLOCK", message);
  }
  tell(core, site, {Sync::wait_flag, src, dst, int(id)});
}

void Core::barrier(int site, Pipe pipe) { tell(fiber(this), site, {Sync::barrier, pipe}); }

void Core::mutex_lock(int site, Pipe pipe, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "mutex", id, kMutexIds);
  tell(fiber(this), site, {Sync::mutex_lock, pipe, Pipe::ALL, int(id)});
}

void Core::mutex_unlock(int site, Pipe pipe, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "mutex", id, kMutexIds);
  tell(fiber(this), site, {Sync::mutex_unlock, pipe, Pipe::ALL, int(id)});
}

void Core::set_cross_core(int site, Pipe pipe, Scope scope, int64 id) {
  Fiber& core = fiber(this);
  core.take_turns();
  const Members receivers = members_for(core, site, NPU_CALLER, scope, id);
  const Sync sync{Sync::set_cross_core, pipe, Pipe::ALL, int(id % kEventIds), scope};
  if (scope == Scope::inter_block) {
    tell_all(core, site, sync, own_kind(core));
    return send_to_all(core, own_kind(core), sync.id);
  }
  tell_members(core, site, sync, receivers);
  const std::lock_guard lock(core.launch->mutex);
  for (int i = 0; i < receivers.count; ++i) ++core.block->cores[receivers.places[i]].received[core.member][sync.id];
  core.launch->wake_waiters();
}

void Core::wait_cross_core(int site, Pipe pipe, Scope scope, int64 id) {
  Fiber& core = fiber(this);
  core.take_turns();
  const Members senders = members_for(core, site, NPU_CALLER, scope, id);
  const Sync sync{Sync::wait_cross_core, pipe, Pipe::ALL, int(id % kEventIds), scope};
  core.wait.id = sync.id;
  if (scope == Scope::inter_block) {
    core.wait.senders[0] = -1;
    wait_for_all(core, site, NPU_CALLER, own_kind(core), sync.id);
    return tell_all(core, site, sync, own_kind(core));
  }
  // With no sender, this waits on a counter that nothing raises.
  for (int i = 0; i < 2; ++i) {
    const int place = core.wait.senders[i] = senders.places[i < senders.count ? i : 0];
    core.wait.counters[i] = &core.received[place][sync.id];
    core.wait.targets[i] = core.taken[place][sync.id] + 1;
  }
  block(core, site, NPU_CALLER);
  for (int i = 0; i < senders.count; ++i) ++core.taken[senders.places[i]][sync.id];
  tell_members(core, site, sync, senders);
}

void Core::sync_all(int site, Cores cores) {
  Fiber& core = fiber(this);
  if (!belongs(*core.launch, core.index, cores)) return;
  core.take_turns();
  const int channel = kEventIds + int(cores);
  tell_all(core, site, {Sync::sync_all_arrive, Pipe::ALL, Pipe::ALL, int(cores)}, cores);
  send_to_all(core, cores, channel);
  core.wait.id = core.wait.senders[0] = -1;
  wait_for_all(core, site, NPU_CALLER, cores, channel);
  tell_all(core, site, {Sync::sync_all_leave, Pipe::ALL, Pipe::ALL, int(cores)}, cores);
}

}  // namespace npu

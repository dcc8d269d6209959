// Runs the model of sync for a launch: checks ids, tells the observer, and blocks a core until its wait is over.
#include <cstdio>

#include "launch.h"

namespace npu {
namespace {

using sync_model::Misuse;
using sync_model::Peers;
using sync_model::Reach;

Fiber& fiber(Core* core) { return *static_cast<Fiber*>(core); }

void check_id(Fiber& core, int site, const void* pc, const char* what, int64 id, int count) {
  if (id >= 0 && id < count) return;
  char message[96];
  std::snprintf(message, sizeof message, "%s id %lld is not from 0 to %d", what, id, count - 1);
  core.fail(site, pc, "BAD_SYNC", message);
}

[[noreturn]] void fail_on_unset_flag(Fiber& core, const void* pc, const Misuse& misuse) {
  char message[96];
  std::snprintf(message, sizeof message, "waits on pipe %s for flag %d, which pipe %s has not set",
                chip::kPipeNames[int(misuse.other)], misuse.id, chip::kPipeNames[int(misuse.pipe)]);
  core.fail(misuse.site, pc, "DEADLOCK", message);
}

// Only a wait that can never end stops the launch. Other misuse is the sanitizer's to report.
NPU_INLINE bool apply_sync(Fiber& core, int site, const void* pc, const Sync& sync) {
  InOrderPipes pipes;
  return core.sync.apply(core, site, sync, pipes, core.block->events, core.launch->meetings, [&](const Misuse& misuse) {
    if (misuse.kind == Misuse::flag_not_set) fail_on_unset_flag(core, pc, misuse);
  });
}

NPU_INLINE void tell_observer(Fiber& core, int site, const Sync& sync) {
  if (Observer* observer = core.launch->observer) observer->sync(core, site, sync);
}

// The model only counts the cores of a meeting, so they are listed only for an observer.
void tell_observer(Fiber& core, int site, Sync sync, Cores cores) {
  const Launch& launch = *core.launch;
  if (!launch.observer) return;
  std::vector<int> peers;
  if (sync_model::reach_of(sync) == Reach::launch) {
    for (int index = 0; index < launch.block_dim * launch.block_size; ++index) {
      if (sync_model::attends(launch.program, index, cores)) peers.push_back(index);
    }
    sync.peers = peers.data();
  }
  tell_observer(core, site, sync);
}

NPU_INLINE void issue_within_core(Fiber& core, int site, const void* pc, const Sync& sync) {
  apply_sync(core, site, pc, sync);
  tell_observer(core, site, sync);
}

void signal_cores(Fiber& core, int site, const Sync& sync, Cores cores) {
  tell_observer(core, site, sync, cores);
  const std::lock_guard lock(core.launch->mutex);
  if (apply_sync(core, site, nullptr, sync)) core.launch->wake_waiters();
}

void wait_for_cores(Fiber& core, int site, const void* pc, const Sync& sync, Cores cores) {
  core.wait = {&sync, site, pc};
  SpinLock& mutex = core.launch->mutex;
  mutex.lock();
  if (!core.is_wait_over()) {
    mutex.unlock();
    core.suspend(Fiber::State::blocked);
    mutex.lock();
  }
  apply_sync(core, site, pc, sync);
  mutex.unlock();
  tell_observer(core, site, sync, cores);
}

int head_count(const Launch& launch, Cores cores) {
  int in_block = 0;
  for (int member = 0; member < launch.block_size; ++member) in_block += sync_model::attends(launch.program, member, cores);
  return int(in_block * launch.block_dim);
}

void issue_event(Fiber& core, int site, const void* pc, Sync::Kind kind, Pipe pipe, Scope scope, int64 id) {
  const Launch& launch = *core.launch;
  core.take_turns();
  check_id(core, site, pc, "event", id, sync_model::event_ids(core, scope));
  if (scope == Scope::inter_subblock && core.unit == Unit::cube && launch.block_size > 1) {
    core.fail(site, pc, "BAD_SYNC", "only vector cores have events between subblocks");
  }
  const Cores own_kind = sync_model::own_kind(core);
  const Peers peers = sync_model::peers_of(launch.program, core, scope, int(id));
  Sync sync{kind, pipe, Pipe::ALL, int(id % chip::kEventIds), scope, peers.cores, peers.count};
  if (scope == Scope::inter_block) sync.peers = nullptr, sync.peer_count = head_count(launch, own_kind);
  if (kind == Sync::set_cross_core) signal_cores(core, site, sync, own_kind);
  else wait_for_cores(core, site, pc, sync, own_kind);
}

}  // namespace

bool Fiber::is_wait_over() const { return sync.is_over(*this, *wait.sync, block->events, launch->meetings); }

std::string describe_wait(const Fiber& core) {
  const Sync& wait = *core.wait.sync;
  const Launch& launch = *core.launch;
  const std::string event = "waits for event " + std::to_string(wait.id) + " from ";
  if (sync_model::reach_of(wait) == Reach::launch) {
    const std::string absent = std::to_string(core.sync.absent(core, wait, launch.meetings)) + " of " + std::to_string(wait.peer_count);
    const bool crowded = core.block_num > launch.program.resident_blocks;
    return (wait.kind == Sync::sync_all_leave ? "waits at sync_all for " : event) + absent + " cores" +
           (crowded ? " (the chip runs " + std::to_string(launch.program.resident_blocks) + " blocks at once)" : "");
  }
  if (wait.peer_count == 0) return event + "another core of its block, and this kernel has none";
  std::string senders;
  for (const int* sender = wait.peers; sender < wait.peers + wait.peer_count; ++sender) {
    if (core.block->events.is_sent(*sender, core.index, wait.id)) continue;
    senders += (senders.empty() ? "" : " and ") + core.block->cores[*sender % launch.block_size].label();
  }
  return event + senders;
}

void Core::set_flag(int site, Pipe src, Pipe dst, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "flag", id, chip::kFlagIds);
  issue_within_core(fiber(this), site, NPU_CALLER, {Sync::set_flag, src, dst, int(id)});
}

void Core::wait_flag(int site, Pipe src, Pipe dst, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "flag", id, chip::kFlagIds);
  issue_within_core(fiber(this), site, NPU_CALLER, {Sync::wait_flag, src, dst, int(id)});
}

void Core::barrier(int site, Pipe pipe) { issue_within_core(fiber(this), site, NPU_CALLER, {Sync::barrier, pipe}); }

void Core::mutex_lock(int site, Pipe pipe, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "mutex", id, chip::kMutexIds);
  issue_within_core(fiber(this), site, NPU_CALLER, {Sync::mutex_lock, pipe, Pipe::ALL, int(id)});
}

void Core::mutex_unlock(int site, Pipe pipe, int64 id) {
  check_id(fiber(this), site, NPU_CALLER, "mutex", id, chip::kMutexIds);
  issue_within_core(fiber(this), site, NPU_CALLER, {Sync::mutex_unlock, pipe, Pipe::ALL, int(id)});
}

void Core::set_cross_core(int site, Pipe pipe, Scope scope, int64 id) {
  issue_event(fiber(this), site, NPU_CALLER, Sync::set_cross_core, pipe, scope, id);
}

void Core::wait_cross_core(int site, Pipe pipe, Scope scope, int64 id) {
  issue_event(fiber(this), site, NPU_CALLER, Sync::wait_cross_core, pipe, scope, id);
}

void Core::sync_all(int site, Cores cores) {
  Fiber& core = fiber(this);
  if (!sync_model::attends(core.launch->program, core.index, cores)) return;
  core.take_turns();
  Sync sync{Sync::sync_all_arrive, Pipe::ALL, Pipe::ALL, int(cores)};
  sync.peer_count = head_count(*core.launch, cores);
  signal_cores(core, site, sync, cores);
  sync.kind = Sync::sync_all_leave;
  wait_for_cores(core, site, NPU_CALLER, sync, cores);
}

}  // namespace npu

#include <dlfcn.h>
#include <sched.h>
#include <time.h>

#include <algorithm>
#include <cfenv>
#include <cstdarg>
#include <cstdio>

#include "launch.h"
#include "queue.h"

namespace npu {
namespace {

constexpr double kSignalInterval = 0.05;
constexpr int kFuel = 256, kRefuelsPerTurn = 64;

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

void poison_memories(Fiber& core) {
  if (core.launch->program.defers && core.unit == Unit::cube) return;
  for (int space = 0; space < kSpaces; ++space) core.deferred.settle(core, Space(space));
}

void run_core(void* argument) {
  Fiber& core = *static_cast<Fiber*>(argument);
  Launch& launch = *core.launch;
  poison_memories(core);
  if (launch.observer) launch.observer->core_begin(core);
  launch.program.entry(core, launch.arguments);
  if (launch.observer) launch.observer->core_end(core);
  core.suspend(Fiber::State::done);
}

// A core gets only the memories of its kind.
void lay_out_memories(Fiber& core, const Program& program) {
  char* next = core.arena->memory;
  for (int space = 0; space < kSpaces; ++space) {
    const bool present = space != int(Space::gm) && (space == int(Space::ub)) == (core.unit == Unit::vector);
    core.memory[space] = present ? next : nullptr;
    if (!present) continue;
    const ByteRange poison = program.poison[space];
    core.deferred.poison_later(Space(space), next + poison.begin, poison.end - poison.begin);
    next += program.memory[space];
  }
}

Fiber* take_first(std::vector<Fiber*>& queue) {
  Fiber* core = queue.front();
  queue.erase(queue.begin());
  return core;
}

}  // namespace

NPU_APART Fiber*& current_core() {
  static thread_local Fiber* core = nullptr;
  asm volatile("");  // A fiber can move to another thread, so no caller may keep the address.
  return core;
}

Launch::Launch(const Program& program, const Request& request, const void* arguments, int64 block_dim, int threads)
    : program(program),
      arguments(arguments),
      block_dim(block_dim),
      block_size(program.block_size()),
      observer(request.observer),
      order(request.order),
      storages(request.storages(), request.storages() + program.pointer_count),
      own(own_bytes(program, request)),
      timeout_(request.timeout),
      started_(now()),
      signals_checked_(started_ + kUninterruptible),
      // Where blocks wait for a free core, a kernel may count on their starting in order.
      unstarted_(block_dim, block_dim <= program.resident_blocks ? threads : 1) {}

bool Launch::is_overdue() const { return timeout_ > 0 && now() - started_ > timeout_; }

bool Launch::should_check_signals() const { return now() - signals_checked_ > kSignalInterval; }

void Launch::resume() {
  if (paused.exchange(false)) signals_checked_ = now();
}

void Launch::work(int thread) {
  // The application may flush subnormals or round another way on this thread.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  Worker worker{thread};
  std::unique_lock lock(mutex);
  while (stopped ? can_start_block() : !paused) {
    if (Fiber* core = next_core(worker)) {
      const bool has_more_blocks = !unstarted_.empty();
      ++running_;
      lock.unlock();
      worker.finished.reset();
      if (has_more_blocks && !worker.fresh) worker.fresh = std::make_unique<Block>(block_size);
      core->last_thread = worker.thread;
      current_core() = core;
      npu_switch_stack(&core->scheduler_stack, core->stack);
      current_core() = nullptr;
      if (should_check_signals()) paused = true;
      lock.lock();
      --running_;
      after_turn(*core, worker);
    } else if (stopped) {
      break;
    } else if (running_ > 0) {
      idle(lock);
      lock.lock();
    } else {
      std::sort(blocked_.begin(), blocked_.end(), [](Fiber* a, Fiber* b) { return a->index < b->index; });
      for (Fiber* core : blocked_) record(*core, core->wait.site, core->wait.pc, "DEADLOCK", describe_wait(*core).c_str());
      stopped = true;
    }
  }
  ++progress_;
  lock.unlock();
  std::fesetenv(&environment);
}

Fiber* Launch::next_core(Worker& worker) {
  if (stopped) {
    ready_.clear();
    return start_block(worker) ? take_first(ready_) : nullptr;
  }
  const auto is_own = [&](const Fiber* core) { return core->last_thread == worker.thread || core->last_thread < 0; };
  if (const auto own = std::find_if(ready_.begin(), ready_.end(), is_own); own != ready_.end()) std::rotate(ready_.begin(), own, own + 1);
  if (!ready_.empty() || start_block(worker)) return take_first(ready_);
  return yielded_.empty() || stopped ? nullptr : take_first(yielded_);
}

// After a fault, the blocks before the faulty one still get a turn, so that the report is the same on any threads.
bool Launch::can_start_block() const {
  return !unstarted_.empty() && int(resident_.size()) < program.resident_blocks && (!stopped || (faulted_core_ >= 0 && order == Order::free));
}

bool Launch::start_block(Worker& worker) {
  if (!can_start_block()) return false;
  const bool backwards = order == Order::descending;
  const int64 taken = unstarted_.take(worker.thread), block_idx = backwards ? block_dim - 1 - taken : taken;
  Block& block = *resident_.emplace_back(worker.fresh ? std::move(worker.fresh) : std::make_unique<Block>(block_size));
  for (int member = 0; member < block_size; ++member) {
    Fiber& core = block.cores[member];
    core.launch = this, core.block = &block;
    core.index = int(block_idx * block_size + member);
    core.unit = program.has_cube && member == 0 ? Unit::cube : Unit::vector;
    core.block_idx = block_idx, core.block_num = block_dim;
    core.subblock_idx = member > 0 ? member - 1 : 0, core.subblock_num = member > 0 ? chip::kSubblocks : 1;
    core.ub_bytes = program.memory[int(Space::ub)];
    core.add_fuel(kFuel);
    if (!(core.arena = Arena::acquire())) {
      record(core, -1, nullptr, "OUT_OF_MEMORY", "the host has no memory for another simulated core");
      stopped = true;
      return false;
    }
    lay_out_memories(core, program);
    if (block_size > 1) poison_memories(core);  // Another core may write there before this one starts.
    core.stack = prepare_stack(core.arena->stack_top, run_core, &core);
    ready_.insert(backwards ? ready_.begin() : ready_.end(), &core);
  }
  ++progress_;
  return true;
}

void Launch::after_turn(Fiber& core, Worker& worker) {
  ++progress_;
  if (core.state == Fiber::State::paused) return void(ready_.insert(ready_.begin(), &core));
  if (core.state == Fiber::State::yielded) return yielded_.push_back(&core);
  if (core.state == Fiber::State::blocked) return (core.is_wait_over() ? ready_ : blocked_).push_back(&core);
  // Cores write to each other's memories, so a block keeps all of them until its last core ends.
  Block* block = core.block;
  if (--block->unfinished > 0) return;
  for (Fiber& member : block->cores) member.arena->release();
  const auto place = std::find_if(resident_.begin(), resident_.end(), [&](auto& other) { return other.get() == block; });
  worker.finished = std::move(*place);
  resident_.erase(place);
}

void Launch::wake_waiters() {
  const auto wakes = [&](Fiber* core) { return core->is_wait_over() && (ready_.push_back(core), true); };
  blocked_.erase(std::remove_if(blocked_.begin(), blocked_.end(), wakes), blocked_.end());
  ++progress_;
}

void Launch::idle(std::unique_lock<SpinLock>& lock) {
  const uint64 seen = progress_;
  lock.unlock();
  const double since = now();
  for (double waited = 0; progress_ == seen && waited < kSignalInterval; waited = now() - since) {
    const timespec nap{0, 100'000};
    if (waited < 0.002) sched_yield();
    else nanosleep(&nap, nullptr);
  }
}

void Launch::release_blocks() {
  for (auto& block : resident_) {
    for (Fiber& core : block->cores) {
      if (core.arena) core.arena->release();
    }
  }
}

void Launch::record(const Fiber& core, int site, const void* pc, const char* kind, const char* message) {
  // Of several cores that fault at about the same time, the first by index is the one that a rerun finds again.
  if (core.state != Fiber::State::blocked) {
    if (faulted_core_ >= 0 && faulted_core_ < core.index) return;
    faulted_core_ = core.index;
    unstarted_.drop_from(core.block_idx);
    report.clear();
  }
  Dl_info library;
  const int64 offset = pc && dladdr(pc, &library) ? static_cast<const char*>(pc) - static_cast<char*>(library.dli_fbase) : -1;
  report += std::string(kind) + "\t" + core.label() + "\t" + std::to_string(site) + "\t" + std::to_string(offset) + "\t";
  report.append(message).push_back('\n');
}

void Fiber::fail(int site, const void* pc, const char* kind, const char* message) {
  {
    const std::lock_guard lock(launch->mutex);
    state = State::done;
    launch->record(*this, site, pc, kind, message);
    launch->stopped = true;
  }
  suspend(State::done);
  __builtin_unreachable();
}

void Fiber::take_turns() {
  if (launch->order != Order::free) suspend(State::yielded);
}

void Core::fault(int site, const char* kind, const char* format, ...) {
  char message[512];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  static_cast<Fiber*>(this)->fail(site, NPU_CALLER, kind, message);
}

void Core::refuel(int site, bool spinning) {
  Fiber& core = *static_cast<Fiber*>(this);
  Launch& launch = *core.launch;
  fuel_ = kFuel;
  if (launch.is_overdue()) {
    char message[80];
    std::snprintf(message, sizeof message, "this loop was still running after %g s", launch.timeout());
    core.fail(site, NPU_CALLER, "TIMEOUT", message);
  }
  if (spinning || launch.stopped || ++core.refuels % kRefuelsPerTurn == 0) {
    core.suspend(Fiber::State::yielded);
  } else if (launch.should_check_signals()) {
    // Back to the scheduler without losing the turn, so that the order of cores never depends on the clock.
    core.suspend(Fiber::State::paused);
  }
}

void Core::step(int site, const Operand* operands, int count) {
  Fiber& core = *static_cast<Fiber*>(this);
  core.take_turns();
  if (Observer* observer = core.launch->observer) observer->access(core, site, operands, count);
}

void Core::touch(int site, const Run& run) {
  if (Observer* observer = static_cast<Fiber*>(this)->launch->observer) observer->touch(*this, site, run);
}

uint8 Core::scalar_mark(int site) {
  Observer* observer = static_cast<Fiber*>(this)->launch->observer;
  return observer ? observer->scalar_mark(*this, site) : 0;
}

void Core::strand(int site, int64 thread) {
  if (Observer* observer = static_cast<Fiber*>(this)->launch->observer) observer->strand(*this, site, thread);
}

void Core::assigned(int site) {
  if (Observer* observer = static_cast<Fiber*>(this)->launch->observer) observer->assigned(*this, site);
}

void* Core::scratch(int slot, int64 bytes) {
  auto& slots = static_cast<Fiber*>(this)->arena->scratch;
  if (slot >= int(slots.size())) slots.resize(slot + 1);
  const size_t lines = bytes / sizeof(Arena::Line) + 1;
  if (slots[slot].size() < lines) slots[slot].resize(lines);
  return slots[slot].data();
}

}  // namespace npu

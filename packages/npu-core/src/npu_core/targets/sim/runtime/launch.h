// The state of one launch: its cores, which are fibers, and the scheduler that runs them on host threads.
#pragma once

#include <npu/sync_model.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "arguments.h"
#include "block_shares.h"
#include "context.h"
#include "deferred.h"
#include "spin_lock.h"

#define NPU_CALLER __builtin_return_address(0)

namespace npu {

struct Block;
class Launch;

// The runtime finishes each instruction before it starts the next, so nothing travels from a set to its wait.
struct InOrderPipes {
  struct Token {
    void join(Token) {}
  };
  using MeetingToken = Token;
  static constexpr size_t kFlagTokens = 1, kEventTokens = 1;
  static constexpr bool kTracksHolders = false;

  Token release(Pipe) { return {}; }
  void acquire(Pipe, Token) {}
  void barrier(Pipe) {}
  void drain() {}
  void contribute(Pipe, Token&) {}
  void learn(Pipe, Token) {}
};

// The instruction at which a core waits for other cores.
struct Wait {
  const Sync* sync;
  int site;
  const void* pc;
};

struct Fiber : Core {
  enum class State { ready, paused, yielded, blocked, done };

  Launch* launch;
  Block* block;
  Arena* arena = nullptr;
  char* memory[kSpaces];
  void *stack, *scheduler_stack;
  State state = State::ready;
  Wait wait;
  int refuels = 0;
  const char* last_read[8] = {};  // By pointer, modulo this length.
  int last_thread = -1;  // Its caches hold what this core used.
  sync_model::CoreSync<InOrderPipes> sync;
  Deferred deferred;

  void suspend(State next) {
    state = next;
    npu_switch_stack(&stack, scheduler_stack);
  }
  std::string label() const {
    return (unit == Unit::cube ? "cube core " : "vector core ") + std::to_string(block_idx * subblock_num + subblock_idx);
  }
  void add_fuel(int iterations) { fuel_ = iterations; }
  [[noreturn]] void fail(int site, const void* pc, const char* kind, const char* message);
  // In a launch with a fixed order, lets the other cores have their turn.
  void take_turns();
  // The caller holds the launch's mutex.
  bool is_wait_over() const;
};

struct Block {
  explicit Block(int size) : cores(size), unfinished(size) {}

  std::vector<Fiber> cores;
  int unfinished;
  sync_model::Events<InOrderPipes> events = {};
};

class Launch {
 public:
  Launch(const Program& program, const Request& request, const void* arguments, int64 block_dim, int threads);

  const Program& program;
  const void* const arguments;
  const int64 block_dim;
  const int block_size;
  Observer* const observer;
  const Order order;
  std::vector<Storage> storages;
  std::vector<OwnBytes> own;  // Both are by pointer.

  SpinLock mutex;  // Guards all that follows, and the events of the blocks.
  sync_model::Meetings<InOrderPipes> meetings;
  std::atomic<bool> stopped{false};
  std::atomic<bool> paused{false};  // It has run for long, and its threads have left it to look for an interrupt.
  bool interrupted = false;
  std::string report;  // A line for each core that is at fault: kind, core, site, pc and message, between tabs.

  void work(int thread);
  void resume();
  void wake_waiters();
  void record(const Fiber& core, int site, const void* pc, const char* kind, const char* message);
  void release_blocks();
  bool is_overdue() const;
  bool should_check_signals() const;
  double timeout() const { return timeout_; }

 private:
  // A thread builds and frees blocks while it does not hold the lock.
  struct Worker {
    int thread;
    std::unique_ptr<Block> fresh, finished;
  };

  Fiber* next_core(Worker&);
  bool can_start_block() const;
  bool start_block(Worker&);
  void after_turn(Fiber& core, Worker&);
  void idle(std::unique_lock<SpinLock>& lock);

  const double timeout_, started_;
  std::atomic<double> signals_checked_;
  std::vector<std::unique_ptr<Block>> resident_;
  std::vector<Fiber*> ready_, yielded_, blocked_;
  BlockShares unstarted_;
  int running_ = 0;
  int faulted_core_ = -1;
  std::atomic<uint64> progress_{0};
};

// What a blocked core waits for, in words.
std::string describe_wait(const Fiber& core);

// The core that this thread is running, if any.
Fiber*& current_core();

}  // namespace npu

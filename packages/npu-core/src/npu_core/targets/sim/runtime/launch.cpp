// The way in from Python: checks a launch, gives it workspaces and threads, and keeps its report.
#include "launch.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>

#include "output.h"

// OpenMP's threads are the pool. torch computes on the same ones, so neither side spins while the other works.
extern "C" int omp_get_thread_num();

namespace npu {
namespace {

struct Python {
  void* (*save_thread)();
  void (*restore_thread)(void*);
  int (*check_signals)();
} python;

constexpr int64 kMaxBlocks = 65535;

thread_local std::string last_report;
thread_local std::string tiling_fault;
thread_local void* python_thread;
std::mutex atomics_mutex;

// OpenMP's threads do not survive a fork, and it would wait for them.
bool forked = false;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { atomics_mutex.lock(); }, [] { atomics_mutex.unlock(); }, [] { atomics_mutex.unlock(), forked = true; });

std::string host_report(int site, const char* kind, const std::string& message) {
  return std::string(kind) + "\thost\t" + std::to_string(site) + "\t-1\t" + message + "\n";
}

Status refuse(const char* kind, const std::string& message) {
  last_report = host_report(-1, kind, message);
  return kFault;
}

bool written_arguments_overlap(const Program& program, const Storage* storages) {
  for (int i = 0; i < program.pointer_count; ++i) {
    for (int j = 0; j < program.pointer_count && program.pointers[i].written; ++j) {
      if (i != j && storages[i].begin < storages[j].end && storages[j].begin < storages[i].end) return true;
    }
  }
  return false;
}

struct Free {
  void operator()(char* memory) const { std::free(memory); }
};

}  // namespace

void lock_atomics() { atomics_mutex.lock(); }
void unlock_atomics() { atomics_mutex.unlock(); }

bool python_was_interrupted() {
  if (!python.check_signals) return false;
  void* thread = python_thread;  // A signal handler may launch kernels of its own.
  python.restore_thread(thread);
  const bool raised = python.check_signals() != 0;
  python_thread = python.save_thread();
  return raised;
}

void scalar_fault(int site, const char* kind, const char* message) {
  if (Fiber* core = current_core()) core->fail(site, NPU_CALLER, kind, message);
  if (tiling_fault.empty()) tiling_fault = host_report(site, kind, message);
}

Status launch(const Program& program, const Request& request, const void* arguments, int64 block_dim,
              const int64* workspace_bytes) {
  if (!tiling_fault.empty()) {
    last_report = tiling_fault;
    tiling_fault.clear();
    return kFault;
  }
  if (block_dim < 0 || block_dim > kMaxBlocks) {
    return refuse("BAD_LAUNCH", "block_dim is " + std::to_string(block_dim) + ", not from 0 to " + std::to_string(kMaxBlocks));
  }
  if (program.needs_distinct_arguments && written_arguments_overlap(program, request.storages())) return kAliased;

  Launch state(program, request, arguments, block_dim);
  std::vector<std::unique_ptr<char, Free>> workspaces;
  for (int i = 0; i < program.workspace_count; ++i) {
    const int64 bytes = workspace_bytes[i];
    char* data = bytes < 0 ? nullptr : static_cast<char*>(std::aligned_alloc(512, (uint64(bytes) / 512 + 1) * 512));
    if (!data) return refuse("OUT_OF_MEMORY", "a workspace of " + std::to_string(bytes) + " bytes cannot be allocated");
    workspaces.emplace_back(data);
    std::memset(data, 0xff, bytes);
    state.storages.push_back({data, data, data + bytes});
  }

  Observer* observer = request.observer;
  const bool alone = forked || request.threads <= 1 || block_dim * state.block_size <= 1 || request.order != Order::free ||
                     (observer && !observer->is_thread_safe());
  if (python.save_thread) python_thread = python.save_thread();
  if (observer) observer->launch_begin(program, state.storages.data(), block_dim);
  if (alone) {
    state.work(true);
  } else {
#pragma omp parallel num_threads(request.threads)
    state.work(omp_get_thread_num() == 0);
  }
  state.release_blocks();
  finish_output(state);
  if (observer) observer->launch_end(state.report.empty() && !state.interrupted);
  if (python.save_thread) python.restore_thread(python_thread);

  if (state.interrupted) return kInterrupted;
  if (state.report.empty()) return kDone;
  last_report = state.report;
  return kFault;
}

// With these, a launch lets other Python threads run, and ends at Ctrl-C.
extern "C" NPU_EXPORT void npu_attach_python(void* (*save)(), void (*restore)(void*), int (*check)()) {
  python = {save, restore, check};
}

extern "C" NPU_EXPORT const char* npu_last_report() { return last_report.c_str(); }

}  // namespace npu

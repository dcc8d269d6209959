// The way in from Python: checks a launch, queues it or gives it workspaces and threads, and keeps its report.
#include "launch.h"

#include <omp.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "output.h"
#include "python.h"
#include "queue.h"

namespace npu {
namespace {

constexpr int64 kMaxBlocks = 65535;
constexpr uint64 kWorkspaceAlignment = 512;

thread_local std::string tiling_fault;
std::mutex atomics_mutex;

// OpenMP's threads do not survive a fork, and it would wait for them.
bool forked = false;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { atomics_mutex.lock(); }, [] { atomics_mutex.unlock(); }, [] { atomics_mutex.unlock(), forked = true; });

std::string host_report(int site, const char* kind, const std::string& message) {
  return std::string(kind) + "\thost\t" + std::to_string(site) + "\t-1\t" + message + "\n";
}

Status refuse(const char* kind, const std::string& message) {
  last_report() = host_report(-1, kind, message);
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

uint64 padded(int64 bytes) { return (uint64(bytes) / kWorkspaceAlignment + 1) * kWorkspaceAlignment; }

std::vector<int64> copy_of(const void* data, size_t bytes) {
  std::vector<int64> words(bytes / sizeof(int64) + 1);
  std::memcpy(words.data(), data, bytes);
  return words;
}

Status run_now(const Program& program, const Request& request, const void* arguments, int64 block_dim,
               const int64* workspace_bytes, char* workspace) {
  Observer* observer = request.observer;
  const bool alone = forked || request.threads <= 1 || block_dim * program.block_size() <= 1 || request.order != Order::free ||
                     (observer && !observer->is_thread_safe());
  Launch state(program, request, arguments, block_dim, alone ? 1 : int(request.threads));
  for (int i = 0; i < program.workspace_count; workspace += padded(workspace_bytes[i++])) {
    std::memset(workspace, kPoison, workspace_bytes[i]);
    state.storages.push_back({workspace, workspace, workspace + workspace_bytes[i], workspace_bytes[i]});
    state.own.emplace_back(state.storages.back(), nullptr);
  }

  const WithoutGil released;
  if (observer) observer->launch_begin(program, state.storages.data(), block_dim);
  bool has_ended = false;
  // A signal's handler that waits for the device calls this again, while the launch is paused for it.
  const std::function<Status()> finish = [&]() -> Status {
    while (!has_ended) {
      state.resume();
      if (alone) {
        state.work(0);
      } else {
        // OpenMP's threads are the pool. torch computes on the same ones, so neither side spins while the other works.
#pragma omp parallel num_threads(request.threads)
        state.work(omp_get_thread_num());
      }
      if (!state.stopped) {
        if (!should_stop(finish) || has_ended) continue;
        state.interrupted = true;
      }
      has_ended = true;
      state.release_blocks();
      finish_output(state);
      const bool has_failed = state.interrupted || !state.report.empty();
      if (observer) observer->launch_end(!has_failed);
      if (has_failed) poison_outputs(program, request);
    }
    if (state.report.empty()) return state.interrupted ? kInterrupted : kDone;
    last_report() = state.report;
    return kFault;
  };
  return finish();
}

}  // namespace

void lock_atomics() { atomics_mutex.lock(); }
void unlock_atomics() { atomics_mutex.unlock(); }

void scalar_fault(int site, const char* kind, const char* message) {
  if (Fiber* core = current_core()) core->fail(site, NPU_CALLER, kind, message);
  if (tiling_fault.empty()) tiling_fault = host_report(site, kind, message);
}

Status submit(const Program& program, const Request& request, Status (*tile_and_launch)(const Request*)) {
  if (program.needs_distinct_arguments && written_arguments_overlap(program, request.storages())) return kAliased;
  if (const Status status = admit(program, request); status != kDone) return status;
  if (request.queuing != Queuing::tiling) return tile_and_launch(&request);
  return enqueue(program, request, [=](const Request& kept) { return tile_and_launch(&kept); });
}

Status check_tiling(int64 block_dim) {
  if (!tiling_fault.empty()) {
    last_report() = std::exchange(tiling_fault, {});
    return kFault;
  }
  if (block_dim >= 0 && block_dim <= kMaxBlocks) return kDone;
  return refuse("BAD_LAUNCH", "block_dim is " + std::to_string(block_dim) + ", not from 0 to " + std::to_string(kMaxBlocks));
}

Status allocate_workspace(const Program& program, const int64* workspace_bytes, char** workspace) {
  *workspace = nullptr;
  uint64 total = 0;
  int64 largest = 0;
  for (int i = 0; i < program.workspace_count; ++i) {
    if (uint64(workspace_bytes[i]) > uint64(largest)) largest = workspace_bytes[i];
    total += padded(workspace_bytes[i]);
  }
  if (uint64(largest) >> 48 == 0 && total) *workspace = static_cast<char*>(std::aligned_alloc(kWorkspaceAlignment, total));
  if (*workspace || !program.workspace_count) return kDone;
  return refuse("OUT_OF_MEMORY", "a workspace of " + std::to_string(largest) + " bytes cannot be allocated");
}

Status launch(const Program& program, const Request& request, const void* arguments, int64 block_dim,
              const int64* workspace_bytes, char* workspace) {
  if (check_tiling(block_dim) != kDone) return kFault;
  if (!workspace && allocate_workspace(program, workspace_bytes, &workspace) != kDone) return kFault;
  const auto owned = workspace ? std::shared_ptr<char>(workspace, std::free) : nullptr;
  if (request.queuing == Queuing::none) return run_now(program, request, arguments, block_dim, workspace_bytes, workspace);
  return enqueue(program, request, [&program, block_dim, owned, arguments = copy_of(arguments, program.argument_bytes),
                                    sizes = std::vector(workspace_bytes, workspace_bytes + program.workspace_count)](const Request& kept) {
    return run_now(program, kept, arguments.data(), block_dim, sizes.data(), owned.get());
  });
}

}  // namespace npu

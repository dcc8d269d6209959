// The pool as torch sees it: device memory, pinned memory, and the memory of CPU kernels that work
// for the device.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "recording.h"

namespace npu_device {

constexpr int kPoison = 0xff;

inline void free_block(void* data) { Pool::get().give_back(data); }

inline c10::DataPtr take_block(int arena, size_t bytes, bool for_device, c10::Device device, int64_t pool = chosen_pool) {
  void* data = Pool::get().take(arena, bytes, for_device, pool);
  forget_failures(data, bytes);
  return {data, data, &free_block, device};
}

// While one lives, the caller promises to write all of what this thread allocates.
struct WrittenWhole {
  static inline thread_local bool is_promised = false;

  WrittenWhole() : outer(std::exchange(is_promised, true)) {}
  ~WrittenWhole() { is_promised = outer; }
  const bool outer;
};

inline void fill_with_poison(void* data, size_t bytes, bool on_device) {
  if (on_device) wait_for_queued_work();  // A queued kernel may be the block's last user.
  forget_failures(data, bytes);
  std::memset(data, kPoison, bytes);
  Pool::get().set_writes(data, 0);
}

// Memory that a user may get unwritten is filled with poison, which is NaN in every float type. A recycled block would
// otherwise hold an earlier result, and a kernel that writes nothing could pass its test.
inline c10::DataPtr take_poisoned(int arena, size_t bytes, c10::Device device) {
  const int64_t graph_pool = arena == kPinned ? RecordingStreams::kNotRecording : RecordingStreams::pool(arena);
  if (void* block = graph_pool > 0 ? Pool::get().take_retained(arena, bytes, graph_pool) : nullptr) {
    c10::DataPtr data(block, block, &free_block, device);
    // Earlier tasks write this block at each replay, so the poison is a task too.
    if (!WrittenWhole::is_promised)
      record_task("aten::empty", arena, [held = hold(block, bytes, device)] { fill_with_poison(held.mutable_data(), held.nbytes(), true); });
    return data;
  }
  c10::DataPtr data = take_block(arena, bytes, true, device, graph_pool > 0 ? graph_pool : chosen_pool);
  // On a stream that records, the promised write does not come until the task runs.
  const bool is_written_now = WrittenWhole::is_promised && !RecordingStreams::any();
  if (data && !is_written_now) fill_with_poison(data.get(), bytes, arena != kPinned);
  return data;
}

// One block has been given all that another holds, which may include poison.
inline void note_copy(const void* to, const void* from) {
  Pool& pool = Pool::get();
  const int64_t writes = pool.writes(from);
  pool.set_writes(to, writes <= 0 ? writes : std::max<int64_t>(pool.writes(to), 0) + 1);
}

// Has a stream that records copy the start of one block into another.
inline void record_block_copy(const c10::Storage& to, const c10::Storage& from) {
  const size_t bytes = std::min(to.nbytes(), from.nbytes());
  if (!bytes) return;
  record_task("aten::copy_", to.device().index(), [to = hold(to), from = hold(from), bytes] {
    wait_for_queued_work();
    check_finished(from.data(), bytes);
    std::memcpy(to.mutable_data(), from.data(), bytes);
    Pool::get().note_write(to.data());
  });
}

inline Ledger::Stats stats_of(int arena) {
  return Pool::get().with_ledger(arena, [](Ledger& ledger) { return ledger.stats; });
}

inline void reset_stats(int arena, void (Stat::*reset)()) {
  Pool::get().with_ledger(arena, [&](Ledger& ledger) { ledger.reset(reset); });
}

struct DeviceAllocator final : c10::DeviceAllocator {
  static DeviceAllocator* get() {
    static auto* allocator = new DeviceAllocator;
    return allocator;
  }

  c10::DataPtr allocate(size_t bytes) override { return take_poisoned(current_device, bytes, {kNpu, current_device}); }
  c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    wait_for_queued_work();
    check_finished(from, bytes);
    default_copy_data(to, from, bytes);
    note_copy(to, from);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { Pool::get().empty_cache(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  Ledger::Stats getDeviceStats(c10::DeviceIndex device) override { return stats_of(resolve(device)); }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    reset_stats(resolve(device), &Stat::reset_accumulated);
  }
  void resetPeakStats(c10::DeviceIndex device) override { reset_stats(resolve(device), &Stat::reset_peak); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return Pool::get().with_ledger(resolve(device), [](Ledger& ledger) { return std::pair(ledger.unreserved(), ledger.limits.total); });
  }
};

struct PinnedAllocator final : at::HostAllocator {
  static PinnedAllocator* get() {
    static auto* allocator = new PinnedAllocator;
    return allocator;
  }

  c10::DataPtr allocate(size_t bytes) override { return take_poisoned(kPinned, bytes, c10::kCPU); }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
  bool record_event(void* data, void*, c10::Stream) override { return Pool::get().is_in_arena(kPinned, data); }
  void empty_cache() override { Pool::get().empty_cache(); }
  at::HostStats get_stats() override {
    const auto pool = stats_of(kPinned);
    at::HostStats stats;
    stats.active_requests = pool.active[0];
    stats.active_bytes = pool.active_bytes[0];
    stats.allocations = pool.segment[0];
    stats.allocated_bytes = pool.reserved_bytes[0];
    return stats;
  }
  void reset_accumulated_stats() override { reset_stats(kPinned, &Stat::reset_accumulated); }
  void reset_peak_stats() override { reset_stats(kPinned, &Stat::reset_peak); }
};

// The figures of `host_memory_stats` in memory.py, in its order.
inline std::vector<int64_t> list_pinned_stats() {
  const Ledger::Stats stats = stats_of(kPinned);
  std::vector<int64_t> figures;
  for (const Stat& stat : {stats.segment[0], stats.reserved_bytes[0], stats.active[0], stats.active_bytes[0]})
    figures.insert(figures.end(), {stat.current, stat.peak, stat.allocated, stat.freed});
  return figures;
}

// Stands in front of torch's CPU allocator. While a thread runs a CPU kernel for a device, its
// allocations come from that device's arena, so results become device tensors without a copy.
// All other allocations go to the allocator that was there before.
struct HostRouter final : c10::Allocator {
  static inline thread_local int arena = -1;
  static inline thread_local bool poisons = false;  // Set while a script asks for unwritten memory.
  static inline c10::Allocator* stock = nullptr;

  // A CPU kernel does not say which of its allocations are results. So the first that the device has no room for calls this,
  // which finds out, and throws before the host is asked.
  static inline thread_local c10::function_ref<void()> when_short;

  struct Scope {
    explicit Scope(int device, c10::function_ref<void()> check = {})
        : outer(std::exchange(arena, device)), outer_check(std::exchange(when_short, check)) {}
    ~Scope() { arena = outer, when_short = outer_check; }
    const int outer;
    const c10::function_ref<void()> outer_check;
  };

  static HostRouter* get() {
    static auto* allocator = new HostRouter;
    return allocator;
  }

  static void install() {
    stock = c10::GetCPUAllocator();
    c10::SetCPUAllocator(get(), std::numeric_limits<uint8_t>::max());
  }

  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kWorthAsking = 1 << 20;  // A smaller result is refused when it becomes a device tensor.
    if (bytes > kWorthAsking && when_short && !is_inside_kernel &&
        bytes > Pool::get().with_ledger(arena, [](Ledger& ledger) { return ledger.room(); }))
      std::exchange(when_short, {})();
    c10::DataPtr data = arena < 0 ? stock->allocate(bytes) : take_block(arena, bytes, false, c10::kCPU);
    if (poisons && data) std::memset(data.get(), kPoison, bytes);
    return data;
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) {
      if (!Pool::get().give_back(data)) stock->raw_deallocate(data);
    };
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace npu_device

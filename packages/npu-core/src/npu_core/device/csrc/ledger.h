// One device's memory as a script sees it: the statistics, and the limit that the chip sets.
//
// It describes a caching allocator that never fragments. So `reserved` is the most that has been in use since the cache
// was last emptied, whatever blocks the host holds.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <limits>

namespace npu_device {

using c10::CachingAllocator::format_size;
using c10::CachingAllocator::Stat;

constexpr size_t kAlignment = 512;

inline size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

struct MemoryLimits {
  size_t total = std::numeric_limits<int64_t>::max();
  size_t allowed = total;  // Less than `total` after `set_per_process_memory_fraction`.
  size_t padding = 0;      // torch_npu adds this to every request.
};

class Ledger {
 public:
  using Stats = c10::CachingDeviceAllocator::DeviceStats;

  MemoryLimits limits;
  Stats stats;

  // What a request takes of the device's memory.
  size_t charge(size_t bytes) const { return round_up(bytes + limits.padding, kAlignment); }

  size_t room() const { return limits.allowed - std::min(limits.allowed, in_use(kAll)); }

  size_t unreserved() const { return limits.total - std::min<size_t>(limits.total, stats.reserved_bytes[kAll].current); }

  // Up to the full stop, the message is torch_npu's (NPUCachingAllocator.cpp), which scripts match.
  void require_room(int device, size_t bytes) {
    if (bytes <= room() && charge(bytes) <= room()) return;
    empty_cache();
    ++stats.num_alloc_retries, ++stats.num_ooms;
    const std::string allocated = format_size(stats.allocated_bytes[kAll].current);
    TORCH_CHECK_WITH(OutOfMemoryError, false, "NPU out of memory. Tried to allocate ", format_size(bytes), " (NPU ", device, "; ",
                     format_size(limits.total), " total capacity; ", allocated, " already allocated; ", allocated,
                     " current active; ", format_size(unreserved()), " free; ",
                     limits.allowed < limits.total ? format_size(limits.allowed) + " allowed; " : "",
                     format_size(stats.reserved_bytes[kAll].current), " reserved in total by PyTorch).");
  }

  // A tensor gets or gives up a block.
  void count(size_t bytes, size_t charged, bool up) {
    for (size_t kind : {kAll, kind_of(charged)}) {
      for (auto* array : {&stats.allocation, &stats.active}) change((*array)[kind], 1, up);
      for (auto* array : {&stats.allocated_bytes, &stats.active_bytes}) change((*array)[kind], charged, up);
      change(stats.requested_bytes[kind], bytes, up);
    }
    if (!up) return;
    const size_t kind = kind_of(charged), reserved = stats.reserved_bytes[kind].current;
    if (in_use(kind) <= reserved) return;
    if (stats.reserved_bytes[kAll].current + in_use(kind) - reserved > limits.allowed) {
      ++stats.num_alloc_retries;
      reserve_what_is_in_use(kind == kSmall ? kLarge : kSmall);
    }
    reserve_what_is_in_use(kind);
  }

  // A captured graph keeps a block that no tensor has. It stays reserved, and no eager operator can get it.
  void retain(size_t charged, bool up) {
    for (size_t kind : {kAll, kind_of(charged)}) change(retained_bytes_[kind], charged, up), change(retained_blocks_[kind], 1, up);
  }

  void empty_cache() {
    for (size_t kind : {kSmall, kLarge}) reserve_what_is_in_use(kind);
  }

  void reset(void (Stat::*reset)()) {
    for (auto* array : {&stats.allocation, &stats.segment, &stats.active, &stats.allocated_bytes,
                        &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes})
      for (Stat& stat : *array) (stat.*reset)();
    if (reset == &Stat::reset_accumulated) stats.num_alloc_retries = stats.num_ooms = stats.num_device_alloc = stats.num_device_free = 0;
  }

 private:
  using StatType = c10::CachingAllocator::StatType;
  static constexpr size_t kAll = size_t(StatType::AGGREGATE), kSmall = size_t(StatType::SMALL_POOL), kLarge = size_t(StatType::LARGE_POOL);

  static size_t kind_of(size_t charged) { return charged <= (1 << 20) ? kSmall : kLarge; }
  static void change(Stat& stat, size_t amount, bool up) { up ? stat.increase(amount) : stat.decrease(amount); }

  size_t in_use(size_t kind) const { return stats.allocated_bytes[kind].current + retained_bytes_[kind].current; }

  // Each block that a tensor or a graph has counts as a segment of its own.
  void reserve_what_is_in_use(size_t kind) {
    const int64_t bytes = in_use(kind) - stats.reserved_bytes[kind].current;
    const int64_t segments = stats.allocation[kind].current + retained_blocks_[kind].current - stats.segment[kind].current;
    for (size_t each : {kAll, kind}) {
      change(stats.reserved_bytes[each], std::abs(bytes), bytes > 0);
      change(stats.segment[each], std::abs(segments), segments > 0);
    }
    if (bytes) ++(bytes > 0 ? stats.num_device_alloc : stats.num_device_free);
  }

  c10::CachingAllocator::StatArray retained_bytes_, retained_blocks_;
};

}  // namespace npu_device

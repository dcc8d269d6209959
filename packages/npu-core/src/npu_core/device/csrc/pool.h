// Blocks of host memory that are kept when they are freed: page faults on a fresh output can cost
// several times the kernel that fills it.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "ledger.h"
#include "state.h"

namespace npu_device {

constexpr int kPinned = kMaxDevices;  // Pinned host memory has an arena after those of the devices.
constexpr int64_t kNotPoisoned = -1;

inline size_t host_memory() { return size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

// The `MemPool` that this thread's new tensors belong to, or 0.
inline thread_local int64_t chosen_pool = 0;

class Pool {
 public:
  // Never destroyed: tensors outlive static destructors.
  static Pool& get() {
    static Pool* pool = new Pool;
    return *pool;
  }

  // A block is counted only once it backs a tensor of the script's. The temporaries of CPU kernels are not, so the
  // statistics do not depend on the host's libraries.
  void* take(int arena_index, size_t bytes, bool for_device, int64_t pool) {
    if (bytes == 0) return nullptr;
    std::lock_guard lock(mutex_);
    Arena& arena = arenas_[arena_index];
    const bool counted = for_device && !is_inside_kernel;
    if (counted) arena.ledger.require_room(arena_index, bytes);
    return hand_out(bytes <= host_bytes_ ? reuse_or_reserve(arena, capacity(bytes), for_device) : nullptr,
                    {.bytes = bytes, .arena = arena_index, .pool = pool}, counted);
  }

  // A block that the tasks of a graph in this pool still use, though no tensor has it. Later tasks may use it again, as on
  // a chip. Null if there is none of this size.
  void* take_retained(int arena_index, size_t bytes, int64_t pool) {
    std::lock_guard lock(mutex_);
    if (bytes == 0 || bytes > host_bytes_) return nullptr;
    const auto found = retained_.lower_bound({pool, arena_index, capacity(bytes), nullptr});
    if (found == retained_.end() || *found != Retained{pool, arena_index, capacity(bytes), std::get<void*>(*found)}) return nullptr;
    void* data = std::get<void*>(*found);
    Block& block = *find(data);
    stop_retaining(data, block);
    block.bytes = bytes, block.is_freed = false;
    count(block);
    return data;
  }

  // A block that stays one memory across a fork. It is never reused, since another process may still have it.
  void* take_shared(int arena_index, size_t bytes) {
    std::lock_guard lock(mutex_);
    void* data = mmap(nullptr, capacity(bytes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return hand_out(data == MAP_FAILED ? nullptr : data, {.bytes = bytes, .arena = arena_index, .shared = true}, true);
  }

  // Makes an uncounted block that of a device tensor. False when `data` is no such block of this arena.
  bool adopt(int arena_index, void* data) {
    std::lock_guard lock(mutex_);
    Block* block = find(data);
    if (!block || block->arena != arena_index || block->charged || block->is_freed) return false;
    if (is_inside_kernel) return true;
    arenas_[arena_index].ledger.require_room(arena_index, block->bytes);
    count(*block);
    return true;
  }

  // False when `data` is not from the pool.
  bool give_back(void* data) {
    std::lock_guard lock(mutex_);
    Block* block = find(data);
    if (!block) return false;
    Ledger& ledger = arenas_[block->arena].ledger;
    const size_t charged = std::exchange(block->charged, 0);
    if (charged) ledger.count(block->bytes, charged, false);
    block->is_freed = true;
    if (!block->holders) {
      retire(data, *block);
    } else if (charged && (block->pool || block->arena == kPinned) && !block->shared) {
      ledger.retain(block->retained = charged, true);
      retained_.insert({block->pool, block->arena, capacity(block->bytes), data});
    }
    return true;
  }

  // A recorded task keeps a block from eager use until it releases it. False when `data` is not from the pool.
  bool hold(const void* data) {
    std::lock_guard lock(mutex_);
    Block* block = find(data);
    return block && ++block->holders;
  }
  void release(void* data) {
    std::lock_guard lock(mutex_);
    Block& block = *find(data);
    if (--block.holders || !block.is_freed) return;
    stop_retaining(data, block);
    retire(data, block);
  }

  bool is_in_arena(int arena_index, const void* data) {
    std::lock_guard lock(mutex_);
    const Block* block = find(data);
    return block && block->arena == arena_index;
  }

  bool is_shared(const void* data) {
    std::lock_guard lock(mutex_);
    const Block* block = find(data);
    return block && block->shared;
  }

  // The number of writes to a block since it was filled with poison, or kNotPoisoned. With it the sanitizer can tell
  // poison from a value that has the same bits, such as the integer -1.
  int64_t writes(const void* data) {
    std::lock_guard lock(mutex_);
    const Block* block = find(data);
    return block ? block->writes : kNotPoisoned;
  }
  void set_writes(const void* data, int64_t writes) {
    std::lock_guard lock(mutex_);
    if (Block* block = find(data)) block->writes = writes;
  }
  void note_write(const void* data) {
    std::lock_guard lock(mutex_);
    if (Block* block = find(data)) {
      block->waits_before_write = host_waits;
      if (block->writes != kNotPoisoned) ++block->writes;
    }
  }
  // The value of `host_waits` at a block's last write, or -1 if nothing has written it.
  int64_t waits_before_write(const void* data) {
    std::lock_guard lock(mutex_);
    const Block* block = find(data);
    return block && block->writes != 0 ? block->waits_before_write : -1;
  }

  void empty_cache() {
    wait_for_queued_work();
    std::lock_guard lock(mutex_);
    release_idle();
    for (Arena& arena : arenas_) arena.ledger.empty_cache();
  }

  template <class Use>
  auto with_ledger(int arena_index, Use use) {
    std::lock_guard lock(mutex_);
    return use(arenas_[arena_index].ledger);
  }

  void require_room(int arena_index, size_t bytes) {
    with_ledger(arena_index, [&](Ledger& ledger) { ledger.require_room(arena_index, bytes); });
  }

  // Five numbers for each counted block of a device: its device, address, size, requested size and pool.
  std::vector<int64_t> list_blocks() {
    std::lock_guard lock(mutex_);
    std::vector<int64_t> rows;
    for (const auto& [data, block] : live_)
      if (block.charged && block.arena != kPinned)
        rows.insert(rows.end(), {block.arena, int64_t(data), int64_t(block.charged), int64_t(block.bytes), block.pool});
    return rows;
  }

 private:
  struct Block {
    size_t bytes;
    int arena;
    bool shared = false;
    int64_t pool = 0;
    size_t charged = 0;   // What the ledger has for it as allocated, or 0 if it is not counted.
    size_t retained = 0;  // What the ledger has for it as kept by a graph.
    int holders = 0;
    bool is_freed = false;
    int64_t writes = kNotPoisoned, waits_before_write = host_waits;
  };
  using Retained = std::tuple<int64_t, int, size_t, void*>;  // A block's pool, arena, capacity and address.
  struct Arena {
    ska::flat_hash_map<size_t, std::vector<void*>> idle;  // By capacity.
    Ledger ledger;
  };

  Pool() {
    // A data loader may fork while another thread allocates.
    auto unlock = [] { get().mutex_.unlock(); };
    pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
  }

  Block* find(const void* data) {
    const auto found = live_.find(const_cast<void*>(data));
    return found == live_.end() ? nullptr : &found->second;
  }

  void* hand_out(void* data, Block block, bool counted) {
    arenas_[block.arena].ledger.stats.num_ooms += data == nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, data, "NPU out of memory. Tried to allocate ", format_size(block.bytes),
                     ", for which the host has no room: the simulated devices live in its ", format_size(host_bytes_),
                     ", and hold ", format_size(held_bytes_), " of it.");
    if (counted) count(block);
    live_[data] = block;
    return data;
  }

  // Four sizes to each doubling, so that changing shapes still find blocks to reuse.
  static size_t capacity(size_t bytes) {
    const size_t power_below = size_t(1) << (63 - __builtin_clzll(bytes));
    return round_up(bytes, std::max(kAlignment, power_below / 4));
  }

  void retire(void* data, const Block block) {
    live_.erase(data);
    if (block.shared) {
      idle_shared_.emplace_back(data, block);
    } else {
      arenas_[block.arena].idle[capacity(block.bytes)].push_back(data);
      idle_bytes_ += capacity(block.bytes);
    }
    unmap_idle_shared();
  }

  void stop_retaining(void* data, Block& block) {
    if (retained_.erase({block.pool, block.arena, capacity(block.bytes), data}))
      arenas_[block.arena].ledger.retain(std::exchange(block.retained, 0), false);
  }

  void count(Block& block) {
    Ledger& ledger = arenas_[block.arena].ledger;
    block.charged = ledger.charge(block.bytes);
    ledger.count(block.bytes, block.charged, true);
  }

  // A queued kernel may still use an idle block. A new device tensor can have it all the same, since
  // whatever writes to that waits for the queue. A CPU kernel that is already running does not.
  void* reuse_or_reserve(Arena& arena, size_t size, bool for_device) {
    if (auto& idle = arena.idle[size]; !idle.empty() && (for_device || !queue.has_work)) {
      void* data = idle.back();
      idle.pop_back();
      idle_bytes_ -= size;
      return data;
    }
    // The host overcommits, so a cache that waited for a failed allocation would meet the OOM killer first.
    if (idle_bytes_ > host_bytes_ / 8 || held_bytes_ + size > host_bytes_) release_idle();
    if (held_bytes_ - idle_bytes_ + size > host_bytes_) return nullptr;
    void* data = reserve(size);
    if (!data) {
      release_idle();
      data = reserve(size);
    }
    if (data) held_bytes_ += size;
    return data;
  }

  // The rows of a tile lie far apart, and on small pages each would miss the host's TLB.
  static void* reserve(size_t size) {
    constexpr size_t kHugePage = 2 << 20;
    void* data = nullptr;
    if (posix_memalign(&data, size < kHugePage ? kAlignment : kHugePage, size) != 0) return nullptr;
    if (size >= kHugePage) madvise(data, size, MADV_HUGEPAGE);
    return data;
  }

  void unmap_idle_shared() {
    if (queue.has_work) return;
    for (const auto& [data, block] : idle_shared_) munmap(data, capacity(block.bytes));
    idle_shared_.clear();
  }

  void release_idle() {
    if (queue.has_work) return;
    unmap_idle_shared();
    for (Arena& arena : arenas_) {
      for (auto& [size, blocks] : arena.idle)
        for (void* data : blocks) std::free(data);
      arena.idle.clear();
    }
    held_bytes_ -= std::exchange(idle_bytes_, 0);
  }

  const size_t host_bytes_ = host_memory();
  std::mutex mutex_;
  Arena arenas_[kPinned + 1];
  ska::flat_hash_map<void*, Block> live_;
  std::set<Retained> retained_;
  std::vector<std::pair<void*, Block>> idle_shared_;  // A queued kernel may still use them.
  size_t held_bytes_ = 0, idle_bytes_ = 0;
};

}  // namespace npu_device

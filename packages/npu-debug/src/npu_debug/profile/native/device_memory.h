// What an access to GM costs its own core, and what all of them together ask of the L2 cache and of device memory.
#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "l2_cache.h"
#include "traffic.h"

namespace npu::profile {

// The `MemoryCosts` of costs.py.
struct MemoryCosts {
  Cycles hit_latency, miss_latency, least_transfer, least_burst;
  double gm_rate, l2_read_rate, l2_write_rate;
  int64 l2_bytes, line_bytes, scalar_cache_bytes;
};

// A pipe is taken up for `length`, and the result is there `latency` later.
struct Duration {
  Cycles length = 0, latency = 0;
};

class DeviceMemory {
 public:
  DeviceMemory(const MemoryCosts& costs, const Program& program, const Storage* storages) : costs_(costs), first_workspace_(program.pointer_count) {
    // Each storage gets an aligned address of its own, as on a chip, so that no figure depends on the host's allocator.
    for (int pointer = 0; pointer < program.pointer_count + program.workspace_count; ++pointer) {
      int first = 0;
      while (storages[first].begin != storages[pointer].begin) ++first;
      shifts_.push_back((int64(first + 1) << kStorageShift) - int64(storages[pointer].begin));
    }
  }

  // Adds one burst of a transfer that starts at `time`.
  void transfer(Duration& total, Cycles time, Cycles per_byte, const Burst& burst) {
    const int64 begin = burst.begin + shifts_[burst.pointer], end = burst.end + shifts_[burst.pointer];
    const bool is_miss = reach(time, begin, end, burst);
    // A burst that starts inside a sector and leaves it moves every line that it touches, whole.
    const int64 sectors = covering(begin, end, kSectorBytes);
    const bool is_misaligned = begin % kSectorBytes != 0 && sectors > kSectorBytes;
    const int64 bytes = is_misaligned ? covering(begin, end, costs_.line_bytes) : end - begin;
    if (is_misaligned) wasted_ += (bytes - sectors) / (is_miss ? costs_.gm_rate : costs_.l2_read_rate);
    if (total.length == 0) total.latency = burst.is_write ? costs_.hit_latency : read_latency(time, begin, is_miss);
    total.length += std::max(costs_.least_burst, bytes * per_byte);
  }

  // The cycles for which the scalar unit waits for its data cache. Each set of that drops its oldest line.
  Cycles scalar_access(int core, Cycles time, const Burst& burst) {
    const int64 line = (burst.begin + shifts_[burst.pointer]) / chip::kCacheLineBytes;
    std::vector<int64>& lines = scalar_caches_[core];
    lines.resize(costs_.scalar_cache_bytes / chip::kCacheLineBytes);
    const auto set = lines.begin() + line * kWays % lines.size(), found = std::find(set, set + kWays - 1, line);
    std::rotate(set, found, found + 1);
    if (std::exchange(*set, line) == line) return 0;
    const int64 begin = line * chip::kCacheLineBytes;
    return read_latency(time, begin, reach(time, begin, begin + chip::kCacheLineBytes, burst));
  }

  void finish(int core) { scalar_caches_.erase(core); }

  // How long the launch would take if the cores never kept memory waiting. The L2 cache reads and writes at once.
  Cycles cycles() {
    const Misses misses = l2_.misses(costs_.l2_bytes);
    const int64 fetched = std::min(misses.fetched, read_), written_back = std::min(misses.written_back, written_);
    const Cycles hits = std::max((read_ - fetched) / costs_.l2_read_rate, (written_ - written_back) / costs_.l2_write_rate);
    return (fetched + written_back) / costs_.gm_rate + hits + wasted_;
  }

 private:
  static constexpr int kStorageShift = 44, kWays = 4;
  static constexpr size_t kFetchesKept = 65521;  // A prime, so that no stride fills only some of the places.

  struct Fetch {
    int64 sector = -1;
    Cycles arrival = 0;
  };

  static int64 covering(int64 begin, int64 end, int64 unit) { return (ceil_div(end, unit) - begin / unit) * unit; }

  // A core that asks for what is still on its way waits as long as the one that missed it. Otherwise the core that the
  // simulator runs first would pay alone for all that cores share.
  Cycles read_latency(Cycles time, int64 address, bool is_miss) {
    const int64 sector = address / kSectorBytes;
    Fetch& fetch = fetches_[sector % fetches_.size()];
    if (is_miss) fetch = {sector, time + costs_.miss_latency};
    return fetch.sector == sector && time < fetch.arrival ? costs_.miss_latency : costs_.hit_latency;
  }

  // Returns whether the launch touches any of it for the first time.
  bool reach(Cycles time, int64 begin, int64 end, const Burst& burst) {
    const int64 first = begin / kSectorBytes, stop = ceil_div(end, kSectorBytes), before = sectors_.size;
    sectors_.add(first, stop);
    l2_.note(time, first, stop, !burst.is_write ? Access::read : burst.pointer < first_workspace_ ? Access::write : Access::write_workspace);
    (burst.is_write ? written_ : read_) += (stop - first) * kSectorBytes;
    return sectors_.size > before;
  }

  const MemoryCosts costs_;
  const int first_workspace_;
  std::vector<int64> shifts_;  // From the host's addresses to the model's, by pointer.
  std::map<int, std::vector<int64>> scalar_caches_;
  std::vector<Fetch> fetches_ = std::vector<Fetch>(kFetchesKept);
  ByteSet sectors_;
  L2Cache l2_;
  int64 read_ = 0, written_ = 0;  // In bytes of whole sectors.
  Cycles wasted_ = 0;
};

}  // namespace npu::profile

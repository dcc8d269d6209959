// How many bytes cross between the L2 cache and device memory.
//
// The simulator runs cores one after another, where a chip runs them side by side, and a cache's misses depend on the
// order. So accesses are noted with their modelled times, and played back in that order when the launch has ended.
#pragma once

#include <algorithm>
#include <list>
#include <unordered_map>
#include <vector>

#include "work.h"

namespace npu::profile {

constexpr int64 kSectorBytes = 128;  // What the cache fetches, by the counts of misses that the vendor's profiler gives.

// Nobody reads a workspace after the launch, so only what the cache has no room for must be written back.
enum class Access : uint8 { read, write, write_workspace };

struct Misses {
  int64 fetched = 0, written_back = 0;  // In bytes.
};

class L2Cache {
 public:
  // The sectors from `first` up to `stop`.
  void note(Cycles time, int64 first, int64 stop, Access access) {
    for (int64 count; first < stop; first += count) {
      count = std::min(stop - first, kPageSectors - first % kPageSectors);
      if (!is_sampled(first / kPageSectors)) continue;
      accesses_.push_back({time, first / kPageSectors, uint32(~0u >> (kPageSectors - count) << first % kPageSectors), access});
      while (accesses_.size() > kMostAccesses) thin_out();
    }
  }

  // The cache starts empty, and drops the page that was used longest ago. What is written to an argument reaches device
  // memory sooner or later, so it counts even if the launch ends first.
  Misses misses(int64 capacity) {
    std::stable_sort(accesses_.begin(), accesses_.end(), [](const Entry& a, const Entry& b) { return a.time < b.time; });
    const auto bytes = [this](uint32 sectors) { return __builtin_popcount(sectors) * kSectorBytes * sampling_; };
    std::list<Page> by_use;
    std::unordered_map<int64, std::list<Page>::iterator> pages;
    Misses misses;
    int64 held = 0;
    for (const Entry& entry : accesses_) {
      const auto [place, is_new] = pages.try_emplace(entry.page);
      if (is_new) place->second = by_use.insert(by_use.end(), {entry.page});
      else by_use.splice(by_use.end(), by_use, place->second);
      Page& page = by_use.back();
      if (entry.access == Access::read) misses.fetched += bytes(entry.sectors & ~page.present);
      else page.dirty |= entry.sectors, page.is_workspace = entry.access == Access::write_workspace;
      held += bytes(entry.sectors & ~page.present), page.present |= entry.sectors;
      for (; held > capacity; by_use.pop_front()) {
        const Page& oldest = by_use.front();
        held -= bytes(oldest.present), misses.written_back += bytes(oldest.dirty);
        pages.erase(oldest.number);
      }
    }
    for (const Page& page : by_use) misses.written_back += page.is_workspace ? 0 : bytes(page.dirty);
    return misses;
  }

 private:
  static constexpr int64 kPageSectors = 32;
  static constexpr size_t kMostAccesses = 1 << 19;

  struct Entry {
    Cycles time;
    int64 page;
    uint32 sectors;
    Access access;
  };
  struct Page {
    int64 number;
    uint32 present = 0, dirty = 0;
    bool is_workspace = false;
  };

  // A long launch follows one page in `sampling_`, through a cache that is smaller by as much. Multiples of the golden
  // ratio spread those pages evenly over any tensor.
  bool is_sampled(int64 page) const { return uint64(page) * 0x9e3779b97f4a7c15 <= threshold_; }

  void thin_out() {
    sampling_ *= 2, threshold_ /= 2;
    const auto is_dropped = [&](const Entry& entry) { return !is_sampled(entry.page); };
    accesses_.erase(std::remove_if(accesses_.begin(), accesses_.end(), is_dropped), accesses_.end());
  }

  std::vector<Entry> accesses_;
  int64 sampling_ = 1;
  uint64 threshold_ = ~0ull;
};

}  // namespace npu::profile

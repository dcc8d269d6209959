// A value for every byte of a memory, kept as ranges. Threads may share it.
#pragma once

#include <npu/base.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace npu::sanitizer {

// For short holds. A fiber never gives up its thread inside an observer.
class SpinLock {
 public:
  void lock() {
    for (int tries = 0; taken_.exchange(true, std::memory_order_acquire); ++tries) {
      if (tries > 64) sched_yield();
    }
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> taken_{false};
};

template <class Value>
class RangeMap {
 public:
  explicit RangeMap(int64 size) : groups_((size >> kGroupShift) + 1) {}
  ~RangeMap() {
    for (auto& group : groups_) delete[] group.load();
  }

  // Replaces each value from `begin` up to `end` by change(value, its first byte there).
  template <class Change>
  void update(int64 begin, int64 end, Change change) {
    for (int64 start = begin & -kPage; start < end; start += kPage) {
      Page& page = page_at(start);
      const std::lock_guard lock(page.lock);
      auto& ranges = page.ranges;
      const int from = int(std::max(begin - start, 0ll)), to = int(std::min(end - start, kPage));
      if (ranges.empty()) {
        ranges.reserve(to - from == kPage ? 1 : 4);
        ranges.push_back({int(kPage), Value{}});
      }
      const size_t first = split(ranges, 0, from), last = split(ranges, first, to);
      for (size_t i = first; i < last; ++i) ranges[i].value = change(ranges[i].value, start + (i ? ranges[i - 1].end : 0));
      merge(ranges, first ? first - 1 : 0, std::min(last + 1, ranges.size()));
    }
  }

  // Whether test(value) holds for any byte from `begin` up to `end` that was ever updated.
  template <class Test>
  bool any(int64 begin, int64 end, Test test) {
    for (int64 start = begin & -kPage; start < end; start += kPage) {
      Page& page = page_at(start);
      const std::lock_guard lock(page.lock);
      for (size_t i = find(page.ranges, 0, int(std::max(begin - start, 0ll))); i < page.ranges.size(); ++i) {
        if (test(page.ranges[i].value)) return true;
        if (start + page.ranges[i].end >= end) break;
      }
    }
    return false;
  }

  // Calls visit(begin, end, value), in order, for the ranges that were ever updated. No thread may update meanwhile.
  template <class Visit>
  void visit(int64 begin, int64 end, Visit visit) const {
    for (int64 start = begin & -kPage; start < end; start += kPage) {
      const Page* group = groups_[start >> kGroupShift].load();
      if (!group) continue;
      const auto& ranges = group[start / kPage % kGroupPages].ranges;
      for (size_t i = find(ranges, 0, int(std::max(begin - start, 0ll))); i < ranges.size(); ++i) {
        const int64 from = std::max(begin, start + (i ? ranges[i - 1].end : 0));
        if (from >= end) break;
        visit(from, std::min(end, start + ranges[i].end), ranges[i].value);
      }
    }
  }

 private:
  // Pages keep the cost of a split small, and let threads work side by side.
  static constexpr int kGroupShift = 18;
  static constexpr int64 kPage = 4096, kGroupPages = (1 << kGroupShift) / kPage;

  struct Range {
    int end;
    Value value;
  };
  struct Page {
    SpinLock lock;
    std::vector<Range> ranges;
  };

  Page& page_at(int64 start) {
    auto& slot = groups_[start >> kGroupShift];
    Page* group = slot.load();
    if (!group) {
      Page* made = new Page[kGroupPages];
      if (slot.compare_exchange_strong(group, made)) group = made;
      else delete[] made;
    }
    return group[start / kPage % kGroupPages];
  }

  static size_t find(const std::vector<Range>& ranges, size_t from, int at) {
    const auto before = [at](const Range& range) { return range.end <= at; };
    return std::partition_point(ranges.begin() + from, ranges.end(), before) - ranges.begin();
  }

  // Makes a range start at `at`, and returns its index.
  static size_t split(std::vector<Range>& ranges, size_t from, int at) {
    const size_t i = find(ranges, from, at);
    if (i == ranges.size() || at == (i ? ranges[i - 1].end : 0)) return i;
    ranges.insert(ranges.begin() + i, Range{at, ranges[i].value});
    return i + 1;
  }

  static void merge(std::vector<Range>& ranges, size_t first, size_t last) {
    size_t kept = first;
    for (size_t i = first + 1; i < last; ++i) {
      if (ranges[i].value == ranges[kept].value) ranges[kept].end = ranges[i].end;
      else if (++kept != i) ranges[kept] = std::move(ranges[i]);
    }
    ranges.erase(ranges.begin() + kept + 1, ranges.begin() + last);
  }

  std::vector<std::atomic<Page*>> groups_;
};

}  // namespace npu::sanitizer

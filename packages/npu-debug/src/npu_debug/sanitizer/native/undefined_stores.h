// Which store left undefined values in each byte of a kernel's arguments.
//
// A kernel may store a tile that is not yet full, and overwrite those rows in a later turn of its loop. So a store is
// reported only if some of its undefined bytes are still there when the launch ends.
#pragma once

#include <map>
#include <memory>

#include "findings.h"
#include "range_map.h"

namespace npu::sanitizer {

struct UndefinedStore {
  int64 number;  // It counts up through the launch.
  Place place;
  Texts texts;
};

class UndefinedStores {
 public:
  using Store = std::shared_ptr<const UndefinedStore>;

  explicit UndefinedStores(int64 size) : stores_(size) {}

  // Whether there has been such a store. Most launches have none, and then their writes need not come here.
  bool is_used() const { return is_used_.load(std::memory_order_acquire); }

  // Bytes that are undefined already keep their store: an atomic add to them is not what spoiled them.
  void add(int64 begin, int64 end, const Store& store) {
    is_used_.store(true, std::memory_order_release);
    stores_.update(begin, end, [&](const Store& earlier, int64) { return earlier ? earlier : store; });
  }

  void overwrite(int64 begin, int64 end) {
    stores_.update(begin, end, [](const Store&, int64) { return Store(); });
  }

  void report(int64 size, Findings& findings) const {
    if (!is_used()) return;
    std::map<int64, Store> left;
    stores_.visit(0, size, [&](int64, int64, const Store& store) {
      if (store) left.try_emplace(store->number, store);
    });
    for (const auto& entry : left) findings.error("UNINITIALIZED_READ", entry.second->place, [&] { return entry.second->texts; });
  }

 private:
  RangeMap<Store> stores_;
  std::atomic<bool> is_used_{false};
};

}  // namespace npu::sanitizer

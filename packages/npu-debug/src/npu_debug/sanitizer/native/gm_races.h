// Races in GM. Every core reaches it, and most of its bytes are touched once.
#pragma once

#include <utility>

#include "races.h"
#include "range_map.h"

namespace npu::sanitizer {

// The accesses to some bytes that a later one can still race with. Bytes with the same history share one.
struct History {
  Stamp write;                // The last plain write.
  Stamp change;               // The last write or atomic add.
  std::vector<Stamp> others;  // The reads and atomic adds since `write`, less those that a later one stands for.

  // The rest serves kernels whose cores may store equal values. With the two lists, each unordered pair of accesses that
  // are not such stores is found, in whatever order the host's threads bring them.
  bool has_value = false;               // Whether the value that `write` gave is known.
  std::vector<Stamp> twins = {};        // Other cores' stores of that value, which `write` is not ordered with.
  std::vector<Stamp> overwritten = {};  // The reads and other values that came before it. A further twin must follow them.
};

// How a store's bytes compare with those of the last one.
enum class Stored { unknown, changed, same };

using SharedHistory = std::shared_ptr<const History>;

// Applies one operand to the ranges that it touches. Each distinct history is checked and extended only once.
class GmAccess {
 public:
  // `last_write` is the core's own: writes of one epoch share it, so that their ranges merge.
  // With `isolated`, blocks can never be ordered, because the chip cannot hold them all at once.
  GmAccess(CheckedAccess& touch, RangeMap<SharedHistory>& map, int64 pointer_offset, SharedHistory& last_write, bool isolated)
      : touch_(touch), map_(map), pointer_offset_(pointer_offset), last_write_(last_write), isolated_(isolated) {}

  void operator()(int64 begin, int64 end, Stored stored = Stored::unknown) {
    map_.update(begin, end, [this, stored](const SharedHistory& before, int64 byte) -> const SharedHistory& {
      const bool is_same = stored == Stored::same && before && before->has_value;
      for (int i = 0; i < std::min(seen_, kRemembered); ++i) {
        if (transitions_[i].before == before && transitions_[i].is_same == is_same) return transitions_[i].after;
      }
      if (before) check(*before, byte - pointer_offset_, is_same);
      Transition& transition = transitions_[seen_++ % kRemembered];
      const bool has_value = stored != Stored::unknown;
      transition = {before, has_value && before ? overwrite(*before, is_same) : extend(before, has_value), is_same};
      return transition.after;
    });
  }

 private:
  static constexpr int kRemembered = 4;

  struct Transition {
    SharedHistory before, after;
    bool is_same = false;
  };

  bool is_plain_write() const { return touch_.stamp.use != Use::read && touch_.stamp.use != Use::atomic; }

  void check(const History& history, int64 byte, bool is_same) {
    const auto is_unordered = [this](const Stamp& earlier) { return !touch_.is_after(earlier) || touch_.overtakes(earlier); };
    for (auto other = history.others.rbegin(); other != history.others.rend(); ++other) {
      if (other->use != touch_.stamp.use && is_unordered(*other)) return touch_.races_with(*other, byte);
    }
    const auto is_foreign = [this](const Stamp& earlier) { return earlier.core != touch_.stamp.core; };
    if (is_same) {
      for (const Stamp& earlier : history.overwritten) {
        if (is_foreign(earlier) && is_unordered(earlier)) return touch_.races_with(earlier, byte);
      }
    }
    const auto check_write = [&](const Stamp& write) {
      if (!is_unordered(write)) return;
      if (is_same && is_foreign(write)) touch_.stores_the_same_as(write, byte);
      else touch_.races_with(write, byte);
    };
    check_write(history.write);
    std::for_each(history.twins.begin(), history.twins.end(), check_write);
  }

  // For a store whose value is known.
  SharedHistory overwrite(const History& before, bool is_same) const {
    const auto after = std::make_shared<History>(History{touch_.stamp, touch_.stamp, {}, true});
    if (is_same) after->overwritten = before.overwritten;
    const auto follow = [&](const Stamp& earlier) {
      const auto is_alike = [&](const Stamp& other) { return other.core == earlier.core && other.pipe == earlier.pipe; };
      const auto alike = std::find_if(after->overwritten.begin(), after->overwritten.end(), is_alike);
      if (alike == after->overwritten.end()) after->overwritten.push_back(earlier);
      else if (alike->time < earlier.time) *alike = earlier;
    };
    const auto replace = [&](const Stamp& write) {
      if (!is_same && write.time) follow(write);
      if (is_same && !touch_.is_after(write)) after->twins.push_back(write);
    };
    std::for_each(before.others.begin(), before.others.end(), follow);
    std::for_each(before.twins.begin(), before.twins.end(), replace);
    replace(before.write);
    return after;
  }

  SharedHistory extend(const SharedHistory& before, bool has_value) {
    const Stamp& own = touch_.stamp;
    if (is_plain_write()) {
      if (!last_write_ || !(last_write_->write == own)) last_write_ = std::make_shared<History>(History{own, own, {}, has_value});
      return last_write_;
    }
    if (before && !before->others.empty() && before->others.back() == own) return before;
    const auto after = std::make_shared<History>();
    if (before) {
      after->write = before->write, after->change = before->change;
      after->has_value = before->has_value, after->twins = before->twins, after->overwritten = before->overwritten;
      after->others.reserve(before->others.size() + 1);
      bool has_other_block = false;
      for (const Stamp& other : before->others) {
        if (other.use == own.use && touch_.is_after(other)) continue;
        // One access of another block is then as good as all of them.
        if (other.use == own.use && isolated_ && !touch_.pipes.shares_block(other.core) && std::exchange(has_other_block, true)) continue;
        after->others.push_back(other);
      }
    }
    after->others.push_back(own);
    if (own.use == Use::atomic) after->change = own;
    return after;
  }

  CheckedAccess& touch_;
  RangeMap<SharedHistory>& map_;
  const int64 pointer_offset_;
  SharedHistory& last_write_;
  const bool isolated_;
  Transition transitions_[kRemembered];
  int seen_ = 0;
};

}  // namespace npu::sanitizer

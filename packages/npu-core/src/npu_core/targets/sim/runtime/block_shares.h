// The blocks of a launch that have not started, shared out among the threads.
//
// A thread takes neighbouring blocks, and the same ones at each launch, so their data is likely to be in its caches.
#pragma once

#include <npu/base.h>

#include <algorithm>
#include <vector>

namespace npu {

class BlockShares {
 public:
  BlockShares(int64 blocks, int64 threads) : left_(blocks) {
    for (int64 thread = 0; thread < threads; ++thread) shares_.push_back({blocks * thread / threads, blocks * (thread + 1) / threads});
  }

  bool empty() const { return left_ == 0; }

  // The next of a thread's own, or else the last of the largest share.
  int64 take(int thread) {
    --left_;
    if (Share& own = shares_[thread % shares_.size()]; own.size()) return own.begin++;
    return --std::max_element(shares_.begin(), shares_.end(), [](Share a, Share b) { return a.size() < b.size(); })->end;
  }

  // Drops the blocks from `first` on.
  void drop_from(int64 first) {
    for (Share& share : shares_) {
      const int64 end = std::clamp(first, share.begin, share.end);
      left_ -= share.end - end, share.end = end;
    }
  }

 private:
  struct Share {
    int64 begin, end;
    int64 size() const { return end - begin; }
  };
  std::vector<Share> shares_;
  int64 left_;
};

}  // namespace npu

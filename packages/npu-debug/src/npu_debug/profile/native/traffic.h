// Counts the bytes that cross between GM and the chip, and how many of them are distinct.
#pragma once

#include <npu/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "../../sanitizer/native/footprint.h"

namespace npu::profile {

// A set of addresses.
class ByteSet {
 public:
  void add(int64 begin, int64 end) {
    while (begin < end) {
      if (begin >> kPageShift != page_number_) {
        page_ = &pages_[page_number_ = begin >> kPageShift];
        page_->resize(kPageWords);
      }
      for (const int64 stop = std::min(end, (page_number_ + 1) << kPageShift); begin < stop;) {
        const int64 count = std::min(stop - begin, 64 - begin % 64);
        const uint64 bits = ~0ull >> (64 - count) << begin % 64;
        uint64& word = (*page_)[begin / 64 % kPageWords];
        size += __builtin_popcountll(bits & ~word);
        word |= bits, begin += count;
      }
    }
  }

  int64 size = 0;

 private:
  static constexpr int kPageShift = 20, kPageWords = (1 << kPageShift) / 64;

  std::map<int64, std::vector<uint64>> pages_;
  std::vector<uint64>* page_ = nullptr;
  int64 page_number_ = -1;
};

// Neighbouring bytes of GM that one instruction reads or writes, by their addresses on the host.
struct Burst {
  int pointer;
  int64 begin, end;
  bool is_write;
};

class Traffic {
 public:
  static constexpr int kBurstClasses = 16;

  int64 moved[2] = {};  // Read, and written.
  ByteSet distinct[2];  // Likewise, without workspaces.
  int64 bursts[kBurstClasses] = {}, burst_bytes[kBurstClasses] = {};  // By the burst's size in bytes, as a power of two.

  // Returns the bytes of one operand in GM, and shows `visit` each burst. `operands` are all those of its instruction.
  template <class Visit>
  int64 add(const Operand& operand, bool is_workspace, const Operand* operands, int count, Visit visit) {
    const Window& window = *operand.window;
    const sanitizer::Footprint footprint(window, int64(window.data));
    const bool is_write = operand.use != Use::read;
    const int64 before = moved[is_write];
    const auto burst = [&](int64 begin, int64 end) {
      const int kind = std::min(63 - __builtin_clzll(end - begin), kBurstClasses - 1);
      ++bursts[kind], burst_bytes[kind] += end - begin, moved[is_write] += end - begin;
      if (!is_workspace) distinct[is_write].add(begin, end);
      visit(Burst{window.owner, begin, end, is_write});
    };
    const Window *index = find(operands, count, "index"), *mask = find(operands, count, "mask");
    if (!index || index->bits != 64) {
      footprint.for_each_run(burst);
      return moved[is_write] - before;
    }
    for (int64 row = 0; row < index->rows; ++row) {
      for (int64 col = 0; col < index->cols; ++col) {
        const int64 at = peek<int64>(index->at(row, col));
        if ((mask && !mask->bit(row, col)) || at < 0 || at >= window.rows * window.cols) continue;
        const int64 position = footprint.position(at / window.cols, at % window.cols);
        burst(position / 8, (position + window.bits + 7) / 8);
      }
    }
    return moved[is_write] - before;
  }

 private:
  static const Window* find(const Operand* operands, int count, const char* port) {
    const auto found = std::find_if(operands, operands + count, [&](const Operand& one) { return !std::strcmp(one.port, port); });
    return found == operands + count ? nullptr : found->window;
  }
};

}  // namespace npu::profile

// Tells which bytes of a store equal those that the last store to them gave.
#pragma once

#include "memories.h"

namespace npu::sanitizer {

// GM itself cannot tell: an observer is called before an instruction runs, so another core's store may be known and not
// yet there. The values are kept in the region instead, and change together with its history, under one lock.
class StoreComparison {
 public:
  StoreComparison(const Located& target, GmAccess& races)
      : target_(target), region_(*target.region), races_(races), size_(target.footprint.bits / 8), lock_(*region_.values_lock) {
    if (!region_.values) region_.values.reset(static_cast<char*>(std::calloc(region_.end - region_.begin, 1)));
  }
  ~StoreComparison() { flush(); }

  // Whether the host had the memory for it.
  bool is_possible() const { return bool(region_.values); }

  void store(const Window& tile) {
    const Footprint& to = target_.footprint;
    const bool down = to.row.stride == 1 && to.rows > 1 && (to.col.stride != 1 || to.cols == 1);
    const Axis &along = down ? to.row : to.col, &tile_along = down ? tile.row : tile.col;
    const int64 lines = down ? to.cols : to.rows, length = down ? to.rows : to.cols;
    const bool is_contiguous = along.stride == 1 && tile_along.stride == 1 && !along.blocked() && !tile_along.blocked();
    const int64 run = is_contiguous ? length : 1;
    for (int64 line = 0; line < lines; ++line) {
      for (int64 i = 0; i < length; i += run) {
        const int64 r = down ? i : line, c = down ? line : i;
        put(to.position(r, c) / 8, tile.at(r, c), run * size_);
      }
    }
  }

  void scatter(const Indexed& operands) {
    operands.for_each([&](int64 r, int64 c, int64 position) { put(position / 8, operands.tile->window().at(r, c), size_); });
  }

 private:
  void put(int64 begin, const char* values, int64 count) {
    char* kept = region_.values.get() + begin;
    if (begin != end_) flush(), begin_ = end_ = begin;
    const auto has_value = [](const SharedHistory& history) { return history && history->has_value; };
    // Most bytes are stored once, and there is nothing to compare them with.
    if (count > size_ && !region_.history->any(begin, begin + count, has_value)) {
      add(count, Stored::changed);
    } else if (!std::memcmp(kept, values, count)) {
      add(count, Stored::same);
    } else {
      for (int64 at = 0; at < count; at += size_) add(size_, std::memcmp(kept + at, values + at, size_) ? Stored::changed : Stored::same);
    }
    std::memcpy(kept, values, count);
  }

  void add(int64 count, Stored stored) {
    if (stored != stored_) flush();
    stored_ = stored, end_ += count;
  }

  void flush() {
    if (begin_ < end_) races_(begin_, end_, stored_);
    begin_ = end_;
  }

  const Located& target_;
  Region& region_;
  GmAccess& races_;
  const int64 size_;  // Of an element, in bytes.
  const std::lock_guard<std::mutex> lock_;
  int64 begin_ = 0, end_ = 0;  // Neighbouring bytes that all compare alike, and that the history does not have yet.
  Stored stored_ = Stored::changed;
};

}  // namespace npu::sanitizer

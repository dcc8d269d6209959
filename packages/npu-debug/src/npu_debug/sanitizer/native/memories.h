// What the sanitizer keeps for each memory of a launch.
#pragma once

#include <cstdlib>

#include "chip_races.h"
#include "gm_races.h"
#include "overlaps.h"
#include "undefined_stores.h"
#include "unwritten.h"

namespace npu::sanitizer {

struct ChipMemory {
  explicit ChipMemory(int64 size) : races(size), shadow(size) {}

  ChipRaces races;
  Shadow shadow;
  Overlaps overlaps;
};

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

// The storage of one or more arguments, or a workspace.
struct Region {
  char *begin, *end;
  bool written, is_workspace;
  std::unique_ptr<RangeMap<SharedHistory>> history = {};  // What is never written cannot race, and has none.
  std::unique_ptr<Shadow> shadow = {};                    // What stays defined throughout has none.
  std::unique_ptr<PoisonSearch> poison = {};
  std::unique_ptr<UndefinedStores> undefined_stores = {};  // Only arguments that are written have them.
  std::unique_ptr<char, Free> values = {};                 // What `StoreComparison` keeps.
  std::unique_ptr<std::mutex> values_lock = std::make_unique<std::mutex>();

  bool has_undefined_stores() const { return undefined_stores && undefined_stores->is_used(); }
};

class GlobalMemory {
 public:
  GlobalMemory(const Program& program, const Storage* storages, const std::vector<Suspect>& suspects)
      : storages_(storages, storages + program.pointer_count + program.workspace_count), region_of_(storages_.size()) {
    std::vector<int> order(storages_.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = int(i);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return storages[a].begin < storages[b].begin; });
    for (const int pointer : order) {
      const Storage& storage = storages[pointer];
      const bool is_workspace = pointer >= program.pointer_count;
      if (regions_.empty() || regions_.back().end <= storage.begin) regions_.push_back({storage.begin, storage.end, false, is_workspace});
      Region& region = regions_.back();
      region.end = std::max(region.end, storage.end), region.written |= program.pointers[pointer].written;
      if (is_workspace) region.shadow = std::make_unique<Shadow>(storage.end - storage.begin);
      region_of_[pointer] = int(regions_.size()) - 1;
    }
    for (Region& region : regions_) {
      if (!region.written) continue;
      const int64 size = region.end - region.begin;
      region.history = std::make_unique<RangeMap<SharedHistory>>(size);
      if (region.is_workspace) continue;
      region.shadow = std::make_unique<Shadow>(size, kDefined);
      region.undefined_stores = std::make_unique<UndefinedStores>(size);
    }
    for (const Suspect& suspect : suspects) {
      Region& own = region(suspect.pointer);
      if (!own.shadow) own.shadow = std::make_unique<Shadow>(own.end - own.begin, kDefined);
      if (!own.poison) own.poison = std::make_unique<PoisonSearch>(own.begin, own.end - own.begin);
      own.poison->add(suspect, offset(suspect.pointer));
    }
  }

  // The shadow that a footprint needs, if any.
  Shadow* shadow_for(Region& region, const Footprint& footprint) {
    const bool reaches_poison = region.poison && region.poison->reaches_poison(footprint, *region.shadow, shadow_lock);
    return reaches_poison || region.is_workspace || region.has_undefined_stores() ? region.shadow.get() : nullptr;
  }

  void report_undefined_stores(Findings& findings) const {
    for (const Region& region : regions_) {
      if (region.undefined_stores) region.undefined_stores->report(region.end - region.begin, findings);
    }
  }

  int region_number(int pointer) const { return region_of_[pointer]; }
  Region& region(int pointer) { return regions_[region_of_[pointer]]; }
  // Where a pointer points, in its region.
  int64 offset(int pointer) { return storages_[pointer].data - region(pointer).begin; }

  SpinLock shadow_lock;  // Guards the shadows of all regions.

 private:
  std::vector<Storage> storages_;
  std::vector<int> region_of_;
  std::vector<Region> regions_;
};

// A memory operand that is not empty, with the state of the memory behind it.
struct Located {
  const Operand* operand;
  Footprint footprint;
  ChipMemory* chip;  // One of these two is null.
  Region* region;
  Shadow* gm_shadow = nullptr;

  const Window& window() const { return *operand->window; }
  Shadow* shadow() const { return chip ? &chip->shadow : gm_shadow; }
  bool is_argument() const { return region && !region->is_workspace; }
  bool is_source() const { return operand->use != Use::write && operand->use != Use::scratch; }
  bool is_result() const { return operand->use != Use::read && operand->use != Use::scratch; }
};

// Joins elements that follow each other, and calls visit(begin, end) with the bytes of each such run.
template <class Visit>
class RunJoiner {
 public:
  RunJoiner(int bits, Visit visit) : bits_(bits), visit_(visit) {}
  ~RunJoiner() { flush(); }

  // `position` is in bits.
  void add(int64 position) {
    if (position != end_) flush(), begin_ = position;
    end_ = position + bits_;
  }

 private:
  void flush() {
    if (begin_ < end_) visit_(begin_ / 8, (end_ + 7) / 8);
  }

  const int bits_;
  Visit visit_;
  int64 begin_ = 0, end_ = 0;
};

// The operands of gather_gm or scatter_gm, whose elements in GM follow from a tile of indices.
struct Indexed {
  const Located *tile = nullptr, *gm = nullptr, *index = nullptr, *mask = nullptr;

  explicit Indexed(const std::vector<Located>& operands) {
    for (const Located& one : operands) {
      const char* port = one.operand->port;
      (one.region ? gm : !std::strcmp(port, "index") ? index : !std::strcmp(port, "mask") ? mask : tile) = &one;
    }
  }

  bool is_active(int64 r, int64 c) const { return !mask || mask->window().bit(r, c); }

  // Calls visit(row, column, position in bits). An index out of range is left to the simulator, which faults.
  template <class Visit>
  void for_each(Visit visit) const {
    if (!tile || !gm) return;
    const Footprint& all = gm->footprint;
    for (int64 r = 0; r < tile->window().rows; ++r) {
      for (int64 c = 0; c < tile->window().cols; ++c) {
        const int64 at = peek<int64>(index->window().at(r, c));
        if (is_active(r, c) && at >= 0 && at < all.rows * all.cols) visit(r, c, all.position(at / all.cols, at % all.cols));
      }
    }
  }
};

}  // namespace npu::sanitizer

// Which bits of a memory are undefined, and where each came from.
#pragma once

#include <cstring>
#include <memory>

#include "footprint.h"

namespace npu::sanitizer {

// kDefined, kFresh or the index of an origin.
using Tag = uint8;
constexpr Tag kDefined = 0, kFresh = 1, kLastTag = 127;

// A tag for each element of a window, row by row.
struct Tags {
  int64 rows = 0, cols = 0;
  std::vector<Tag> values;

  Tags() = default;
  Tags(int64 rows, int64 cols, Tag tag = kDefined) : rows(rows), cols(cols), values(rows * cols, tag) {}
  Tag& operator()(int64 r, int64 c) { return values[r * cols + c]; }
  // What lies outside is defined.
  Tag at(int64 r, int64 c) const { return r < rows && c < cols ? values[r * cols + c] : kDefined; }
};

// It has a tag for each byte, but most kernels read whole windows that they wrote. So it remembers recent
// windows that have one tag throughout, and touches the bytes only when a question needs them.
class Shadow {
 public:
  explicit Shadow(int64 size, Tag initial = kFresh) : size_(size), initial_(initial) {}

  // Only before any other use of these bytes.
  void start_fresh(int64 begin, int64 end) {
    prepare(begin, end);
    std::memset(&tags_[begin], kFresh, end - begin);
  }

  // It may say no for a window that shares bytes with undefined bits.
  bool is_defined(const Footprint& footprint) {
    for (const Fact& fact : facts_) {
      if (fact.footprint.covers(footprint)) return fact.tag == kDefined;
    }
    settle(footprint);
    Tag any = kDefined;
    footprint.for_each_run([&](int64 begin, int64 end) {
      const Tag* run = &tags_[begin];
      any |= run[0] | (std::memcmp(run, run + 1, end - begin - 1) != 0);
    });
    if (any == kDefined) remember({footprint, kDefined, false});
    return any == kDefined;
  }

  void fill(const Footprint& footprint, Tag tag) {
    for (const Fact& fact : facts_) {
      if (fact.tag == tag && fact.footprint.covers(footprint)) return;
    }
    forget(footprint, tag);
    remember({footprint, tag, true});
  }

  Tags read(const Footprint& footprint) {
    settle(footprint);
    Tags found(footprint.rows, footprint.cols);
    footprint.for_each_element([&](int64 i, int64 position) { found.values[i] = get(position, footprint.bits); });
    return found;
  }

  void write(const Footprint& footprint, const Tags& tags) {
    forget(footprint, -1);
    prepare(footprint.begin, footprint.end);
    footprint.for_each_element([&](int64 i, int64 position) { set(position, footprint.bits, tags.values[i]); });
  }

  // These two are for one short run of bytes, which is not worth a fact.
  void read_bytes(const Footprint& run, Tag* to) {
    settle(run);
    std::memcpy(to, &tags_[run.begin], run.cols);
    if (bits_) std::for_each(to, to + run.cols, [](Tag& tag) { tag &= kLastTag; });
  }
  void write_bytes(const Footprint& run, const Tag* from) {
    forget(run, -1);
    prepare(run.begin, run.end);
    std::memcpy(&tags_[run.begin], from, run.cols);
  }

  // For single elements, after `open` on a footprint that holds them. `position` is in bits.
  void open(const Footprint& footprint) {
    settle(footprint);
    forget(footprint, -1);
  }

  Tag get(int64 position, int bits) const {
    const Tag* first = &tags_[position >> 3];
    if (bits < 8) return undefined_bits(position >> 3) & bit_mask(position, bits) ? *first & kLastTag : kDefined;
    Tag tag = kDefined;
    for (int i = 0; i < bits / 8; ++i) tag = std::max(tag, Tag(first[i] & kLastTag));
    return tag;
  }

  void set(int64 position, int bits, Tag tag) {
    const int64 byte = position >> 3;
    if (bits >= 8) {
      for (int i = 0; i < bits / 8; ++i) tags_[byte + i] = tag;
      return;
    }
    const uint8 own = bit_mask(position, bits), undefined = (undefined_bits(byte) & ~own) | (tag ? own : 0);
    if (!bits_) bits_.reset(new uint8[size_]);
    bits_[byte] = undefined;
    tags_[byte] = undefined ? kPartly | (tag ? tag : tags_[byte]) : kDefined;
  }

 private:
  static constexpr size_t kFacts = 32;
  static constexpr int kPageShift = 12;
  static constexpr Tag kPartly = 128;  // On a tag: `bits_` says which bits of the byte it holds for.

  // Facts never contradict each other. A pending one is not in `tags_` yet.
  struct Fact {
    Footprint footprint;
    Tag tag;
    bool pending;
  };

  static uint8 bit_mask(int64 position, int bits) { return uint8(((1 << bits) - 1) << (position & 7)); }
  uint8 undefined_bits(int64 byte) const { return tags_[byte] & kPartly ? bits_[byte] : tags_[byte] ? 0xff : 0; }

  void prepare(int64 begin, int64 end) {
    if (!tags_) {
      prepared_.resize((size_ >> kPageShift) + 1);
      tags_.reset(new Tag[prepared_.size() << kPageShift]);
    }
    for (int64 page = begin >> kPageShift; page << kPageShift < end; ++page) {
      if (!std::exchange(prepared_[page], 1)) std::memset(&tags_[page << kPageShift], initial_, 1 << kPageShift);
    }
  }

  void apply(Fact& fact) {
    if (!std::exchange(fact.pending, false)) return;
    const Footprint& footprint = fact.footprint;
    prepare(footprint.begin, footprint.end);
    if (footprint.bits < 8 && !footprint.dense) {
      return footprint.for_each_element([&](int64, int64 position) { set(position, footprint.bits, fact.tag); });
    }
    footprint.for_each_run([&](int64 begin, int64 end) { std::memset(&tags_[begin], fact.tag, end - begin); });
  }

  // Makes `tags_` true for a footprint.
  void settle(const Footprint& footprint) {
    prepare(footprint.begin, footprint.end);
    for (Fact& fact : facts_) {
      if (fact.footprint.is_near(footprint)) apply(fact);
    }
  }

  // Drops the facts that giving `tag` to a footprint makes false or needless.
  void forget(const Footprint& footprint, int tag) {
    size_t kept = 0;
    for (Fact& fact : facts_) {
      if (footprint.covers(fact.footprint) && (tag >= 0 || !fact.pending)) continue;
      if (fact.tag != tag && fact.footprint.is_near(footprint)) apply(fact);
      else if (Fact& place = facts_[kept++]; &place != &fact) place = fact;
    }
    facts_.erase(facts_.begin() + kept, facts_.end());
  }

  void remember(const Fact& fact) {
    if (facts_.size() < kFacts) return facts_.push_back(fact);
    Fact& victim = facts_[next_victim_++ % kFacts];
    apply(victim);
    victim = fact;
  }

  const int64 size_;
  const Tag initial_;
  std::vector<Fact> facts_;
  size_t next_victim_ = 0;
  std::unique_ptr<Tag[]> tags_;
  std::unique_ptr<uint8[]> bits_;
  std::vector<uint8> prepared_;
};

}  // namespace npu::sanitizer

// Follows undefined values through a kernel, and notes the stores that take them to an argument.
#pragma once

#include "findings.h"
#include "memories.h"
#include "spread.h"

namespace npu::sanitizer {

class Definedness {
 public:
  struct Call {
    int core, site;
    const std::vector<Located>& operands;
    Tag scalar;  // Of the instruction's scalar operands.
    std::unique_lock<SpinLock>* gm_shadow_lock = nullptr;  // It is held if an operand in GM has a shadow.
  };

  explicit Definedness(const Findings& findings) : findings_(findings) {}

  // Returns the tag of the instruction's scalar result, if it has one.
  Tag run(const Call& call, const Site& site) {
    const Spread rule = site.spread;
    const auto is_clean = [](const Located& one) { return !one.is_source() || is_defined(one); };
    const bool clean = rule == Spread::none || (!call.scalar && std::all_of(call.operands.begin(), call.operands.end(), is_clean));
    std::vector<Source> sources;
    for (const Located& one : call.operands) {
      if (!clean && one.is_source()) sources.push_back({one.operand, tags_of(call, &one)});
    }
    for (const Located& one : call.operands) {
      if (one.operand->use == Use::scratch && one.shadow()) one.shadow()->fill(one.footprint, origin(call.site, one));
    }
    bool has_result = false;
    for (const Located& one : call.operands) {
      if (!one.is_result()) continue;
      // A second result is padding that the instruction adds.
      const bool is_padding = std::exchange(has_result, true) && rule == Spread::element;
      if (clean || is_padding) {
        if (one.shadow()) one.shadow()->fill(one.footprint, kDefined);
        continue;
      }
      // Under a mask, it is not known here whether the scalar is picked.
      Tags result(one.footprint.rows, one.footprint.cols, rule == Spread::select ? kDefined : call.scalar);
      spread(site, sources, result);
      const auto store = one.is_argument() ? undefined_store(call, one, result) : nullptr;
      if (Shadow* shadow = store ? locked_shadow(call, one) : one.shadow()) shadow->write(one.footprint, result);
      if (store) note_store(store, one, result, [&](auto visit) { one.footprint.for_each_element(visit); });
    }
    if (clean || has_result) return kDefined;
    Tag first = call.scalar;
    for (const Source& source : sources) taint(first, source.tags.at(0, 0));
    return first;
  }

  void run_indexed(const Call& call) {
    const Indexed operands(call.operands);
    if (!operands.tile) return;
    const Located& tile = *operands.tile;
    const bool gathers = tile.is_result();
    Shadow* memory = operands.gm ? operands.gm->shadow() : nullptr;
    const Tags mask = tags_of(call, operands.mask), index = tags_of(call, operands.index);
    const Tags values = gathers ? Tags() : tags_of(call, &tile);
    if (!memory && mask.values.empty() && index.values.empty() && values.values.empty()) {
      return gathers ? tile.shadow()->fill(tile.footprint, kDefined) : void();
    }
    Tags result(tile.footprint.rows, tile.footprint.cols);
    taint_each(result, [&](int64 r, int64 c) { return mask.at(r, c); });
    taint_each(result, [&](int64 r, int64 c) { return operands.is_active(r, c) ? std::max(index.at(r, c), values.at(r, c)) : kDefined; });
    if (!gathers && operands.gm) memory = locked_shadow(call, *operands.gm);
    if (memory) {
      memory->open(operands.gm->footprint);
      operands.for_each([&](int64 r, int64 c, int64 position) {
        if (gathers || operands.gm->operand->use == Use::atomic) {
          const Tag found = memory->get(position, tile.footprint.bits);
          taint(result(r, c), found == kFresh ? origin(call.site, *operands.gm) : found);
        }
        if (!gathers) memory->set(position, tile.footprint.bits, result(r, c));
      });
    }
    if (gathers) return tile.shadow()->write(tile.footprint, result);
    if (!operands.gm || !operands.gm->is_argument()) return;
    if (const auto store = undefined_store(call, *operands.gm, result)) {
      note_store(store, *operands.gm, result, [&](auto visit) {
        operands.for_each([&](int64 r, int64 c, int64 position) { visit(r * result.cols + c, position); });
      });
    }
  }

  // Gives the marks of a load, or takes those of a store. The one operand is the part of the run that is in its tile.
  void exchange(const Call& call, const Run& run) {
    static_assert(kUnwritten == kFresh);
    const Located& one = call.operands[0];
    if (run.use != Use::read) return one.shadow()->write_bytes(one.footprint, run.marks);
    const int64 inside = one.footprint.cols;
    one.shadow()->read_bytes(one.footprint, run.marks);
    if (std::memchr(run.marks, kFresh, inside)) std::replace(run.marks, run.marks + inside, kFresh, origin(call.site, one));
    if (inside < run.count) std::fill(run.marks + inside, run.marks + run.count, origin(call.site, one, true));
  }

 private:
  static constexpr int kFirstOrigin = kFresh + 1;

  // An instruction that read bytes before anything wrote them, or that left its scratch operand undefined.
  struct Origin {
    int site;
    const char* name;
    Space space;
    bool is_scratch, is_past_end;
  };

  static bool is_defined(const Located& one) { return !one.shadow() || one.shadow()->is_defined(one.footprint); }

  Tags tags_of(const Call& call, const Located* one) {
    if (!one || is_defined(*one)) return {};
    Tags tags = one->shadow()->read(one->footprint);
    const auto fresh = std::find(tags.values.begin(), tags.values.end(), kFresh);
    if (fresh != tags.values.end()) std::replace(fresh, tags.values.end(), kFresh, origin(call.site, *one));
    return tags;
  }

  // When the tags run out, the last stands for an unknown origin.
  Tag origin(int site, const Located& one, bool is_past_end = false) {
    const std::lock_guard lock(lock_);
    size_t i = 0;
    while (i < origins_.size() && (origins_[i].site != site || origins_[i].name != one.window().name || origins_[i].is_past_end != is_past_end)) ++i;
    if (i == origins_.size() && kFirstOrigin + i < kLastTag) {
      origins_.push_back({site, one.window().name, one.window().space, one.operand->use == Use::scratch, is_past_end});
    }
    return Tag(kFirstOrigin + i);
  }

  // An argument's shadow is not used until undefined values come to it.
  static Shadow* locked_shadow(const Call& call, const Located& target) {
    if (!call.gm_shadow_lock->owns_lock()) call.gm_shadow_lock->lock();
    return target.region->shadow.get();
  }

  // `for_each_element` calls its argument with each element's index in `tags` and its position in the tensor.
  template <class Elements>
  static void note_store(const UndefinedStores::Store& store, const Located& target, const Tags& tags, Elements for_each_element) {
    RunJoiner runs(target.footprint.bits, [&](int64 begin, int64 end) { target.region->undefined_stores->add(begin, end, store); });
    for_each_element([&](int64 i, int64 position) {
      if (tags.values[i] != kDefined) runs.add(position);
    });
  }

  // Null if all that is stored is defined.
  UndefinedStores::Store undefined_store(const Call& call, const Located& target, const Tags& tags) {
    const auto first = std::find_if(tags.values.begin(), tags.values.end(), [](Tag tag) { return tag != kDefined; });
    if (first == tags.values.end()) return nullptr;
    const std::lock_guard lock(lock_);
    const Origin* from = *first < kLastTag ? &origins_[*first - kFirstOrigin] : nullptr;
    const int64 at = first - tags.values.begin(), count = tags.values.size() - std::count(first, tags.values.end(), kDefined) - at;
    Texts texts{text("`%s` writes undefined values to `%s`: %lld of %lld x %lld, the first at [%lld, %lld] (%s)", findings_.op(call.site),
                     target.window().name, count, tags.rows, tags.cols, at / tags.cols, at % tags.cols, findings_.label(call.core).c_str())};
    if (from) {
      const char* op = findings_.op(from->site);
      if (from->is_scratch) texts.related = text("`%s` leaves its scratch tile `%s` undefined here", op, from->name);
      else if (from->is_past_end) texts.related = text("`%s` reads past the end of `%s` here", op, from->name);
      else texts.related = text("`%s` reads bytes of `%s` (%s) here that nothing has written", op, from->name, name(from->space));
      if (from->site == call.site) texts.message += text("; nothing has written those bytes of `%s`", from->name);
    }
    const Place place{call.core, call.site, from && from->site != call.site ? from->site : -1};
    return std::make_shared<UndefinedStore>(UndefinedStore{store_count_++, place, std::move(texts)});
  }

  const Findings& findings_;
  SpinLock lock_;
  std::vector<Origin> origins_;
  int64 store_count_ = 0;
};

}  // namespace npu::sanitizer

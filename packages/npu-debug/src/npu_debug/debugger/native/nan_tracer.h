// Follows NaNs and infinities from the instruction that makes them to the kernel's outputs.
//
// A finite result has no origin, whatever it was computed from. So `exp(-inf)`, and a value that a `select` leaves,
// end a trail without any rule for them.
#pragma once

#include <npu/observer.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "non_finite.h"

namespace npu::debugger {

// Which results the elements of a source feed. `nan_probes.py` has the same list, and explains it.
enum class Feeds : int { element, transposed, row, column, all, lanes, moved, mask, where_set, where_clear };

struct Role {
  Format format;
  Feeds feeds;
  int is_given;
};

// How one instruction is followed. It is a `Check` of `nan_probes.py`.
struct Check {
  static constexpr int kMostOperands = 8;

  Role sources[kMostOperands], results[kMostOperands];
  Format run_format;  // Of the tile that a vector function reads or writes by runs of bytes.
  int is_partial;     // Whether it moves values to only some elements of its result's window.
};

// What is known of the values that feed one result.
struct Cause {
  Origin origin = kNoOrigin;
  bool has_nan = false;

  void join(const Cause& other) { origin = std::min(origin, other.origin), has_nan |= other.has_nan; }
};

// The instruction that has a chosen origin, with the bytes of its sources before it ran.
struct Culprit {
  int check = -1;
  int64 row = 0, col = 0;
  uint32 bits = 0;
  Format format = Format::other;
  std::vector<std::string> sources;
  std::vector<int64> columns;
};

class NanTracer {
 public:
  const Check* checks = nullptr;
  Origin wanted = kNoOrigin;
  Culprit culprit;
  Origins origins;

  void read(int number, const Window* windows, int count) {
    check_ = &checks[number], ++event_;
    sources_.clear(), stored_.clear();
    for (int i = 0; i < count; ++i) {
      const Role& role = check_->sources[i];
      sources_.push_back({in_elements(windows[i], role.format), role});
      if (event_ == (wanted & ~kFromInfinities) >> kElementBits) keep_values(sources_.back());
      // A gather's table may be a whole tensor. Nothing writes it meanwhile, so it is scanned only if that is needed.
      if (role.feeds != Feeds::moved || windows[i].space != Space::gm) scan(sources_.back());
    }
  }

  void touch(const Run& run) {
    if (!check_ || check_->run_format == Format::other) return;
    const Role role{check_->run_format, Feeds::moved, false};
    const Window bytes{run.tile.data + run.offset, 1, run.count, {}, {1}, 8, Space::ub};
    auto& runs = run.use == Use::read ? sources_ : stored_;
    runs.push_back({in_elements(bytes, role.format), role});
    if (run.use == Use::read) scan(runs.back());
  }

  // Returns whether this instruction has the origin that is wanted.
  bool wrote(int number, const Window* windows, int count) {
    made_ = 0;
    for (int i = 0; i < count; ++i) follow(in_elements(windows[i], check_->results[i].format), check_->results[i].format, 0);
    for (const Source& run : stored_) follow(run.window, run.role.format, (run.window.data - stored_[0].window.data) / bytes_of(run.role.format));
    check_ = nullptr;
    const bool is_culprit = culprit.check < 0 && culprit.format != Format::other;
    if (is_culprit) culprit.check = number;
    return is_culprit;
  }

 private:
  struct Source {
    Window window;
    Role role;
    bool is_scanned = false;
    // These are all empty if every element is finite.
    std::vector<Cause> elements, rows, cols;
    std::vector<uint32> bits;
    std::unordered_map<uint32, Cause> by_bits;
    Cause all;

    bool has(int64 r, int64 c) const { return r < window.rows && c < window.cols; }
    Cause at(int64 r, int64 c) const { return has(r, c) ? elements[r * window.cols + c] : Cause(); }
  };

  static Window in_elements(Window window, Format format) {
    if (format != Format::other && window.bits == 8) window.cols /= bytes_of(format), window.bits *= bytes_of(format);
    return window;
  }

  template <class Visit>
  static void for_each_non_finite(const Window& window, Format format, Visit visit) {
    for (int64 r = 0; r < window.rows; ++r) {
      for (int64 c = 0; c < window.cols; ++c) {
        if (const uint32 bits = bits_at(window.at(r, c), format); !is_finite(bits, format)) visit(r, c, bits);
      }
    }
  }

  void scan(Source& source) {
    const Window& window = source.window;
    const Format format = source.role.format;
    if (std::exchange(source.is_scanned, true) || format == Format::other) return;
    for_each_non_finite(window, format, [&](int64 r, int64 c, uint32 bits) {
      Cause cause{source.role.is_given ? kGiven : origins.of(window.at(r, c), bits), is_nan(bits, format)};
      const bool is_from_outside = window.space == Space::gm || is_poison(bits, format);
      if (cause.origin == kNoOrigin && is_float(format) && is_from_outside) cause.origin = kGiven;
      if (cause.origin == kNoOrigin) return;  // Integer arithmetic has made these bits, so its reader gets the blame.
      if (source.elements.empty()) {
        source.elements.resize(window.rows * window.cols), source.bits.resize(window.rows * window.cols);
        source.rows.resize(window.rows), source.cols.resize(window.cols);
      }
      source.elements[r * window.cols + c] = cause, source.bits[r * window.cols + c] = bits;
      source.rows[r].join(cause), source.cols[c].join(cause), source.all.join(cause);
      if (source.role.feeds == Feeds::moved) source.by_bits[bits].join(cause);
    });
  }

  // `first_col` is the place of a run among all that a vector function's instruction stores.
  void follow(const Window& result, Format format, int64 first_col) {
    const auto is_clean = [](const Source& source) { return source.elements.empty(); };
    if (check_->is_partial && std::all_of(sources_.begin(), sources_.end(), is_clean)) return;
    for_each_non_finite(result, format, [&](int64 r, int64 c, uint32 bits) {
      const char* address = result.at(r, c);
      const Cause cause = cause_of(r, first_col + c, bits, format);
      if (check_->is_partial && (cause.origin == kNoOrigin || origins.of(address, bits) != kNoOrigin)) return;
      Origin origin = cause.origin;
      if (is_float(format) && (origin == kNoOrigin || (origin == kGiven && is_nan(bits, format) && !cause.has_nan))) {
        origin = (origin == kGiven ? kFromInfinities : 0) | event_ << kElementBits | std::min<uint64>(made_++, (1 << kElementBits) - 1);
        if (origin == wanted) culprit.row = r, culprit.col = first_col + c, culprit.bits = bits, culprit.format = format;
      }
      origins.set(address, bits, format, origin);
    });
  }

  Cause cause_of(int64 r, int64 c, uint32 bits, Format format) {
    Cause computed, in_place, elsewhere;
    bool is_picked = false;
    for (Source& source : sources_) {
      const Feeds feeds = source.role.feeds;
      const Window& window = source.window;
      if (feeds == Feeds::mask) is_picked = window.bits == 1 ? window.bit(r % window.rows, c % window.cols) : *window.data;
      scan(source);
      if (source.elements.empty()) continue;
      if (feeds == Feeds::element) computed.join(source.at(r, c));
      if (feeds == Feeds::transposed) computed.join(source.at(c, r));
      if (feeds == Feeds::row && r < window.rows) computed.join(source.rows[r]);
      if (feeds == Feeds::column && c < window.cols) computed.join(source.cols[c]);
      if (feeds == Feeds::all) computed.join(source.all);
      if (feeds == (is_picked ? Feeds::where_set : Feeds::where_clear)) computed.join(source.at(r % window.rows, c % window.cols));
      if (feeds == Feeds::lanes) {
        // A conversion keeps each value within the wider of its two lanes.
        const int64 own = bytes_of(source.role.format), wide = std::max<int64>(own, bytes_of(format));
        for (int64 byte = 0; byte < wide; byte += own) computed.join(source.at(0, (c * bytes_of(format) / wide * wide + byte) / own));
      }
      if (feeds == Feeds::moved) {
        if (source.has(r, c) && source.bits[r * window.cols + c] == bits) in_place.join(source.at(r, c));
        if (const auto same = source.by_bits.find(bits); same != source.by_bits.end()) elsewhere.join(same->second);
        else if (!check_->is_partial) computed.join(source.all);
      }
    }
    return in_place.origin != kNoOrigin ? in_place : elsewhere.origin != kNoOrigin ? elsewhere : computed;
  }

  void keep_values(const Source& source) {
    const Window& window = source.window;
    std::string& bytes = culprit.sources.emplace_back();
    culprit.columns.push_back(window.cols);
    for (int64 r = 0; r < window.rows && source.role.format != Format::other; ++r) {
      for (int64 c = 0; c < window.cols; ++c) bytes.append(window.at(r, c), bytes_of(source.role.format));
    }
  }

  const Check* check_ = nullptr;
  uint64 event_ = 0, made_ = 0;
  std::vector<Source> sources_, stored_;
};

}  // namespace npu::debugger

#include "deferred.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "launch.h"
#include "staging.h"

namespace npu {
namespace {

// Each load is looked for among those that are noted.
constexpr size_t kMostLoads = 32;
// A product cannot be interrupted.
constexpr int64 kMostDepth = 1 << 14;

bool share_bytes(const Window& a, const Window& b) {
  const auto end = [](const Window& w) { return w.data + ((farthest(w.row, w.rows) + farthest(w.col, w.cols) + 1) * w.bits + 7) / 8; };
  return a.space == b.space && !a.empty() && !b.empty() && a.data < end(b) && b.data < end(a);
}

// A packed tile whose pitch is too small lays elements on top of each other.
bool has_distinct_elements(Window tile) {
  if (tile.col.stride != 1) tile = tile.transposed();
  if (!tile.col.blocked()) return tile.col.origin + tile.cols <= tile.row.stride;
  if (!tile.row.blocked()) return (tile.row.origin + tile.rows) * tile.row.stride <= tile.col.block_stride;
  return (((tile.col.origin + tile.cols - 1) >> tile.col.shift) + 1) * tile.col.block_stride <= tile.row.block_stride;
}

bool steps_alike(const Axis& a, const Axis& b) { return a.stride == b.stride && a.block_stride == b.block_stride && a.shift == b.shift; }

bool is_part_of(const Window& part, const Window& whole) {
  const auto within = [](const Axis& inner, int64 count, const Axis& outer, int64 most) {
    return steps_alike(inner, outer) && inner.origin >= outer.origin && inner.origin + count <= outer.origin + most;
  };
  return part.data == whole.data && part.bits == whole.bits && within(part.row, part.rows, whole.row, whole.rows) &&
         within(part.col, part.cols, whole.col, whole.cols);
}

// Whether the columns of `next` are those that follow the columns of `first` in GM.
bool continues(const Window& first, const Window& next) {
  const Window expected = part_of(first, 0, first.cols, first.rows, next.cols);
  const auto in_step = [](const Axis& a, const Axis& b) { return steps_alike(a, b) && (!a.blocked() || a.run(0) == b.run(0)); };
  return in_step(expected.row, next.row) && in_step(expected.col, next.col) && expected.at(0, 0) == next.at(0, 0);
}

bool continues(const MatrixProduct& first, const MatrixProduct& next) {
  return next.accumulates && next.factors == first.factors && is_part_of(next.dst, first.dst) && is_part_of(first.dst, next.dst) &&
         continues(first.lhs, next.lhs) && continues(first.rhs.transposed(), next.rhs.transposed());
}

Deferred& deferred_of(Core& core) { return static_cast<Fiber&>(core).deferred; }

}  // namespace

void Deferred::make_poison(Space space) {
  if (const auto [begin, count] = std::exchange(poison_[int(space)], {}); count) std::memset(begin, kPoison, count);
}

template <class Test>
void Deferred::make_loads_if(Test is_due) {
  const auto make = [&](const Load& load) { return is_due(load.dst) && (copy(load.dst, load.src), true); };
  loads_.erase(std::remove_if(loads_.begin(), loads_.end(), make), loads_.end());
}

void Deferred::make_loads(const Window& window) {
  make_poison(window.space);
  make_loads_if([&](const Window& dst) { return share_bytes(dst, window); });
}

void Deferred::settle(Core& core, Space space) {
  make_poison(space);
  make_loads_if([&](const Window& dst) { return dst.space == space; });
  if (space == Space::l0c && product_) multiply(core, *std::exchange(product_, {}));
}

void Deferred::load_later(const Window& dst, const Window& src) {
  if (dst.empty()) return;
  const auto is_replaced = [&](const Load& load) { return is_part_of(load.dst, dst); };
  loads_.erase(std::remove_if(loads_.begin(), loads_.end(), is_replaced), loads_.end());
  const bool must_be_made = loads_.size() == kMostLoads || dst.bits < 8 || !has_distinct_elements(dst);
  const auto is_in_the_way = [&](const Load& load) { return share_bytes(load.dst, dst); };
  if (must_be_made || std::any_of(loads_.begin(), loads_.end(), is_in_the_way)) make_loads(dst);
  if (must_be_made) copy(dst, src);
  else loads_.push_back({dst, src});
}

Window Deferred::source_of(const Window& window) {
  const auto in_gm = [](const Window& part, const Load& load) {
    return part_of(load.src, part.row.origin - load.dst.row.origin, part.col.origin - load.dst.col.origin, part.rows, part.cols);
  };
  for (const Load& load : loads_) {
    if (load.dst.data != window.data) continue;
    if (is_part_of(window, load.dst)) return in_gm(window, load);
    if (const Window other = window.transposed(); is_part_of(other, load.dst)) return in_gm(other, load).transposed();
  }
  make_loads(window);
  return window;
}

void Deferred::multiply_later(Core& core, const MatrixProduct& product) {
  if (product_ && product_->lhs.cols < kMostDepth && continues(*product_, product)) {
    product_->rhs.rows = product_->lhs.cols += product.lhs.cols;
    return;
  }
  settle(core, Space::l0c);
  product_ = product;
}

void copy_later(Core& core, const Window& dst, const Window& src) {
  Deferred& deferred = deferred_of(core);
  const Window source = src.space == Space::gm ? src : deferred.source_of(src);
  if (source.space == Space::gm) return deferred.load_later(dst, source);
  deferred.make_loads(dst);
  copy(dst, source);
}

void settle(Core& core, Space space) { deferred_of(core).settle(core, space); }

}  // namespace npu

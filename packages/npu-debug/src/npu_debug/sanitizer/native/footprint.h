// The bytes that a window touches.
#pragma once

#include <npu/window.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace npu::sanitizer {

struct Footprint {
  int64 begin, end;  // The bytes that hold all of it.
  bool dense;        // Whether it is every bit between them.
  int bits;
  int64 base, rows, cols;
  Axis row, col;

  // `base` is the place of `window.data` in its memory. The window must not be empty.
  Footprint(const Window& window, int64 base)
      : bits(window.bits), base(base), rows(window.rows), cols(window.cols), row(window.row), col(window.col) {
    const auto [top, bottom] = reach(row, rows);
    const auto [left, right] = reach(col, cols);
    const int64 first = (top + left) * bits, last = (bottom + right + 1) * bits;
    begin = base + (first >> 3), end = base + ((last + 7) >> 3);
    // The strides of a tensor can visit an element twice, and then counting proves nothing.
    const bool distinct = window.tile || rows == 1 || cols == 1 || (col.stride == 1 && row.stride == cols) ||
                          (row.stride == 1 && col.stride == rows);
    dense = distinct && (end - begin) * 8 == rows * cols * bits;
  }

  // In bits from the start of the memory.
  int64 position(int64 r, int64 c) const { return base * 8 + (row.offset(r) + col.offset(c)) * bits; }

  bool is_near(const Footprint& other) const { return begin < other.end && other.begin < end; }

  bool operator==(const Footprint& other) const {
    if (begin != other.begin || end != other.end || dense != other.dense) return false;
    return dense || (base == other.base && bits == other.bits && rows == other.rows && cols == other.cols &&
                     alike(row, other.row) && alike(col, other.col));
  }

  // It may say no where the answer is yes, but never the reverse.
  bool covers(const Footprint& other) const { return dense ? begin <= other.begin && other.end <= end : *this == other; }

  // Calls visit(begin, end) for stretches of bytes that together make up the footprint.
  template <class Visit>
  void for_each_run(Visit visit) const {
    if (dense) return visit(begin, end);
    const bool down = row.stride == 1 && rows > 1 && (col.stride != 1 || cols == 1);
    const Axis &inner = down ? row : col, &outer = down ? col : row;
    const int64 width = down ? rows : cols, height = down ? cols : rows;
    for (int64 i = 0, length; i < width; i += length) {
      length = inner.stride == 1 ? std::min(inner.run(i), width - i) : 1;
      for (int64 j = 0, lines; j < height; j += lines) {
        lines = outer.stride == length ? std::min(outer.run(j), height - j) : 1;
        const int64 first = inner.offset(i) + outer.offset(j);
        visit(base + (first * bits >> 3), base + (((first + lines * length) * bits + 7) >> 3));
      }
    }
  }

  // Calls visit(index, position) for the elements, row by row.
  template <class Visit>
  void for_each_element(Visit visit) const {
    const int64 step = col.stride * bits;
    for (int64 r = 0, i = 0; r < rows; ++r) {
      for (int64 c = 0; c < cols;) {
        const int64 stop = c + std::min(col.run(c), cols - c);
        for (int64 at = position(r, c); c < stop; ++c, at += step) visit(i++, at);
      }
    }
  }

  // The first byte that both touch, or -1.
  int64 first_shared(const Footprint& other) const {
    if (!is_near(other)) return -1;
    if (dense && other.dense) return std::max(begin, other.begin);
    const auto mine = sorted_runs(), theirs = other.sorted_runs();
    for (auto a = mine.begin(), b = theirs.begin(); a != mine.end() && b != theirs.end();) {
      if (a->second <= b->first) ++a;
      else if (b->second <= a->first) ++b;
      else return std::max(a->first, b->first);
    }
    return -1;
  }

 private:
  static bool alike(const Axis& a, const Axis& b) {
    return a.stride == b.stride && a.origin == b.origin && a.block_stride == b.block_stride && a.shift == b.shift;
  }

  // The least and the greatest offset. The blocks of a packed tile may overlap.
  static std::pair<int64, int64> reach(const Axis& axis, int64 count) {
    const int64 first = axis.offset(0), last = axis.offset(count - 1);
    if (axis.run(0) >= count) return {std::min(first, last), std::max(first, last)};
    const int64 last_block = count - 1 + axis.run(count - 1) - (1ll << axis.shift);
    return {std::min(first, axis.offset(axis.run(0))), std::max(last, axis.offset(last_block - 1))};
  }

  std::vector<std::pair<int64, int64>> sorted_runs() const {
    std::vector<std::pair<int64, int64>> runs;
    for_each_run([&](int64 from, int64 to) { runs.emplace_back(from, to); });
    if (!std::is_sorted(runs.begin(), runs.end())) std::sort(runs.begin(), runs.end());
    return runs;
  }
};

}  // namespace npu::sanitizer

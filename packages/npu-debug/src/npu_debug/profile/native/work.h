// How much work an instruction has, in the units that its cost grows with.
#pragma once

#include <npu/core.h>

#include <algorithm>
#include <cstring>

namespace npu::profile {

using Cycles = double;

// A `Cost` of costs.py.
struct Cost {
  int64 pipe;
  enum Work : int64 { nothing, registers, repeats, bytes, blocks, elements } work;
  Cycles fixed, each, per_row;
  int64 has_unit_flag;
};

inline int64 ceil_div(int64 a, int64 b) { return (a + b - 1) / b; }

// A repeat takes one vector, from one row unless the rows have no gaps.
inline int64 repeats_of(const Window& window) {
  const Window lines = window.col.stride == 1 ? window : window.transposed();
  if (lines.row.stride == lines.cols || lines.col.blocked()) return ceil_div(lines.rows * lines.cols * lines.bits, 8 * chip::kVectorBytes);
  return lines.rows * ceil_div(lines.cols * lines.bits, 8 * chip::kVectorBytes);
}

// Only operands on the chip count. The GM side of a gather is the whole table, and `DeviceMemory` sees what really moves.
inline int64 amount_of(Cost::Work work, const Operand* operands, int count) {
  if (work == Cost::nothing || work == Cost::registers) return 0;
  int64 most = 0, depth = 0, cells = 0;
  for (const Operand* operand = operands; operand < operands + count; ++operand) {
    const Window& window = *operand->window;
    if (window.empty() || window.space == Space::gm || operand->use == Use::scratch) continue;
    if (!std::strcmp(operand->port, "table")) continue;
    if (work == Cost::repeats) most = std::max(most, repeats_of(window));
    if (work == Cost::bytes) most = std::max(most, ceil_div(window.rows * window.cols * window.bits, 8));
    if (work == Cost::elements) most = std::max(most, window.rows * window.cols);
    if (window.space == Space::l0a) depth = ceil_div(window.cols * window.bits, 8 * chip::kBlockBytes);
    if (window.space == Space::l0c) cells = ceil_div(window.rows, chip::kFractalRows) * ceil_div(window.cols, chip::kFractalRows);
  }
  return work == Cost::blocks ? cells * depth : most;
}

}  // namespace npu::profile

// Matrix products. Both factors are read as f32 in strips of columns, which is how NZ tiles lie already, and a few rows
// by 16 columns are summed in registers. Each element meets its products in ascending k, whatever the host's vectors are.
#include <algorithm>

#include "staging.h"

namespace npu {
namespace {

constexpr int kPanelShift = 4, kPanel = 1 << kPanelShift, kPanelVectors = kPanel / kLanes;
// Twelve sums hide the latency of the FMA units, and leave four of sixteen registers for the factors.
constexpr int kBlockRows = 12 / kPanelVectors;
constexpr int kUnroll = 8;
// So many products of i8 stay within 2^24, where f32 is exact.
constexpr int64 kExactDepth = 1024;

// A matrix in strips of `block` columns, which is a power of two. Within a strip, row follows row.
struct Factor {
  const float* data;
  int64 block, strip_size;

  NPU_INLINE const float* at(int64 col) const { return data + (col >> __builtin_ctzll(block)) * strip_size + (col & (block - 1)); }
};

// One panel of the result, with what it is made from.
struct Panel {
  char* sums;
  int64 row_bytes;
  Factor lhs;
  const float* rhs[kPanelVectors];
  int64 rhs_pitch;
  int64 start, depth;
  bool accumulate, integer;
};

// `Block` is that of the left factor.
template <int Rows, int Block>
NPU_APART int64 multiply_blocks(const Panel& panel, int64 row, int64 end) {
#define NPU_EACH_SUM \
  _Pragma("GCC unroll 16") for (int r = 0; r < Rows; ++r) _Pragma("GCC unroll 4") for (int v = 0; v < kPanelVectors; ++v)
  const int64 row_bytes = panel.row_bytes, pitch = panel.rhs_pitch, strip_size = panel.lhs.strip_size;
  for (; row + Rows <= end; row += Rows) {
    char* const first = panel.sums + row * row_bytes;
    const auto place = [=](int r, int v) NPU_LAMBDA { return first + r * row_bytes + v * sizeof(Floats); };
    Floats sums[Rows][kPanelVectors];
    if (panel.accumulate && !panel.integer) NPU_EACH_SUM sums[r][v] = peek<Floats>(place(r, v));
    else NPU_EACH_SUM sums[r][v] = Floats{};

    const float* lhs = panel.lhs.at(panel.start) + row * Block;
    int64 offset = panel.start * pitch, left = panel.depth;
    const auto add_products = [&](int k) NPU_LAMBDA {
      NPU_EACH_SUM sums[r][v] = fma(repeat<Floats>(lhs[r * Block + k]), peek<Floats>(panel.rhs[v] + offset), sums[r][v]);
      offset += pitch;
    };
    for (; left >= Block; left -= Block, lhs += strip_size) {
      _Pragma("GCC unroll 8") for (int k = 0; k < Block; ++k) add_products(k);
    }
    for (int k = 0; k < left; ++k) add_products(k);

    if (panel.integer) {
      const int32 kept = -int32(panel.accumulate);
      NPU_EACH_SUM poke(place(r, v), (peek<Ints>(place(r, v)) & kept) + __builtin_convertvector(sums[r][v], Ints));
    } else {
      NPU_EACH_SUM poke(place(r, v), sums[r][v]);
    }
  }
  return row;
#undef NPU_EACH_SUM
}

template <int Rows = kBlockRows>
void multiply_rows(const Panel& panel, int64 row, int64 end) {
  if (row + Rows <= end) row = (panel.lhs.block == kUnroll ? multiply_blocks<Rows, kUnroll> : multiply_blocks<Rows, kPanel>)(panel, row, end);
  // 12, 8, 4, 2, 1: powers of two, as what is left of a tile's rows mostly is one.
  if constexpr (Rows > 1) multiply_rows<1 << (31 - __builtin_clz(Rows - 1))>(panel, row, end);
}

// The strips are 8 or 16 columns wide, and at least `least_block`. It uses the scratch slots 0 and `slot`.
Factor as_floats(Core& core, int slot, Window src, Type type, int least_block) {
  int64 block = 1ll << src.col.shift;
  const bool in_strips = src.col.stride == 1 && !src.row.blocked() && src.row.stride == block && src.col.origin % block == 0;
  if (!in_strips || block < std::max(least_block, kUnroll) || block > kPanel) {
    block = kPanel;
    const int64 count = src.rows * (src.cols + kPanel);
    Window strips = staged(src, scratch_for<float>(core, type == Type::f32 ? slot : 0, count), kPanel);
    strips.col.shift = kPanelShift, strips.col.block_stride = src.rows * kPanel;
    copy(strips, src);
    src = strips;
  }
  if (type == Type::f32) return {reinterpret_cast<const float*>(src.at(0, 0)), block, src.col.block_stride};
  float* floats = scratch_for<float>(core, slot, src.rows * (src.cols + block));
  for (int64 col = 0; col < src.cols; col += block) to_floats(floats + col * src.rows, src.at(0, col), type, src.rows * block);
  return {floats, block, src.rows * block};
}

void check_shape(Core& core, int site, const char* port, const Window* window, int64 rows, int64 cols) {
  if (!window || (window->rows == rows && window->cols == cols)) return;
  core.fault(site, "WRONG_SHAPE", "`%s` of `matmul` is [%lld, %lld], where [%lld, %lld] is needed", port, window->rows,
             window->cols, rows, cols);
}

}  // namespace

void matmul(Core& core, int site, Type factors, const Window& dst, const Window& lhs, const Window& rhs, const Window* acc,
            const Window* bias) {
  const int64 m = lhs.rows, k = lhs.cols, n = rhs.cols;
  check_shape(core, site, "rhs", &rhs, k, n);
  check_shape(core, site, "dst", &dst, m, n);
  check_shape(core, site, "acc", acc, m, n);
  check_shape(core, site, "bias", bias, 1, n);
  if (dst.empty()) return;

  if (acc) copy(dst, *acc);
  if (bias) {
    Window repeated = *bias;
    repeated.data += bias->row.offset(0) * sizeof(float), repeated.row = {};
    copy(dst, repeated);
  }

  const Factor left = as_floats(core, 1, lhs, factors, kUnroll), right = as_floats(core, 2, rhs, factors, kLanes);
  for (int64 col = 0; col < n; col += kPanel) {
    const Window part = part_of(dst, 0, col, m, std::min<int64>(kPanel, n - col));
    const bool in_place = part.cols == kPanel && part.col.stride == 1 && part.col.run(0) >= kPanel && !part.row.blocked();
    const Window sums = in_place ? part : staged(part, scratch_for<float>(core, 0, m * kPanel), kPanel);
    Panel panel{sums.at(0, 0), sums.row.stride * int64(sizeof(float)), left, {}, right.block, 0, 0, acc || bias, factors == Type::i8};
    if (!in_place && panel.accumulate) copy(sums, part);
    // A vector that is wholly past the last column repeats the first, whose memory is sure to be there.
    for (int v = 0; v < kPanelVectors; ++v) panel.rhs[v] = right.at(col + (v * kLanes < part.cols ? v * kLanes : 0));
    do {
      panel.depth = std::min(k - panel.start, panel.integer ? kExactDepth : k);
      multiply_rows(panel, 0, m);
      panel.accumulate = true;
    } while ((panel.start += panel.depth) < k);
    if (!in_place) copy(part, sums);
  }
}

}  // namespace npu

// Matrix products. Both factors are unpacked to f32, the right one in panels of 16 columns, and a few rows of one
// panel are summed in registers. Each element meets its products in ascending k, whatever the host's vectors are.
#include <algorithm>

#include "staging.h"

namespace npu {
namespace {

constexpr int kPanelShift = 4, kPanel = 1 << kPanelShift, kPanelVectors = kPanel / kLanes;
// Twelve sums hide the latency of the FMA units, and leave four of sixteen registers for the factors.
constexpr int kBlockRows = 12 / kPanelVectors;
// So many products of i8 stay within 2^24, where f32 is exact.
constexpr int64 kExactDepth = 1024;

// One panel of the result, with what it is made from.
struct Panel {
  char* sums;
  int64 row_bytes;
  const float* lhs;
  int64 lhs_pitch;
  const float* rhs;
  int64 depth;
  bool accumulate, integer;
};

template <int Rows>
NPU_APART void multiply_block(const Panel& panel, int64 row) {
#define NPU_EACH_SUM \
  _Pragma("GCC unroll 16") for (int r = 0; r < Rows; ++r) _Pragma("GCC unroll 4") for (int v = 0; v < kPanelVectors; ++v)
  char* const first = panel.sums + row * panel.row_bytes;
  const int64 row_bytes = panel.row_bytes, pitch = panel.lhs_pitch;
  const auto place = [=](int r, int v) NPU_LAMBDA { return first + r * row_bytes + v * sizeof(Floats); };
  Floats sums[Rows][kPanelVectors];
  if (panel.accumulate && !panel.integer) NPU_EACH_SUM sums[r][v] = peek<Floats>(place(r, v));
  else NPU_EACH_SUM sums[r][v] = Floats{};

  const float *lhs = panel.lhs + row * pitch, *rhs = panel.rhs;
  _Pragma("GCC unroll 4") for (int64 left = panel.depth; left > 0; --left, ++lhs, rhs += kPanel) {
    NPU_EACH_SUM sums[r][v] = fma(repeat<Floats>(lhs[r * pitch]), peek<Floats>(rhs + v * kLanes), sums[r][v]);
  }

  if (panel.integer) {
    const int32 kept = -int32(panel.accumulate);
    NPU_EACH_SUM poke(place(r, v), (peek<Ints>(place(r, v)) & kept) + __builtin_convertvector(sums[r][v], Ints));
  } else {
    NPU_EACH_SUM poke(place(r, v), sums[r][v]);
  }
#undef NPU_EACH_SUM
}

template <int Rows = kBlockRows>
void multiply_rows(const Panel& panel, int64 row, int64 end) {
  for (; row + Rows <= end; row += Rows) multiply_block<Rows>(panel, row);
  // 12, 8, 4, 2, 1: powers of two, as what is left of a tile's rows mostly is one.
  if constexpr (Rows > 1) multiply_rows<1 << (31 - __builtin_clz(Rows - 1))>(panel, row, end);
}

void multiply_panel(Panel panel, int64 rows) {
  int64 left = panel.depth;
  do {
    panel.depth = panel.integer ? std::min(left, kExactDepth) : left;
    multiply_rows(panel, 0, rows);
    panel.lhs += panel.depth, panel.rhs += panel.depth * kPanel, panel.accumulate = true;
  } while ((left -= panel.depth) > 0);
}

// Copies `src` to `count` floats that are laid out as `packed`.
const float* unpack(Core& core, int slot, Window packed, const Window& src, Type type, int64 count) {
  float* floats = scratch_for<float>(core, slot, count);
  packed.data = type == Type::f32 ? reinterpret_cast<char*>(floats) : scratch_for<char>(core, 0, 2 * (count + kLanes));
  copy(packed, src);
  to_floats(floats, packed.data, type, count);
  return floats;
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

  Window panels = staged(rhs, nullptr, kPanel);
  panels.col.shift = kPanelShift, panels.col.block_stride = k * kPanel;
  const float* left = unpack(core, 1, staged(lhs, nullptr, k), lhs, factors, m * k);
  const float* right = unpack(core, 2, panels, rhs, factors, k * ((n + kPanel - 1) / kPanel * kPanel));

  for (int64 col = 0; col < n; col += kPanel) {
    const Window part = part_of(dst, 0, col, m, std::min<int64>(kPanel, n - col));
    const bool in_place = part.cols == kPanel && part.col.stride == 1 && part.col.run(0) >= kPanel && !part.row.blocked();
    const Window sums = in_place ? part : staged(part, scratch_for<float>(core, 0, m * kPanel), kPanel);
    const bool accumulate = acc || bias;
    if (!in_place && accumulate) copy(sums, part);
    const int64 row_bytes = sums.row.stride * int64(sizeof(float));
    multiply_panel({sums.at(0, 0), row_bytes, left, k, right + col * k, k, accumulate, factors == Type::i8}, m);
    if (!in_place) copy(part, sums);
  }
}

}  // namespace npu

// The depth is cut into blocks whose right factor, packed, stays in the host's second-level cache. A few rows of the left
// factor stay in the first while they meet each of its panels, and their sums stay in registers.
#include "product.h"

#include "packing.h"

namespace npu {
namespace {

// The sums take three quarters of the registers, which hides the latency of the multiply-adds. The factors take the rest.
constexpr int kBlockRows = 6, kPanelVectors = kVectorRegisters / 8, kPanel = kPanelVectors * kLanes;
constexpr int64 kPackedCells = 32 << 10, kLeastBlockDepth = 64, kMostBlockDepth = 256, kFewRows = 16;

// Fetches the next blocks of the factors from GM while this one is multiplied, a cache line at a time.
class Lookahead {
 public:
  void add(Window block) {
    if (block.col.stride != 1) block = block.transposed();
    if (block.space != Space::gm || block.empty() || block.col.stride != 1 || block.col.blocked() || block.row.blocked()) return;
    const int64 size = block.bits / 8;
    blocks_[count_++] = {block.at(0, 0), block.rows, block.cols * size, block.row.stride * size};
    lines_ += block.rows * ((block.cols * size + kCacheLine - 1) / kCacheLine);
  }
  // How many lines to fetch at each of so many steps.
  int rate(int64 steps) const { return int(std::min<int64>(lines_ / (steps + 1) + 1, kMostLinesAtOnce)); }
  NPU_INLINE void fetch_line(const char*& next, const char*& end) {
    if (next >= end) {
      if (!count_) return;
      Rows& rows = blocks_[count_ - 1];
      next = rows.first - uint64(rows.first) % kCacheLine, end = rows.first + rows.bytes;
      rows.first += rows.pitch, count_ -= --rows.count == 0;
    }
    __builtin_prefetch(next, 0, 2);
    next += kCacheLine;
  }

  // The rest of the current row. A loop keeps them in registers.
  const char *next = nullptr, *end = nullptr;

 private:
  struct Rows {
    const char* first;
    int64 count, bytes, pitch;
  } blocks_[2];
  static constexpr int kMostLinesAtOnce = 8;
  int count_ = 0;
  int64 lines_ = 0;
};

// The product of one block of the depth.
struct BlockProduct {
  Window sums;  // Each vector of a row is contiguous.
  const char* lhs;
  int64 lhs_pitch;
  Packed rhs;
  int64 depth;  // In cells.
  bool accumulates;
  Lookahead ahead;
  int fetch_rate;  // Cache lines for each two cells of depth.
};

NPU_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) { return fma(a, b, sums); }
NPU_INLINE Ints multiply_add(Ints a, Ints b, Ints sums) { return dot(a, b, sums); }

template <class Cells, int Rows, int Vectors>
NPU_APART void multiply_in_registers(BlockProduct& block, int64 row, int64 col) {
#define NPU_EACH_SUM \
  _Pragma("GCC unroll 8") for (int r = 0; r < Rows; ++r) _Pragma("GCC unroll 4") for (int v = 0; v < Vectors; ++v)
  using Cell = decltype(+Cells{}[0]);
  const int64 row_bytes = block.sums.row.stride * sizeof(Cell), lhs_pitch = block.lhs_pitch;
  char* places[Vectors];
  for (int v = 0; v < Vectors; ++v) places[v] = block.sums.at(row, col + v * kLanes);
  Cells sums[Rows][Vectors];
  if (block.accumulates) NPU_EACH_SUM sums[r][v] = peek<Cells>(places[v] + r * row_bytes);
  else NPU_EACH_SUM sums[r][v] = Cells{};

  const char *lhs = block.lhs + row * lhs_pitch, *const lhs_end = lhs + block.depth * sizeof(Cell);
  const char* rhs = block.rhs.data + col / kPanel * block.rhs.panel_bytes + col % kPanel * sizeof(Cell);
  const auto add_products = [&]() NPU_LAMBDA {
    NPU_EACH_SUM sums[r][v] = multiply_add(repeat<Cells>(peek<Cell>(lhs + r * lhs_pitch)), peek<Cells>(rhs + v * sizeof(Cells)), sums[r][v]);
    lhs += sizeof(Cell), rhs += kPanel * sizeof(Cell);
  };
  const char *next = block.ahead.next, *end = block.ahead.end;
  const int rate = block.fetch_rate;
  if (block.depth % 2) add_products();
  while (lhs != lhs_end) {
    add_products();
    add_products();
    int lines = rate;
    do block.ahead.fetch_line(next, end);
    while (--lines);
  }
  block.ahead.next = next, block.ahead.end = end;
  NPU_EACH_SUM poke(places[v] + r * row_bytes, sums[r][v]);
#undef NPU_EACH_SUM
}

template <class Cells, int Rows, int Vectors = kPanelVectors>
void multiply_columns(BlockProduct& block, int64 row, int64 col = 0) {
  for (; col + Vectors * kLanes <= block.sums.cols; col += Vectors * kLanes) multiply_in_registers<Cells, Rows, Vectors>(block, row, col);
  if constexpr (Vectors > 1) multiply_columns<Cells, Rows, Vectors / 2>(block, row, col);
}

template <class Cells>
void multiply_rows(BlockProduct& block) {
  int64 row = 0;
  const auto left = [&] { return block.sums.rows - row; };
  // Two rows alone are too few sums to keep the multiply-adds busy, so the last eight go as four and four.
  for (; left() >= kBlockRows && left() != 8; row += kBlockRows) multiply_columns<Cells, kBlockRows>(block, row);
  for (; left() >= 4; row += 4) multiply_columns<Cells, 4>(block, row);
  for (; left() >= 2; row += 2) multiply_columns<Cells, 2>(block, row);
  if (left()) multiply_columns<Cells, 1>(block, row);
}

// Gives the left factor the bias that `dot` needs, and takes what that will add out of the sums beforehand.
void apply_bias(BlockProduct& block, char* lhs) {
  for (int64 at = 0; at < block.sums.rows * block.lhs_pitch; at += sizeof(Ints)) poke(lhs + at, peek<Ints>(lhs + at) ^ kDotBias);
  for (int64 col = 0; col < block.sums.cols; col += kLanes) {
    const char* rhs = block.rhs.panel(col) + col % kPanel * sizeof(int32);
    Ints excess{};
    for (int64 k = 0; k < block.depth; ++k) excess = dot(repeat<Ints>(kDotBias), peek<Ints>(rhs + k * block.rhs.pitch()), excess);
    for (int64 row = 0; row < block.sums.rows; ++row) {
      char* place = block.sums.at(row, col);
      poke(place, (block.accumulates ? peek<Ints>(place) : Ints{}) - excess);
    }
  }
  block.accumulates = true;
}

// `sums` has whole vectors of columns, and so may be wider than the product.
template <class T>
void multiply_blocks(Core& core, const MatrixProduct& product, const Window& sums) {
  constexpr int kCellDepth = CellsOf<T>::kDepth;
  const Window &lhs = product.lhs, rhs = product.rhs.transposed();
  const int64 panels = (sums.cols + kPanel - 1) / kPanel;
  // A product of few rows waits for memory, most of all in its first block, and its sums are quick to reload. Short blocks
  // then do better, unless they would cut the right factor's lines in memory.
  const bool is_thin = lhs.rows <= kFewRows && rhs.col.stride != 1;
  const int64 most_cells = whole_vectors(std::clamp(is_thin ? 0 : kPackedCells / (panels * kPanel), kLeastBlockDepth, kMostBlockDepth));
  const auto block_at = [&](const Window& factor, int64 start) {
    return part_of(factor, 0, start, factor.rows, std::clamp<int64>(factor.cols - start, 0, most_cells * kCellDepth));
  };
  for (int64 start = 0; start < lhs.cols; start += most_cells * kCellDepth) {
    BlockProduct block{sums};
    block.depth = (block_at(lhs, start).cols + kCellDepth - 1) / kCellDepth, block.accumulates = product.accumulates || start > 0;
    // One vector more keeps rows and panels from falling into the same sets of the caches.
    const int64 room = whole_vectors(block.depth) + kLanes, room_bytes = room * sizeof(int32);
    block.rhs = {scratch_for<char>(core, 1, (panels * kPanel + whole_vectors(lhs.rows)) * room_bytes), kPanel, kPanel * room_bytes};
    pack<T>(block.rhs, lines_of(core, block_at(rhs, start)), true);

    const Lines rows = lines_of(core, block_at(lhs, start));
    block.lhs = rows.data, block.lhs_pitch = rows.pitch;
    if (!same<T, f32> || !rows.along_depth) {
      const Packed packed{block.rhs.panel(panels * kPanel), room, 0};
      pack<T>(packed, rows, false);
      block.lhs = packed.data, block.lhs_pitch = packed.pitch();
      if constexpr (same<T, i8> && kDotBias != 0) apply_bias(block, packed.data);
    }
    for (const Window* factor : {&lhs, &rhs}) block.ahead.add(block_at(*factor, start + most_cells * kCellDepth));
    block.fetch_rate = block.ahead.rate((lhs.rows + kBlockRows - 1) / kBlockRows * panels * block.depth / 2);
    multiply_rows<typename CellsOf<T>::Cells>(block);
  }
}

void multiply_windows(Core& core, const MatrixProduct& product) {
  const Window& dst = product.dst;
  if (product.lhs.cols == 0) return product.accumulates ? void() : fill_bits(dst, 0);
  const bool has_whole_vectors = dst.cols % kLanes == 0 && dst.col.origin % kLanes == 0 && dst.col.run(0) >= kLanes;
  const bool in_place = has_whole_vectors && dst.col.stride == 1 && !dst.row.blocked();
  const int64 cols = whole_vectors(dst.cols);
  const Window sums = in_place ? dst : staged(dst, scratch_for<float>(core, 2, dst.rows * cols), cols);
  if (!in_place && product.accumulates) copy(sums, dst);
  const Type type = product.factors;
  const auto run = type == Type::f32 ? multiply_blocks<f32> : type == Type::f16 ? multiply_blocks<f16> : type == Type::bf16 ? multiply_blocks<bf16> : multiply_blocks<i8>;
  run(core, product, part_of(sums, 0, 0, dst.rows, cols));
  if (!in_place) copy(dst, sums);
}

__attribute__((constructor)) void attach() { multiply = multiply_windows; }

}  // namespace
}  // namespace npu

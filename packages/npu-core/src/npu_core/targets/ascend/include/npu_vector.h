// What takes more than one PTO instruction on the vector unit. `tmp` is the kernel's scratch tile.
#pragma once

#include "npu_tiles.h"

namespace npu {

constexpr int kScratchBytes = 8192;
constexpr int kVectorBytes = 256;
using Scratch = TileOf<UB, uint8, 1, kScratchBytes>;

#ifdef REGISTER_BASE
constexpr bool kIs950 = true;
NPU_FUNCTION void vector_barrier() {}  // Its vector instructions follow each other in order.
#else
constexpr bool kIs950 = false;
NPU_FUNCTION void vector_barrier() { pipe_barrier(PIPE_V); }
#endif

template <class TileT>
constexpr int kWidth = sizeof(typename TileT::DType);

// Exactly the valid window, bit for bit. TMOV would write whole blocks, and needs tiles of one capacity.
template <class Dst, class Src>
NPU_FUNCTION void copy(Dst& dst, Src& src) {
  using Word = std::conditional_t<(kWidth<Dst> < 4), int16, int32>;
  const int64 rows = dst.GetValidRow(), cols = dst.GetValidCol(), paired = kWidth<Dst> == 1 ? cols & ~1 : cols;
  auto to = part<Dst::Rows, Word>(dst, 0, 0, rows, paired);
  auto from = part<Src::Rows, Word>(src, 0, 0, rows, paired);
  if (rows > 0 && paired > 0) TADDS(to, from, Word(0));
  if constexpr (kWidth<Dst> == 1) {
    for (Sweep at(rows, cols - paired); at.next();) {
      set(dst, at.row, paired, reinterpreted<typename Dst::DType>(get(src, at.row, paired)));
    }
  }
}

// For any layouts, from any column on.
template <class Dst, class Src>
NPU_FUNCTION void copy_apart(Dst& dst, Src& src) {
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    dst.SetValue(offset_of<Dst>(at.row, at.col), src.GetValue(offset_of<Src>(at.row, at.col)));
  }
}

// From any column on. The scalar unit does what lies before the first block, and what the vector unit cannot address.
template <class Dst, class Scalar>
NPU_FUNCTION void fill(Dst& dst, Scalar value) {
  constexpr int width = kWidth<Dst>;
  const int64 rows = dst.GetValidRow(), cols = dst.GetValidCol();
  const int64 head = width == 8 && !kIs950 ? cols : npu::min<int64>(cols, -address_of(dst) % kBlockBytes / width);
  const int64 odd = width == 1 && !kIs950 ? (cols - head) % 2 : 0;
  for (Sweep at(rows, head + odd); at.next();) set(dst, at.row, at.col < head ? at.col : cols - 1, value);
  if constexpr (width < 8 || kIs950) {
    auto rest = part<Dst::Rows>(dst, 0, head, rows, cols - head - odd);
    if (rows > 0 && head + odd < cols) TEXPANDS(rest, element_of<typename Dst::DType>(value));
  }
}

// Copies `src` to the top left, and sets what lies to the right of it and below it.
template <class Dst, class Src, class Scalar>
NPU_FUNCTION void fill_around(Dst& dst, Src& src, Scalar value) {
  const int64 rows = src.GetValidRow(), cols = src.GetValidCol();
  require(rows <= dst.GetValidRow() && cols <= dst.GetValidCol());
  auto corner = part<Dst::Rows>(dst, 0, 0, rows, cols);
  auto right = part<Dst::Rows>(dst, 0, cols, rows, dst.GetValidCol() - cols);
  auto below = part<Dst::Rows>(dst, rows, 0, dst.GetValidRow() - rows, dst.GetValidCol());
  if (address_of(dst) != address_of(src) || Dst::Cols != Src::Cols) {
    if (aligned(dst, src)) copy(corner, src);
    else copy_apart(corner, src);
    vector_barrier();
  }
  fill(right, value);
  fill(below, value);
}

// Visits a tile in windows of at most `Rows` by `Cols`: `for (Pieces<…> piece(tile); piece.next();)`.
template <int Rows, int Cols>
struct Pieces {
  int64 height, width, row = 0, col = -Cols;

  template <class TileT>
  NPU_FUNCTION explicit Pieces(TileT& whole) : height(whole.GetValidRow()), width(whole.GetValidCol()) {}

  NPU_FUNCTION bool next() {
    if (col >= 0) vector_barrier();
    if ((col += Cols) >= width) col = 0, row += Rows;
    return row < height && width > 0;
  }

  NPU_FUNCTION int64 rows() const { return npu::min<int64>(Rows, height - row); }
  NPU_FUNCTION int64 cols() const { return npu::min<int64>(Cols, width - col); }

  template <class TileT>
  NPU_FUNCTION auto of(TileT& whole) const {
    return part<Rows>(whole, row, col, rows(), cols());
  }

  template <class Column>
  NPU_FUNCTION auto of_column(Column& whole) const {
    return part<Rows>(whole, row, 0, rows(), 1);
  }

  template <class Mask>
  NPU_FUNCTION auto of_mask(Mask& whole) const {
    return part<Rows>(whole, row, col / 8, rows(), (cols() + 7) / 8);
  }

  // A tile of this piece's shape, `offset` bytes into `tmp`.
  template <class T>
  NPU_FUNCTION auto scratch(Scratch& tmp, int offset) const {
    return tile<UB, T, Rows, Cols>(address_of(tmp) + offset, rows(), cols());
  }

  // These two carry a piece out of a tile of any layout and back, on the scalar unit.
  template <class Piece, class Whole>
  NPU_FUNCTION void take(Piece& piece, Whole& whole) const {
    for (Sweep at(rows(), cols()); at.next();) {
      piece.SetValue(offset_of<Piece>(at.row, at.col), whole.GetValue(offset_of<Whole>(row + at.row, col + at.col)));
    }
  }

  template <class Whole, class Piece>
  NPU_FUNCTION void give(Whole& whole, Piece& piece) const {
    for (Sweep at(rows(), cols()); at.next();) {
      whole.SetValue(offset_of<Whole>(row + at.row, col + at.col), piece.GetValue(offset_of<Piece>(at.row, at.col)));
    }
  }
};

// Pieces that fit half of the scratch tile.
template <class TileT>
NPU_FUNCTION auto pieces_of(TileT& whole) {
  constexpr int room = kScratchBytes / 2 / kWidth<TileT>, cols = TileT::Cols < room ? TileT::Cols : room;
  return Pieces<(TileT::Rows < room / cols ? TileT::Rows : room / cols), cols>(whole);
}

// TSEL takes three tiles of one type. Those of other pitches go row by row.
template <class Dst, class Mask, class A, class B, class Tmp>
NPU_FUNCTION void select(Dst& dst, Mask& mask, A& a, B& b, Tmp& tmp) {
  using T = typename Dst::DType;
  if constexpr (A::Cols == Dst::Cols && B::Cols == Dst::Cols) {
    auto first = placed<Dst>(address_of(a), dst.GetValidRow(), dst.GetValidCol());
    auto second = placed<Dst>(address_of(b), dst.GetValidRow(), dst.GetValidCol());
    TSEL(dst, mask, first, second, tmp);
  } else {
    for (Pieces<1, Dst::Cols> piece(dst); piece.next();) {
      auto to = piece.of(dst);
      auto bits = piece.of_mask(mask);
      auto first = placed<decltype(to)>(address_of(a) + piece.row * A::Cols * sizeof(T), 1, piece.cols());
      auto second = placed<decltype(to)>(address_of(b) + piece.row * B::Cols * sizeof(T), 1, piece.cols());
      TSEL(to, bits, first, second, tmp);
    }
  }
}

// Whether each f16 is not zero, as a byte.
template <class Dst, class Src>
NPU_FUNCTION void to_bool(Dst& dst, Src& src, Scratch& tmp) {
  constexpr int16 kMagnitude = 0x7fff, kOneInHalf = 0x3c00;
  for (auto piece = pieces_of(src); piece.next();) {
    auto whole = piece.of(src);
    auto bits = part<decltype(whole)::Rows, int16>(whole, 0, 0, piece.rows(), piece.cols());
    auto work = piece.template scratch<int16>(tmp, 0);
    auto ones = piece.template scratch<half>(tmp, 0);
    auto to = piece.of(dst);
    TANDS(work, bits, kMagnitude);
    vector_barrier();
    TMINS(work, work, int16(1));
    vector_barrier();
    TMULS(work, work, kOneInHalf);
    vector_barrier();
    TCVT(to, ones, RoundMode::CAST_RINT, SaturationMode::ON);
  }
}

// The 950 uses no scratch, so it is given the destination.
template <class Dst, class Src>
NPU_FUNCTION void transpose(Dst& dst, Src& src) {
  TTRANS(dst, src, dst);
}

// On the 910B, TTRANS goes through a tile as large as its source.
template <class Dst, class Src>
NPU_FUNCTION void transpose(Dst& dst, Src& src, Scratch& tmp) {
  constexpr int rows = 64, cols = kScratchBytes / rows / kWidth<Src>;
  for (Pieces<rows, cols> piece(src); piece.next();) {
    auto from = piece.of(src);
    auto to = part<cols>(dst, piece.col, piece.row, piece.cols(), piece.rows());
    auto through = tile<UB, typename Src::DType, cols, rows>(address_of(tmp));
    TTRANS(to, from, through);
  }
}

// Between a row-major tile and one of fractals, each of whose columns of blocks is a row-major tile itself.
template <bool ToFractals, class Fractals, class Rows>
NPU_FUNCTION void regroup(Fractals& fractals, Rows& plain) {
  using T = typename Rows::DType;
  for (Pieces<Rows::Rows, kBlock<T>> piece(plain); piece.next();) {
    const uint64 address = address_of(fractals) + offset_of<Fractals>(0, piece.col) * sizeof(T);
    auto blocks = tile<UB, T, Fractals::Rows, kBlock<T>>(address, piece.rows(), piece.cols());
    auto strip = piece.of(plain);
    if constexpr (ToFractals) copy(blocks, strip);
    else copy(strip, blocks);
  }
}

}  // namespace npu

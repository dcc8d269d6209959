// Transfers between GM and tiles. TLOAD and TSTORE take rows that are contiguous, ascending and start on a block.
#pragma once

#include "npu_vector.h"

namespace npu {

constexpr int kRowsInOneTransfer = 4088;
constexpr int64 kLongestFractalStride = 65535;

// The scalar unit reads GM through a cache, which knows nothing of transfers.
template <class Window>
NPU_FUNCTION void forget_cached(Window& window) {
  pipe_barrier(PIPE_ALL);
  dcci(reinterpret_cast<__gm__ void*>(window.data()), cache_line_t::ENTIRE_DATA_CACHE);
}

// The first `cols` columns. A transfer skips an unsigned number of bytes, in 32 bits, from one row to the next.
template <bool Loads, AtomicType Atomic, class TileT, class T>
NPU_FUNCTION void transfer(TileT& near, Gm<T>& far, int64 cols) {
  constexpr int most = TileT::Rows < kRowsInOneTransfer ? TileT::Rows : kRowsInOneTransfer;
  const int64 rows = cols > 0 ? near.GetValidRow() : 0;
  const bool in_one = uint64(row_stride(far) - cols) * sizeof(T) >> 32 == 0;
  for (int64 row = 0; row < rows; row += in_one ? most : 1) {
    const int64 count = in_one ? npu::min<int64>(most, rows - row) : 1;
    auto lines = part<most>(near, row, 0, count, cols);
    auto window = gm<T>(pointer_to(far, row, 0), 0, count, cols, in_one ? row_stride(far) : cols, 1);
    if constexpr (Loads) TLOAD(lines, window);
    else TSTORE<decltype(lines), Gm<T>, Atomic>(window, lines);
  }
}

// TLOAD spoils the rest of each row's last block. With `KeepsRest`, the scalar unit loads that block.
template <bool KeepsRest, class Dst, class T>
NPU_FUNCTION void load(Dst& dst, Gm<T>& src) {
  const int64 rows = dst.GetValidRow(), cols = dst.GetValidCol();
  const bool is_direct = aligned(dst) && (cols == 1 || col_stride(src) == 1);
  const int64 direct = !is_direct ? 0 : KeepsRest ? cols / kBlock<T> * kBlock<T> : cols;
  transfer<true, AtomicType::AtomicNone>(dst, src, direct);
  if (direct < cols) forget_cached(src);
  for (Sweep at(rows, cols - direct); at.next();) {
    dst.SetValue(offset_of<Dst>(at.row, direct + at.col), *pointer_to(src, at.row, direct + at.col));
  }
}

// Into a tile of any layout.
template <class Dst, class T>
NPU_FUNCTION void load_apart(Dst& dst, Gm<T>& src) {
  forget_cached(src);
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    dst.SetValue(offset_of<Dst>(at.row, at.col), *pointer_to(src, at.row, at.col));
  }
}

// Into a row-major tile of L1, which the scalar unit cannot reach.
template <class Dst, class T>
NPU_FUNCTION void load_rows(Dst& dst, Gm<T>& src) {
  require(aligned(dst) && (dst.GetValidCol() == 1 || col_stride(src) == 1));
  transfer<true, AtomicType::AtomicNone>(dst, src, dst.GetValidCol());
}

template <AtomicType Atomic = AtomicType::AtomicNone, class T, class Src>
NPU_FUNCTION void store(Gm<T>& dst, Src& src) {
  transfer<false, Atomic>(src, dst, src.GetValidCol());
}

// For any layout and strides. Each element leaves as a row of its own: a scalar store would write back a whole
// cache line, over what other cores have put there.
template <AtomicType Atomic = AtomicType::AtomicNone, class T, class Src>
NPU_FUNCTION void store_apart(Gm<T>& dst, Src& src, Scratch& tmp) {
  constexpr int most = kScratchBytes / kBlockBytes;
  if constexpr (Src::isRowMajor && !Src::isBoxedLayout) {
    if (aligned(src) && (src.GetValidCol() == 1 || col_stride(dst) == 1)) return store<Atomic>(dst, src);
  }
  for (Pieces<1, most> piece(src); piece.next();) {
    auto column = tile<UB, T, most, kBlock<T>>(address_of(tmp), piece.cols(), 1);
    for (Sweep at(1, piece.cols()); at.next();) {
      column.SetValue(at.col * kBlock<T>, src.GetValue(offset_of<Src>(piece.row, piece.col + at.col)));
    }
    auto window = gm<T>(pointer_to(dst, piece.row, piece.col), 0, piece.cols(), 1, col_stride(dst), 1);
    store<Atomic>(window, column);
  }
  pipe_barrier(PIPE_ALL);
}

// The element with an index that counts through the window row by row.
template <class T>
NPU_FUNCTION Gm<T> indexed(Gm<T>& window, int64 index) {
  const int64 cols = window.GetShape(GlobalTensorDim::DIM_4);
  require(index >= 0 && index < window.GetShape(GlobalTensorDim::DIM_3) * cols);
  return gm<T>(pointer_to(window, index / cols, index % cols), 0, 1, 1, 1, 1);
}

template <class T>
NPU_FUNCTION auto read(Gm<T>& src) {
  dcci(reinterpret_cast<__gm__ void*>(src.data()), cache_line_t::SINGLE_CACHE_LINE);
  return get(src, 0, 0);
}

// One element, by way of a block of scratch.
template <AtomicType Atomic = AtomicType::AtomicNone, class T, class Scalar, class Block>
NPU_FUNCTION void write(Gm<T>& dst, Scalar value, Block& scratch) {
  auto block = tile<UB, T, 1, kBlock<T>>(address_of(scratch), 1, 1);
  set(block, 0, 0, value);
  pipe_barrier(PIPE_ALL);
  store<Atomic>(dst, block);
  pipe_barrier(PIPE_ALL);
}

// A cube core has no UB. It writes through its cache, and so rewrites the element's whole cache line.
template <class T, class Scalar>
NPU_FUNCTION void write(Gm<T>& dst, Scalar value, decltype(nullptr)) {
  read(dst);
  set(dst, 0, 0, value);
  dcci(reinterpret_cast<__gm__ void*>(dst.data()), cache_line_t::SINGLE_CACHE_LINE);
}

// These two take a mask, or none.
template <class Dst, class T, class Index, class... Mask>
NPU_FUNCTION void gather(Dst& dst, Gm<T>& src, Index& index, Mask&... mask) {
  forget_cached(src);
  for (Sweep at(dst.GetValidRow(), dst.GetValidCol()); at.next();) {
    decltype(get(src, 0, 0)) value = 0;
    if ((get_bit(mask, at.row, at.col) && ...)) {
      auto one = indexed(src, get(index, at.row, at.col));
      value = get(one, 0, 0);
    }
    set(dst, at.row, at.col, value);
  }
}

template <AtomicType Atomic, class T, class Src, class Block, class Index, class... Mask>
NPU_FUNCTION void scatter(Gm<T>& dst, Src& src, Block& scratch, Index& index, Mask&... mask) {
  for (Sweep at(src.GetValidRow(), src.GetValidCol()); at.next();) {
    if ((get_bit(mask, at.row, at.col) && ...)) {
      auto one = indexed(dst, get(index, at.row, at.col));
      write<Atomic>(one, get(src, at.row, at.col), scratch);
    }
  }
}

// Into an NZ tile of L1, or into a ZN tile as the transpose of one. The transfer holds the stride in 16 bits.
template <class Dst, class T>
NPU_FUNCTION void load_fractals(Dst& dst, Gm<T>& src) {
  const int64 rows = dst.GetValidRow(), cols = dst.GetValidCol();
  const bool in_one = row_stride(src) > 0 && row_stride(src) <= kLongestFractalStride;
  require(cols == 1 || col_stride(src) == 1);
  for (int64 row = 0; row < rows; row += in_one ? rows : 1) {
    auto lines = placed<Dst>(address_of(dst) + row * kBlockBytes, in_one ? rows : 1, cols);
    auto window = gm<T>(pointer_to(src, row, 0), 0, in_one ? rows : 1, cols, in_one ? row_stride(src) : cols, 1);
    TLOAD(lines, window);
  }
}

}  // namespace npu

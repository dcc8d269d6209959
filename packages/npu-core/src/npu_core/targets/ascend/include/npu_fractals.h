// Windows of NZ tensors in GM. They travel in whole fractals, to and from tiles that are NZ too.
#pragma once

#include "npu_tiles.h"

namespace npu {

constexpr int kFractalLines = 16;
constexpr int64 kStripsInOneTransfer = 4095;

// The axes are a batch of one, strips of columns, fractals down a strip, and the rows and columns of a fractal.
template <class T, int Block>
using Fractals = GlobalTensor<T, Shape<1, DYNAMIC, DYNAMIC, kFractalLines, Block>,
                              Stride<DYNAMIC, DYNAMIC, kFractalLines * Block, Block, 1>, Layout::NZ>;

// A window that remembers its exact size, which PTO's shape rounds up to whole fractals.
template <class T, int Block>
struct GmFractals {
  Fractals<T, Block> tensor;
  int64 rows, cols, strip_stride;
};

// `offset` and `strip_stride` are in elements.
template <class T, int Block, class Byte>
NPU_FUNCTION GmFractals<T, Block> gm_fractals(__gm__ Byte* base, int64 offset, int64 rows, int64 cols, int64 strip_stride) {
  using Window = Fractals<T, Block>;
  const int64 strips = (cols + Block - 1) / Block;
  return {Window(reinterpret_cast<__gm__ T*>(base) + offset,
                 typename Window::Shape(strips, (rows + kFractalLines - 1) / kFractalLines),
                 typename Window::Stride(strips * strip_stride, strip_stride)),
          rows, cols, strip_stride};
}

template <class T, int Block>
NPU_FUNCTION Fractals<T, Block>& whole_fractals(GmFractals<T, Block>& window) {
  require(window.rows % kFractalLines == 0 && window.cols % Block == 0 && window.cols <= kStripsInOneTransfer * Block);
  return window.tensor;
}

template <class T, int Block>
NPU_FUNCTION auto get(GmFractals<T, Block>& from, int64 row, int64 col) {
  return scalar_of<T>(from.tensor.data()[col / Block * from.strip_stride + row * Block + col % Block]);
}

template <class Dst, class T, int Block>
NPU_FUNCTION void load_nz(Dst& dst, GmFractals<T, Block>& src) {
  TLOAD(dst, whole_fractals(src));
}

template <AtomicType Atomic, class T, int Block, class Src>
NPU_FUNCTION void store_nz(GmFractals<T, Block>& dst, Src& src) {
  TSTORE<Src, Fractals<T, Block>, Atomic>(whole_fractals(dst), src);
}

}  // namespace npu

// PTO tiles and tensors with a valid shape that is set at run time, and their single elements.
#pragma once

#define NPU_FUNCTION AICORE inline __attribute__((always_inline))
#define NPU_FAULT() trap()
#include "npu_scalar.h"
#include "npu_functions.h"

namespace npu {

using namespace pto;

constexpr TileType UB = TileType::Vec, L1 = TileType::Mat, L0A = TileType::Left, L0B = TileType::Right;
constexpr TileType L0C = TileType::Acc, BIAS = TileType::Bias, SCALING = TileType::Scaling;
constexpr TileType SCALE_LEFT = TileType::ScaleLeft, SCALE_RIGHT = TileType::ScaleRight;
constexpr int kBlockBytes = 32;

enum Order { ND, DN, NZ, ZN, ZZ, NN };

// Outside L0A, 8-bit tiles in ZZ and NN hold the scales of an MX product.
template <TileType Space, class T, Order In>
constexpr int kFractalBytes = Space == L0C ? TileConfig::fractalCSize
                              : Space != L0A && sizeof(T) == 1 && (In == ZZ || In == NN) ? TileConfig::fractalMxSize
                                                                                         : TileConfig::fractalABSize;

template <TileType Space, class T, int Rows, int Cols, Order In = ND, CompactMode Packing = CompactMode::Null>
using TileOf = Tile<Space, T, Rows, Cols, In == ND || In == ZN || In == ZZ ? BLayout::RowMajor : BLayout::ColMajor,
                    DYNAMIC, DYNAMIC,
                    In == ND || In == DN   ? SLayout::NoneBox
                    : In == NZ || In == ZZ ? SLayout::RowMajor
                                           : SLayout::ColMajor,
                    kFractalBytes<Space, T, In>, PadValue::Null, Packing>;

template <class TileT>
NPU_FUNCTION TileT placed(uint64 address, int64 rows, int64 cols) {
  TileT made(static_cast<unsigned>(rows), static_cast<unsigned>(cols));
  TASSIGN(made, address);
  return made;
}

template <TileType Space, class T, int Rows, int Cols, Order In = ND, CompactMode Packing = CompactMode::Null>
NPU_FUNCTION TileOf<Space, T, Rows, Cols, In, Packing> tile(uint64 address, int64 rows = Rows, int64 cols = Cols) {
  return placed<TileOf<Space, T, Rows, Cols, In, Packing>>(address, rows, cols);
}

template <class TileT>
NPU_FUNCTION uint64 address_of(TileT& of) {
  return reinterpret_cast<uint64>(of.data());
}

// Whether vector instructions and transfers can start where these tiles do.
template <class... Tiles>
NPU_FUNCTION bool aligned(Tiles&... tiles) {
  return (address_of(tiles) | ...) % kBlockBytes == 0;
}

template <class T>
constexpr int kBlock = kBlockBytes / sizeof(T);

// In elements from the first. The pitch of a fractal tile in UB need not be a multiple of 16.
template <class TileT>
NPU_FUNCTION int64 offset_of(int64 row, int64 col) {
  constexpr int64 block = kBlock<typename TileT::DType>;
  if constexpr (!TileT::isBoxedLayout) {
    return row * TileT::RowStride + col * TileT::ColStride;
  } else {
    // Seen as NZ or ZZ, whose lines are rows.
    constexpr bool by_rows = TileT::isInnerRowMajor;
    constexpr int64 lines = by_rows ? TileT::Rows : TileT::Cols, length = by_rows ? TileT::Cols : TileT::Rows;
    const int64 line = by_rows ? row : col, along = by_rows ? col : row;
    if constexpr (by_rows != TileT::isRowMajor) return (along / block * lines + line) * block + along % block;
    else return (line / 16 * length + along / block * block) * 16 + line % 16 * block + along % block;
  }
}

// A window of a row-major tile, for at most `Rows` rows, and as elements of `T`.
template <int Rows, class T = void, class TileT>
NPU_FUNCTION auto part(TileT& of, int64 row, int64 col, int64 rows, int64 cols) {
  using Old = typename TileT::DType;
  using New = std::conditional_t<std::is_void<T>::value, Old, T>;
  const uint64 address = address_of(of) + offset_of<TileT>(row, col) * sizeof(Old);
  return tile<TileT::Loc, New, Rows, TileT::Cols * sizeof(Old) / sizeof(New)>(address, rows, cols * sizeof(Old) / sizeof(New));
}

template <class T, Layout In = Layout::ND>
using Gm = GlobalTensor<T, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, DYNAMIC>, In>;

// A window of GM. `offset` and the strides are in elements.
template <class T, Layout In = Layout::ND, class Byte>
NPU_FUNCTION Gm<T, In> gm(__gm__ Byte* base, int64 offset, int64 rows, int64 cols, int64 row_stride, int64 col_stride) {
  using Window = Gm<T, In>;
  return Window(reinterpret_cast<__gm__ T*>(base) + offset, typename Window::Shape(rows, cols),
                typename Window::Stride(row_stride, col_stride));
}

template <class T>
NPU_FUNCTION int64 row_stride(Gm<T>& window) {
  return window.GetStride(GlobalTensorDim::DIM_3);
}

template <class T>
NPU_FUNCTION int64 col_stride(Gm<T>& window) {
  return window.GetStride(GlobalTensorDim::DIM_4);
}

template <class T>
NPU_FUNCTION __gm__ T* pointer_to(Gm<T>& window, int64 row, int64 col) {
  return window.data() + row * row_stride(window) + col * col_stride(window);
}

// The scalar unit computes narrow floats as floats, and has no bfloat16 at all.
template <class T>
NPU_FUNCTION auto scalar_of(T element) {
  if constexpr (std::is_same<T, half>::value) return static_cast<float>(element);
  else if constexpr (std::is_same<T, bfloat16_t>::value) return from_bits(uint32(*reinterpret_cast<uint16*>(&element)) << 16);
  else return element;
}

template <class T, class Scalar>
NPU_FUNCTION T element_of(Scalar value) {
  if constexpr (std::is_same<T, bfloat16_t>::value) {
    uint16 bits = is_nan(value) ? 0x7fc0 : bits_of(rounded<bf16>(value)) >> 16;
    return *reinterpret_cast<T*>(&bits);
  } else {
    return static_cast<T>(value);
  }
}

// The same bits as another type of that width.
template <class To, class From>
NPU_FUNCTION To reinterpreted(From value) {
  return *reinterpret_cast<To*>(&value);
}

template <class TileT>
NPU_FUNCTION auto get(TileT& from, int64 row, int64 col) {
  return scalar_of(from.GetValue(offset_of<TileT>(row, col)));
}

template <class T>
NPU_FUNCTION auto get(Gm<T>& from, int64 row, int64 col) {
  return scalar_of<T>(*pointer_to(from, row, col));
}

template <class TileT, class Scalar>
NPU_FUNCTION void set(TileT& in, int64 row, int64 col, Scalar value) {
  in.SetValue(offset_of<TileT>(row, col), element_of<typename TileT::DType>(value));
}

template <class T, class Scalar>
NPU_FUNCTION void set(Gm<T>& in, int64 row, int64 col, Scalar value) {
  *pointer_to(in, row, col) = element_of<T>(value);
}

// A mask is a tile of bytes, with the first element in the lowest bit.
template <class Mask>
NPU_FUNCTION bool get_bit(Mask& from, int64 row, int64 col) {
  return get(from, row, col / 8) >> col % 8 & 1;
}

template <class Mask>
NPU_FUNCTION void set_bit(Mask& in, int64 row, int64 col, bool value) {
  set(in, row, col / 8, (get(in, row, col / 8) & ~(1 << col % 8)) | value << col % 8);
}

// Visits a window on the scalar unit, with every pipe at rest: `for (Sweep at(rows, cols); at.next();)`.
struct Sweep {
  int64 rows, cols, row = 0, col = -1;

  NPU_FUNCTION Sweep(int64 height, int64 width) : rows(width > 0 ? height : 0), cols(width) {
    if (rows > 0) pipe_barrier(PIPE_ALL);
  }

  NPU_FUNCTION bool next() {
    if (++col >= cols) col = 0, ++row;
    if (row == rows) pipe_barrier(PIPE_ALL);
    return row < rows;
  }
};

}  // namespace npu

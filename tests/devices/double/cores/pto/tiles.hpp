// Tiles and global tensors, and what instructions ask about them.
#pragma once

#include "elements.hpp"

namespace pto {

constexpr int DYNAMIC = -1;

enum class TileType { Vec, Mat, Left, Right, Acc, Bias, Scaling, ScaleLeft, ScaleRight };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class PadValue { Null, Zero, Max, Min };
enum class CompactMode { Null, Normal };
enum class Layout { ND, DN, NZ, MX_A_ND, MX_A_DN, MX_B_ND, MX_B_DN };

namespace TileConfig {
constexpr int fractalABSize = 512, fractalCSize = 1024, fractalMxSize = 32;
}

namespace GlobalTensorDim {
constexpr int DIM_0 = 0, DIM_1 = 1, DIM_2 = 2, DIM_3 = 3, DIM_4 = 4;
}

template <TileType Place, class Element, int Height, int Width, BLayout Outer, int ValidRows, int ValidCols,
          SLayout Inner, int FractalBytes, PadValue Pad, CompactMode Packing>
class Tile {
  // A fractal is 16 lines of this length.
  static constexpr int kLine = FractalBytes == TileConfig::fractalCSize ? 16 : FractalBytes / 16 / sizeof(Element);

 public:
  using DType = Element;
  static constexpr TileType Loc = Place;
  static constexpr SLayout SFractal = Inner;
  static constexpr int Rows = Height, Cols = Width, SFractalSize = FractalBytes;
  static constexpr bool isRowMajor = Outer == BLayout::RowMajor, isBoxedLayout = Inner != SLayout::NoneBox;
  static constexpr bool isInnerRowMajor = Inner == SLayout::RowMajor;
  static constexpr int RowStride = isRowMajor ? Cols : 1, ColStride = isRowMajor ? 1 : Rows;
  static constexpr int InnerRows = !isBoxedLayout ? 1 : isInnerRowMajor ? 16 : kLine;
  static constexpr int InnerCols = !isBoxedLayout ? 1 : isInnerRowMajor ? kLine : 16;

  static_assert((rules::kDtype<Element> & rules::ANY) != 0, "wrong dtype");
  static_assert(Rows > 0 && Cols > 0 && ValidRows == DYNAMIC && ValidCols == DYNAMIC, "wrong shape");
  static_assert(isBoxedLayout || (isRowMajor ? Cols : Rows) * sizeof(Element) % 32 == 0, "wrong shape: lines fill blocks");
  static_assert(Cols % InnerCols == 0, "wrong shape: columns fill fractals");
  static_assert(Rows % InnerRows == 0 || Rows == 1 || Loc == TileType::Vec || FractalBytes == TileConfig::fractalMxSize,
                "wrong shape: rows fill fractals");

  Tile(unsigned valid_rows, unsigned valid_cols);
  unsigned GetValidRow() const;
  unsigned GetValidCol() const;
  void SetKAligned(bool is_aligned);
  std::conditional_t<Loc == TileType::Bias && rules::kIs950, uint64_t, Element*>& data();

  Element GetValue(uint32_t offset) {
    static_assert(Loc == TileType::Vec && !rules::kIsCube, "wrong location: the scalar unit reaches only its own UB");
    return {};
  }

  void SetValue(uint32_t offset, Element value) { GetValue(offset); }
};

// Five sizes or strides. The constructor takes those that are DYNAMIC, or all.
template <int64_t... Known>
struct Extents {
  static_assert(sizeof...(Known) == 5, "wrong shape");
  static constexpr int64_t kKnown[] = {Known...};

  template <class... Given, class = std::enable_if_t<(std::is_integral_v<Given> && ...)>>
  Extents(Given... given) {
    static_assert(sizeof...(Given) == ((Known == DYNAMIC) + ...) || sizeof...(Given) == 5, "wrong number of extents");
  }
};

template <int64_t... Known>
struct Shape : Extents<Known...> {
  using Extents<Known...>::Extents;
};

template <int64_t... Known>
struct Stride : Extents<Known...> {
  using Extents<Known...>::Extents;
};

template <class Element, int64_t Rows, int64_t Cols, Layout In>
struct TileShape2D;

template <class Element, Layout In>
struct TileShape2D<Element, DYNAMIC, DYNAMIC, In> : Shape<1, 1, DYNAMIC, DYNAMIC, 2> {
  static_assert(In >= Layout::MX_A_ND, "the double has this only for the scales of MX products");
  TileShape2D(int64_t rows, int64_t cols);
};

template <class Element, class Sizes, class Steps, Layout In = Layout::ND>
struct GlobalTensor {
  using DType = Element;
  using Shape = Sizes;
  using Stride = Steps;
  static constexpr Layout layout = In;

  GlobalTensor(Element* start, const Sizes& sizes, const Steps& steps);
  Element* data();
  int64_t GetShape(int dim);
  int64_t GetStride(int dim);
};

template <class TileT, class Address>
void TASSIGN(TileT& tile, Address address) {
  static_assert(TileT::Rows > 0 && std::is_integral_v<Address>, "a tile's address is an integer");
}

}  // namespace pto

namespace rules {

using pto::TileType;

using Orders = unsigned;
constexpr Orders ND = 1, DN = 2, ZZ = 4, NZ = 8, ZN = 16, NN = 32;

template <class TileT>
constexpr Orders kOrder = !TileT::isBoxedLayout    ? (TileT::isRowMajor ? ND : DN)
                          : TileT::isInnerRowMajor ? (TileT::isRowMajor ? ZZ : NZ)
                                                   : (TileT::isRowMajor ? ZN : NN);

// Of a tile or a global tensor.
template <class Memory>
constexpr Dtypes kDtypeOf = kDtype<typename Memory::DType>;

template <class Memory>
constexpr int kWidthOf = sizeof(typename Memory::DType);

template <class TileT, TileType Place, Orders In, Dtypes Allowed = ANY>
constexpr void require_tile() {
  static_assert(TileT::Loc == Place, "wrong location");
  static_assert(kIsCube || Place == TileType::Vec || Place == TileType::Mat, "wrong core: only a cube core has L0");
  static_assert((kOrder<TileT> & In) != 0, "wrong layout");
  require_dtype<Allowed, typename TileT::DType>();
}

// The operands of a vector instruction: row-major tiles of UB, with one dtype.
template <Dtypes Allowed, class First, class... Others>
constexpr void require_vectors() {
  static_assert(!kIsCube || First::Rows == 0, "wrong core: a cube core has no vector unit");
  require_tile<First, TileType::Vec, ND, Allowed>();
  (require_tile<Others, TileType::Vec, ND, kDtypeOf<First>>(), ...);
}

}  // namespace rules

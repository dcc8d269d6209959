// The parts that generated loops over tiles are made of.
#pragma once

#include "convert.h"
#include "core.h"

namespace npu {

// Calls body(first column, lane count). Only the last call can have fewer lanes than a vector.
template <class Body>
NPU_INLINE void for_each_vector(int64 cols, Body body) {
  int64 col = 0;
  for (; col + kLanes <= cols; col += kLanes) body(col, kLanes);
  if (const int rest = int(cols & (kLanes - 1))) body(col, rest);
}

// A window whose rows are contiguous.
template <class T>
class Dense {
 public:
  NPU_INLINE explicit Dense(const Window& window)
      : data_(window.data + window.offset(0, 0) * kSize), pitch_(window.row.stride * kSize) {}
  NPU_INLINE typename T::Held load(int64 row, int64 col, int count) const {
    return T::unpack(load_lanes<Vector<typename T::Stored>>(data_ + row * pitch_ + col * kSize, count));
  }
  NPU_INLINE void store(int64 row, int64 col, int count, typename T::Held value) const {
    store_lanes(data_ + row * pitch_ + col * kSize, T::pack(value), count);
  }

 private:
  static constexpr int64 kSize = T::bits / 8;
  char* data_;
  int64 pitch_;
};

// A window in any layout, reached lane by lane.
template <class T>
class Scattered {
 public:
  NPU_INLINE explicit Scattered(const Window& window) : window_(window) {}
  NPU_APART typename T::Held load(int64 row, int64 col, int count) const {
    if constexpr (same<T, mask>) {
      Ints value{};
      for (int lane = 0; lane < count; ++lane) value[lane] = -int32(window_.bit(row, col + lane));
      return value;
    } else {
      Vector<typename T::Stored> value{};
      for (int lane = 0; lane < count; ++lane) value[lane] = peek<typename T::Stored>(window_.at(row, col + lane));
      return T::unpack(value);
    }
  }
  NPU_APART void store(int64 row, int64 col, int count, typename T::Held value) const {
    for (int lane = 0; lane < count; ++lane) {
      if constexpr (same<T, mask>) window_.set_bit(row, col + lane, value[lane]);
      else poke<typename T::Stored>(window_.at(row, col + lane), T::pack(value)[lane]);
    }
  }

 private:
  Window window_;
};

// A window with one element for each row.
template <class T>
class Column {
 public:
  NPU_INLINE explicit Column(const Window& window) : data_(window.at(0, 0)), axis_(window.row) {
    data_ -= axis_.offset(0) * (T::bits / 8);
  }
  NPU_INLINE typename T::Held load(int64 row) const { return splat_stored<T>(at(row)); }
  NPU_INLINE void store(int64 row, typename T::Held value) const { poke<typename T::Stored>(at(row), T::pack(value)[0]); }

 private:
  NPU_INLINE char* at(int64 row) const {
    return data_ + (axis_.blocked() ? axis_.offset(row) : (axis_.origin + row) * axis_.stride) * (T::bits / 8);
  }
  char* data_;
  Axis axis_;
};

#define NPU_COMBINER(Name, start, combined)                             \
  template <class T>                                                    \
  struct Name {                                                         \
    using Type = T;                                                     \
    using Wide = typename T::Wide;                                      \
    static NPU_INLINE Wide identity() { return repeat<Wide>(start); }   \
    static NPU_INLINE Wide combine(Wide a, Wide b) { return combined; } \
  }
NPU_COMBINER(Sum, 0, a + b);
NPU_COMBINER(Product, 1, a* b);
NPU_COMBINER(Greatest, T::lowest, maximum(a, b));
NPU_COMBINER(Least, T::highest, minimum(a, b));

// Reduces a row through 16 partial results, whatever the host's width, so that every host gives the same bits.
template <class Combiner>
class RowFold {
  using Wide = typename Combiner::Wide;
  static constexpr int kParts = 16 / kLanes;

 public:
  NPU_INLINE RowFold() {
    _Pragma("GCC unroll 4") for (Wide& part : parts_) part = Combiner::identity();
  }
  // The parts rotate instead of being indexed. Combiners commute, so the fold does not see the rotation.
  NPU_INLINE void add(Wide value, int count) {
    if (count != kLanes) value = select(lane_numbers() < count, value, Combiner::identity());
    value = Combiner::combine(parts_[0], value);
    _Pragma("GCC unroll 4") for (int i = 1; i < kParts; ++i) parts_[i - 1] = parts_[i];
    parts_[kParts - 1] = value;
  }
  NPU_INLINE typename Combiner::Type::Held result() const {
    Wide value = parts_[0];
    if constexpr (kParts == 2) value = Combiner::combine(value, parts_[1]);
    if constexpr (kParts == 4) {
      value = Combiner::combine(Combiner::combine(value, parts_[2]), Combiner::combine(parts_[1], parts_[3]));
    }
    if constexpr (kLanes > 8) value = Combiner::combine(value, swap_lanes<8>(value));
    if constexpr (kLanes > 4) value = Combiner::combine(value, swap_lanes<4>(value));
    value = Combiner::combine(value, swap_lanes<2>(value));
    return Combiner::Type::narrow(Combiner::combine(value, swap_lanes<1>(value)));
  }

 private:
  Wide parts_[kParts];
};

// Reduces all columns at once, row after row, in host memory.
template <class Combiner>
class ColumnFold {
  using Wide = typename Combiner::Wide;

 public:
  NPU_INLINE ColumnFold(Core& core, int slot, int64 cols)
      : parts_(static_cast<Wide*>(core.scratch(slot, (cols / kLanes + 1) * sizeof(Wide)))), cols_(cols) {
    for (int64 i = 0; i <= cols / kLanes; ++i) parts_[i] = Combiner::identity();
  }
  NPU_INLINE void add(int64 col, Wide value) const {
    Wide& part = parts_[uint64(col) / kLanes];
    part = Combiner::combine(part, value);
  }
  template <class Target>
  NPU_INLINE void store(const Target& target) const {
    for_each_vector(cols_, [&](int64 col, int count) NPU_LAMBDA {
      target.store(0, col, count, Combiner::Type::narrow(parts_[col / kLanes]));
    });
  }

 private:
  Wide* parts_;
  int64 cols_;
};

}  // namespace npu

// The parts that generated loops over tiles are made of.
#pragma once

#include "convert.h"
#include "core.h"
#include "shuffles.h"

namespace npu {

// Calls body(first column, lane count). Only the last call can have fewer lanes than a vector.
template <class Body>
NPU_INLINE void for_each_vector(int64 cols, Body body) {
  int64 col = 0;
  for (; col + kLanes <= cols; col += kLanes) body(col, kLanes);
  if (const int rest = int(cols & (kLanes - 1))) body(col, rest);
}

constexpr int64 kBytesAhead = 4096;

// A window whose rows are contiguous. In GM it fetches ahead, as the host's own prefetcher stops at each page.
template <class T, bool Streams = false>
class Dense {
 public:
  NPU_INLINE explicit Dense(const Window& window)
      : data_(window.data + window.offset(0, 0) * kSize), pitch_(window.row.stride * kSize), passes_caches_(passes_caches(window)) {
    const int64 row_bytes = window.cols * kSize;
    const bool has_gaps = window.rows > 1 && row_bytes > 0 && pitch_ > row_bytes;
    ahead_ = has_gaps ? (kBytesAhead / row_bytes + 1) * pitch_ : kBytesAhead;
  }
  NPU_INLINE typename T::Held load(int64 row, int64 col, int count) const {
    if constexpr (Streams) __builtin_prefetch(at(row, col) + ahead_);
    return T::unpack(load_lanes<Vector<typename T::Stored>>(at(row, col), count));
  }
  NPU_INLINE void store(int64 row, int64 col, int count, typename T::Held value) const {
    if (Streams && count == kLanes && passes_caches_) return store_past_caches(at(row, col), T::pack(value));
    if constexpr (Streams) __builtin_prefetch(at(row, col) + ahead_);
    store_lanes(at(row, col), T::pack(value), count);
  }

 private:
  static constexpr int64 kSize = T::bits / 8;

  NPU_INLINE char* at(int64 row, int64 col) const { return data_ + row * pitch_ + col * kSize; }
  char* data_;
  int64 pitch_, ahead_;
  bool passes_caches_;
};

template <class T>
using Stream = Dense<T, true>;

// Fetches the window that will probably follow one in GM, for a loop that has time to spare while it works on that one.
template <class T>
class Following {
 public:
  NPU_INLINE explicit Following(const Window& window) : data_(window.at(0, 0) + window.to_next), pitch_(window.row.stride * kSize) {}
  NPU_INLINE void fetch(int64 row, int64 col) const { __builtin_prefetch(data_ + row * pitch_ + col * kSize, 0, 2); }

 private:
  static constexpr int64 kSize = T::bits / 8;
  const char* data_;
  int64 pitch_;
};

// A window of GM with a few elements from one column to the next, of at most 32 bits. It is only read.
template <class T, int Step>
class Strided {
  using Line = Vector<typename T::Stored>;

 public:
  NPU_INLINE explicit Strided(const Window& window) : data_(window.at(0, 0)), pitch_(window.row.stride * kSize) {}
  NPU_INLINE typename T::Held load(int64 row, int64 col, int count) const {
    const char* from = data_ + row * pitch_ + col * Step * kSize;
    Words lines[Step];
    NPU_EACH(i, Step) {
      if (i * sizeof(Line) % kCacheLine == 0) __builtin_prefetch(from + i * sizeof(Line) + kBytesAhead);
      const int left = (count - 1) * Step + 1 - i * kLanes;
      if (i > 0 && left > 0 && left < kLanes) {
        // A whole vector that ends at the last element, which is quicker to load than a part of one.
        const Words last = to_words(peek<Line>(from + i * sizeof(Line) - (kLanes - left) * kSize));
        lines[i] = shuffle(last, last, lane_numbers() + (kLanes - left));
      } else {
        lines[i] = left > 0 ? to_words(load_lanes<Line>(from + i * sizeof(Line), left < kLanes ? left : kLanes)) : Words{};
      }
    }
    return T::unpack(from_words<Line>(first_column(lines)));
  }

 private:
  static constexpr int64 kSize = T::bits / 8;
  const char* data_;
  int64 pitch_;
};

// A window in any layout, reached lane by lane.
template <class T>
class Scattered {
 public:
  NPU_INLINE explicit Scattered(const Window& window) : window_(window) {}
  NPU_APART typename T::Held load(int64 row, int64 col, int count) const {
    if constexpr (same<T, mask>) {
      if (is_whole_bytes(row, col, count)) {
        const int32 bits = kLanes > 8 ? peek<uint16>(byte_of(row, col)) : peek<uint8>(byte_of(row, col));
        return -(repeat<Ints>(bits) >> lane_numbers() & 1);
      }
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
    if constexpr (same<T, mask>) {
      if (is_whole_bytes(row, col, count)) {
        const int32 bits = bits_of_lanes(value);
        return kLanes > 8 ? poke(byte_of(row, col), uint16(bits)) : poke(byte_of(row, col), uint8(bits));
      }
    }
    for (int lane = 0; lane < count; ++lane) {
      if constexpr (same<T, mask>) window_.set_bit(row, col + lane, value[lane]);
      else poke<typename T::Stored>(window_.at(row, col + lane), T::pack(value)[lane]);
    }
  }

 private:
  // Most vectors of a mask are whole bytes, which are far quicker to reach than single bits.
  NPU_INLINE bool is_whole_bytes(int64 row, int64 col, int count) const {
    return kLanes % 8 == 0 && count == kLanes && window_.col.stride == 1 && !window_.col.blocked() && window_.offset(row, col) % 8 == 0;
  }
  NPU_INLINE char* byte_of(int64 row, int64 col) const { return window_.data + (window_.offset(row, col) >> 3); }

  NPU_INLINE static int32 bits_of_lanes(Ints value) {
    Ints bits = (value != 0) & (repeat<Ints>(1) << lane_numbers());
    if constexpr (kLanes > 8) bits |= swap_lanes<8>(bits);
    if constexpr (kLanes > 4) bits |= swap_lanes<4>(bits);
    bits |= swap_lanes<2>(bits);
    return (bits | swap_lanes<1>(bits))[0];
  }

  Window window_;
};

// A window with one element for each row. Only some fractal layouts cut the rows into blocks.
template <class T, bool Blocked = false>
class Column {
 public:
  NPU_INLINE explicit Column(const Window& window)
      : data_(window.data + (Blocked ? window.col.offset(0) : window.offset(0, 0)) * kSize), axis_(window.row) {}
  NPU_INLINE typename T::Held load(int64 row) const { return splat_stored<T>(at(row)); }
  NPU_INLINE void store(int64 row, typename T::Held value) const {
    poke<typename T::Stored>(at(row), T::pack(value)[0]);
  }
  // As an operand of a loop with one column.
  NPU_INLINE typename T::Held load(int64 row, int64, int) const { return load(row); }
  NPU_INLINE void store(int64 row, int64, int, typename T::Held value) const { store(row, value); }

 private:
  static constexpr int64 kSize = T::bits / 8;

  NPU_INLINE char* at(int64 row) const { return data_ + (Blocked ? axis_.offset(row) : row * axis_.stride) * kSize; }
  char* data_;
  Axis axis_;
};

template <class T>
using FractalColumn = Column<T, true>;

// A combiner works on values in the form that `flip` gives them, and `flip` undoes itself.
#define NPU_COMBINER(Name, start, combined, flipped)                    \
  template <class T>                                                    \
  struct Name {                                                         \
    using Type = T;                                                     \
    using Wide = typename T::Wide;                                      \
    static NPU_INLINE Wide identity() { return repeat<Wide>(start); }   \
    static NPU_INLINE Wide combine(Wide a, Wide b) { return combined; } \
    static NPU_INLINE Wide flip(Wide a) { return flipped; }             \
  }
NPU_COMBINER(Sum, 0, a + b, a);
NPU_COMBINER(Product, 1, a* b, a);
NPU_COMBINER(Least, T::highest, minimum(a, b), a);
// The IEEE minimum takes half the host instructions of the maximum.
NPU_COMBINER(Greatest, T::is_float ? T::highest : T::lowest, T::is_float ? minimum(a, b) : maximum(a, b),
             T::is_float ? -a : a);

// A row is reduced through so many partial results, whatever the host's width, so that every host gives the same bits.
constexpr int kRowParts = 16;

// `Short` says that a row is one vector, which leaves out only steps that change nothing.
template <class Combiner, bool Short = false>
class RowFold {
  using Wide = typename Combiner::Wide;
  // The order does not matter to an extreme, so it has at least two parts, whose steps do not wait for each other.
  static constexpr bool kIsOrdered = same<Combiner, Sum<typename Combiner::Type>> || same<Combiner, Product<typename Combiner::Type>>;
  static constexpr int kParts = Short ? 1 : kIsOrdered || kLanes < 16 ? kRowParts / kLanes : 2;

 public:
  NPU_INLINE RowFold() {
    _Pragma("GCC unroll 4") for (Wide& part : parts_) part = Combiner::identity();
  }
  // The parts rotate instead of being indexed. Combiners commute, so the fold does not see the rotation.
  NPU_INLINE void add(Wide value, int count) {
    value = Combiner::flip(value);
    if (count != kLanes) value = select(lane_numbers() < count, value, Combiner::identity());
    // Adding the identity is not such a step: it turns -0 into 0.
    if (!Short || same<Combiner, Sum<typename Combiner::Type>>) value = Combiner::combine(parts_[0], value);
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
    return Combiner::Type::narrow(Combiner::flip(Combiner::combine(value, swap_lanes<1>(value))));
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
    part = Combiner::combine(part, Combiner::flip(value));
  }
  template <class Target>
  NPU_INLINE void store(const Target& target) const {
    for_each_vector(cols_, [&](int64 col, int count) NPU_LAMBDA {
      target.store(0, col, count, Combiner::Type::narrow(Combiner::flip(parts_[col / kLanes])));
    });
  }

 private:
  Wide* parts_;
  int64 cols_;
};

}  // namespace npu

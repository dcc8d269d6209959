// Conversions between element types, with the chip's rounding modes.
#pragma once

#include "arithmetic.h"

namespace npu {

enum class Round { rint, round, floor, ceil, trunc, odd };

template <Round Mode>
NPU_INLINE Floats to_whole(Floats x) {
  const Floats size = absolute(x);
  const Floats nearest = select(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size);
  const Floats down = select(nearest > size, nearest - 1.0f, nearest);
  Floats whole = down;
  if constexpr (Mode == Round::rint) whole = nearest;
  if constexpr (Mode == Round::round) whole = select(size - down >= 0.5f, down + 1.0f, down);
  if constexpr (Mode == Round::floor) whole = select((x < 0) & (down < size), down + 1.0f, down);
  if constexpr (Mode == Round::ceil) whole = select((x > 0) & (down < size), down + 1.0f, down);
  return (Floats)((Ints)whole | ((Ints)x & i32::lowest));
}

// A value that the 16-bit float T holds exactly, so that `narrow` leaves it alone.
template <class T, Round Mode>
NPU_INLINE Floats round_to_narrow_float(Floats x) {
  const auto value_of = [](Ints bits) NPU_LAMBDA { return T::widen(T::unpack(shorten((Words)bits & 0xffff))); };
  const Floats size = absolute(x);
  const Ints nearest = (Ints)extend(T::pack(T::narrow(x)));
  const Ints down = nearest + (absolute(value_of(nearest)) > size);
  const Ints up = down - (absolute(value_of(down)) < size);
  if constexpr (Mode == Round::round) {
    return value_of(select(size - absolute(value_of(down)) == absolute(value_of(up)) - size, up, nearest));
  }
  if constexpr (Mode == Round::floor) return value_of(select(x < 0, up, down));
  if constexpr (Mode == Round::ceil) return value_of(select(x > 0, up, down));
  if constexpr (Mode == Round::odd) return value_of(down | (up - down));
  return value_of(down);
}

template <Round Mode>
NPU_APART float round_integer_to_float(__int128 value) {
  const bool negative = value < 0;
  const uint64 size = uint64(negative ? -value : value);
  const int dropped = size >> 24 ? 40 - __builtin_clzll(size) : 0;
  const uint64 step = 1ull << dropped, rest = size & (step - 1);
  const bool away = rest != 0 && (Mode == Round::round   ? rest >= step / 2
                                  : Mode == Round::floor ? negative
                                                         : Mode == Round::ceil && !negative);
  const float result = float((size >> dropped) + away) * float(step);
  return negative ? -result : result;
}

template <class To>
NPU_INLINE typename To::Wide saturate_whole_float(Floats whole) {
  // The power of two just past the greatest value, which a float holds exactly.
  constexpr float beyond = 2.0f * float(To::highest / 2 + 1);
  const Ints too_large = whole >= beyond;
  const Floats safe = select(too_large | (whole != whole), Floats{}, first_if_greater(floats(float(To::lowest)), whole));
  using Wide = typename To::Wide;
  return select(too_large, repeat<Wide>(To::highest), __builtin_convertvector(safe, Wide));
}

template <class To, class From, Round Mode, bool Saturate>
NPU_INLINE typename To::Wide convert(typename From::Wide x) {
  using Source = typename From::Wide;
  if constexpr (same<To, boolean>) {
    return to_mask(x != 0) & 1;
  } else if constexpr (From::is_float && To::is_float) {
    if constexpr (same<To, From>) return to_whole<Mode>(x);
    else if constexpr (Mode == Round::rint || To::bits == 32) return x;
    else return round_to_narrow_float<To, Mode>(x);
  } else if constexpr (From::is_float) {
    return saturate_whole_float<To>(to_whole<Mode>(x));
  } else if constexpr (To::is_float) {
    Floats value = __builtin_convertvector(x, Floats);
    if constexpr (Mode != Round::rint && From::bits >= 32) {
      if (any(absolute(value) >= 0x1p24f)) NPU_EACH_LANE(lane) value[lane] = round_integer_to_float<Mode>(x[lane]);
    }
    if constexpr (Mode != Round::rint && To::bits < 32) return round_to_narrow_float<To, Mode>(value);
    else return value;
  } else {
    if constexpr (Saturate && uint64(To::highest) < uint64(From::highest)) x = minimum(x, repeat<Source>(To::highest));
    if constexpr (Saturate && int64(To::lowest) > int64(From::lowest)) x = maximum(x, repeat<Source>(To::lowest));
    return __builtin_convertvector(x, typename To::Wide);
  }
}

template <class To, class From>
NPU_INLINE typename To::Wide reinterpret(typename From::Held held) {
  return To::widen(To::unpack((Vector<typename To::Stored>)From::pack(held)));
}

// The coordinates of a vector's lanes along one axis.
struct Coordinate {
  int64 first;
  int step;
};

// The compiler must not know the result. With AVX-512, g++ 12.2 stores a constant vector that ends in zeros, such as
// one that a comparison of indices selects, as a repeat of its first lanes. Every such constant starts from here.
template <class T>
NPU_INLINE typename T::Wide count(Coordinate at) {
  int32 zero = 0;
  asm("" : "+r"(zero));
  return __builtin_convertvector(lane_numbers() * at.step + (int32(at.first) + zero), typename T::Wide);
}

}  // namespace npu

// Instructions of vector functions in which each lane depends on the same lane of the sources alone.
#pragma once

#include <npu/registers.h>

namespace npu::vf {

using None = decltype(nullptr);

// A scalar in every lane.
template <class T>
struct Uniform {
  typename T::Scalar value;
  uint8 mark;
};

template <class T>
NPU_INLINE const Register& source(Core&, int, const Register& given) {
  return given;
}

template <class T>
NPU_INLINE Uniform<T> source(Core& core, int site, typename T::Scalar given) {
  return {given, kObserved ? core.scalar_mark(site) : uint8(0)};
}

template <class T>
NPU_INLINE uint8 mark_of(const Uniform<T>& source, int, int) {
  return source.mark;
}

template <class T>
NPU_INLINE bool is_defined(const Uniform<T>& source) {
  return source.mark == 0;
}

NPU_INLINE uint8 mark_of(None, int, int) { return 0; }
NPU_INLINE bool is_defined(None) { return true; }

// The elements at byte `Start` of lanes that are `Width` bytes wide.
template <class T, int Width, int Start>
NPU_INLINE typename T::Wide read(const Register& source, int at) {
  const auto bits = __builtin_convertvector(peek<Raw<Width>>(source.values() + at) >> 8 * Start, Raw<kSize<T>>);
  return T::widen(T::unpack((Vector<typename T::Stored>)bits));
}

template <class T, int, int>
NPU_INLINE typename T::Wide read(const Uniform<T>& source, int) {
  return T::widen(splat<T>(source.value));
}

// A lane is as wide as the wider of the two types, and the narrower takes its `Part`. The mask follows the sources.
// Lanes that it leaves out are those of `old`, or zero.
template <class Op, class To, class From = To, int Part = 0, class Old, class... Sources>
NPU_APART void lanes(Register& dst, const Register& mask, const Old& old, const Sources&... sources) {
  constexpr int in = kSize<From>, out = kSize<To>, width = in > out ? in : out;
  constexpr int from = in < width ? Part * in : 0, to = out < width ? Part * out : 0;
  if constexpr (kObserved) {
    uint8 marks[kRegisterBytes] = {};
    const bool clean = is_defined(mask) && is_defined(old) && (is_defined(sources) && ...);
    for (int at = 0; at < kRegisterBytes && !clean; at += width) {
      uint8 mark = mask.marks()[at + from];
      if (is_set(mask, at + from)) ((mark = worse(mark, mark_of(sources, at + from, in))), ...);
      else mark = worse(mark, mark_of(old, at, width));
      __builtin_memset(marks + at + to, mark, out);
    }
    poke(dst.marks(), marks);
  }
  for (int at = 0; at < kRegisterBytes; at += kLanes * width) {
    const Raw<width> active = -(peek<Raw<width>>(mask.values() + at) >> 8 * from & 1);
    const auto result = To::pack(To::narrow(__builtin_convertvector(Op::of(read<From, width, from>(sources, at)...), typename To::Wide)));
    Raw<width> bits = __builtin_convertvector((Raw<out>)result, Raw<width>) << 8 * to & active;
    if constexpr (!same<Old, None>) bits |= peek<Raw<width>>(old.values() + at) & ~active;
    poke(dst.values() + at, bits);
  }
}

struct Same {
  template <class V>
  static NPU_INLINE V of(V value) {
    return value;
  }
};

NPU_APART inline Register everything() {
  Register mask;
  __builtin_memset(mask.marks(), 0, kRegisterBytes);
  __builtin_memset(mask.values(), 1, kRegisterBytes);
  return mask;
}

NPU_INLINE const Register& or_everything(const Register& mask) { return mask; }
NPU_INLINE Register or_everything(None) { return everything(); }

// One lane of a register, in all.
template <class T>
NPU_INLINE Uniform<Bits<T>> lane_of(const Register& source, bool highest) {
  const int at = highest ? kRegisterBytes - kSize<T> : 0;
  return {peek<typename Bits<T>::Stored>(source.values() + at), kObserved ? mark_of(source, at, kSize<T>) : uint8(0)};
}

template <class V>
NPU_INLINE V multiply_add(V a, V b, V c) {
  if constexpr (same<V, Floats>) return fma(a, b, c);
  else return a * b + c;
}

template <class V>
NPU_INLINE V high_product(V a, V b) {
  return __builtin_convertvector(__builtin_convertvector(a, Vector<int64>) * __builtin_convertvector(b, Vector<int64>) >> 32, V);
}

template <class V>
NPU_INLINE Ints carry_of(V a, V b, V carry) {
  const auto wide = [](V value) NPU_LAMBDA { return __builtin_convertvector((Words)value, Vector<uint64>); };
  return __builtin_convertvector((wide(a) + wide(b) + wide(carry & 1)) >> 32, Ints);
}

// What the chip's conversions do with a value that the new type cannot hold.
template <class To, class From, Round Mode, bool Saturate>
struct Convert {
  static NPU_INLINE typename To::Wide of(typename From::Wide value) {
    auto result = convert<To, From, Mode, Saturate>(value);
    if constexpr (To::is_float && To::bits == 16 && Saturate) {
      const Floats greatest = floats(same<To, f16> ? 65504.0f : 0x1.fep127f);
      return select(result != result, Floats{}, at_most(at_least(result, -greatest), greatest));
    }
    if constexpr (From::is_float && !To::is_float && !Saturate) {
      const Floats whole = to_whole<Mode>(value);
      if (!any((whole >= float(To::highest)) | (whole < float(To::lowest)))) return result;
      for (int lane = 0; lane < kLanes; ++lane) {
        const float size = __builtin_fabsf(whole[lane]);
        if (size < kInfinity) result[lane] = typename To::Scalar(whole[lane] < 0 ? -low_bits(size) : low_bits(size));
      }
    }
    return result;
  }

  static uint64 low_bits(float size) { return uint64(__builtin_fmodf(size, 0x1p64f)); }
};

// The 4-bit types go in pairs: a byte of two codes, and a word of two 16-bit elements.
template <class To, class From>
struct Decode {
  static auto of(Ints codes) {
    const float* values = decode(type_of<From>);
    const auto bits = [&](int code) { return uint32(bits_of<To>(typename To::Scalar(values[code]))) & ~0u >> (32 - To::bits); };
    Words result;
    for (int lane = 0; lane < kLanes; ++lane) {
      result[lane] = From::bits == 8 ? bits(codes[lane]) : bits(codes[lane] & 15) | bits(codes[lane] >> 4) << 16;
    }
    return result;
  }
};

template <class To, class From, Round Mode, bool Saturate>
struct Encode {
  template <class V>
  static Ints of(V bits) {
    const auto code = [](uint32 word) {
      const float value = first<From>(splat_stored<From>(reinterpret_cast<const char*>(&word)));
      if (!same<To, i4> || Saturate || !(__builtin_fabsf(value) < kInfinity)) return int(encode(type_of<To>, value, Mode, Saturate));
      return int(to_whole<Mode>(floats(value))[0]) & 15;
    };
    Ints result;
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = To::bits == 8 ? code(bits[lane]) : code(bits[lane]) | code(bits[lane] >> 16) << 4;
    return result;
  }
};

}  // namespace npu::vf

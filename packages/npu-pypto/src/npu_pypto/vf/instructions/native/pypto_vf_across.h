// Instructions of vector functions that move or combine values across lanes, and those that make masks.
#pragma once

#include <npu/registers.h>

namespace npu::vf {

constexpr int kHalf = kRegisterBytes / 2;
using Result = Planes<kRegisterBytes>;

// Results are made apart and then kept, so that a destination may be a source too.
NPU_INLINE void keep(Register& dst, const Result& result) { static_cast<Result&>(dst) = result; }

NPU_INLINE void put(Result& result, int byte, int size, uint64 bits, uint8 mark) {
  __builtin_memset(result.marks() + byte, mark, size);
  __builtin_memcpy(result.values() + byte, &bits, size);
}

// The mark of what depends on the active lanes from byte `begin` to `end`.
inline uint8 mark_of_all(const Register* source, const Register& mask, int size, int begin = 0, int end = kRegisterBytes) {
  uint8 mark = 0;
  for (int at = begin; kObserved && at < end; at += size) {
    mark = worse(worse(mark, mask.marks()[at]), source && is_set(mask, at) ? mark_of(*source, at, size) : 0);
  }
  return mark;
}

// Every `step`th of the first `count` lanes.
template <int Size>
NPU_APART void make_mask(Core& core, int site, Register& dst, int64 count, int step) {
  Result result{};
  const int end = count < kRegisterBytes / Size ? int(count) * Size : kRegisterBytes;
  for (int at = 0; at < end; at += step * Size) result.values()[at] = 1;
  if constexpr (kObserved) __builtin_memset(result.marks(), core.scalar_mark(site), kRegisterBytes);
  keep(dst, result);
}

template <int Size>
NPU_APART void mask_of_bits(Register& dst, const Register& source, int block) {
  Result result;
  for (int lane = 0; lane < kRegisterBytes / Size; ++lane) {
    const int byte = block * kRegisterBytes / Size / 8 + lane / 8;
    put(result, lane * Size, Size, -uint64(source.values()[byte] >> lane % 8 & 1), source.marks()[byte]);
  }
  keep(dst, result);
}

template <int Size>
NPU_APART void mask_of_scalars(Register& dst, uint64 high, uint64 low) {
  for (int lane = 0; lane < kRegisterBytes / Size; ++lane) put(dst, lane * Size, Size, -((lane < 64 ? low : high) >> lane % 64 & 1), 0);
}

template <class T>
NPU_APART void count_from(Core& core, int site, Register& dst, typename T::Scalar start, bool falling) {
  constexpr int count = kRegisterBytes / kSize<T>;
  const uint8 mark = kObserved ? core.scalar_mark(site) : 0;
  for (int lane = 0; lane < count; ++lane) put(dst, lane * kSize<T>, kSize<T>, bits_of<T>(start + (falling ? count - 1 - lane : lane)), mark);
}

template <int Size>
NPU_APART void interleave(Register& low, Register& high, const Register& a, const Register& b) {
  Result halves[2];
  for (int half = 0; half < 2; ++half) {
    NPU_EACH_PLANE(p) weave<Size>(halves[half].plane[p], a.plane[p] + half * kHalf, b.plane[p] + half * kHalf, kHalf);
  }
  keep(low, halves[0]), keep(high, halves[1]);
}

template <int Size>
NPU_APART void deinterleave(Register& even, Register& odd, const Register& a, const Register& b) {
  Result parts[2];
  for (int part = 0; part < 2; ++part) {
    NPU_EACH_PLANE(p) {
      thin_out<Size>(parts[part].plane[p], a.plane[p], kHalf, part);
      thin_out<Size>(parts[part].plane[p] + kHalf, b.plane[p], kHalf, part);
    }
  }
  keep(even, parts[0]), keep(odd, parts[1]);
}

// `Size` is that of the narrow elements.
template <int Size>
NPU_APART void pack(Register& dst, const Register& source, bool upper) {
  Result result{};
  NPU_EACH_PLANE(p) thin_out<Size>(result.plane[p] + upper * kHalf, source.plane[p], kHalf);
  keep(dst, result);
}

template <int Size, bool Signed>
NPU_APART void unpack(Register& dst, const Register& source, bool upper) {
  Result result;
  NPU_EACH_PLANE(p) weave<Size>(result.plane[p], source.plane[p] + upper * kHalf, nullptr, kHalf);
  for (int at = Size; Signed && at < kRegisterBytes; at += 2 * Size) {
    put(result, at, Size, -uint64(result.values()[at - 1] >> 7), result.marks()[at - 1]);
  }
  keep(dst, result);
}

template <int Size>
NPU_APART void permute(Register& dst, const Register& source, const Register& index) {
  Result result;
  for (int at = 0; at < kRegisterBytes; at += Size) {
    const int from = index.values()[at] * Size % kRegisterBytes;
    NPU_EACH_PLANE(p) __builtin_memcpy(result.plane[p] + at, source.plane[p] + from, Size);
    if (kObserved && index.marks()[at]) __builtin_memset(result.marks() + at, index.marks()[at], Size);
  }
  keep(dst, result);
}

// The core's special registers hold the bytes that have been counted, and those of the last squeeze among them.
template <int Size>
NPU_APART void squeeze(Core& core, Register& dst, const Register& source, const Register& mask, bool counted) {
  Result result{};
  int filled = 0;
  uint8 doubt = 0;
  for (int at = 0; at < kRegisterBytes; at += Size) {
    if constexpr (kObserved) doubt = worse(doubt, mask.marks()[at]);
    if (!is_set(mask, at)) continue;
    NPU_EACH_PLANE(p) __builtin_memcpy(result.plane[p] + filled, source.plane[p] + at, Size);
    if (doubt) __builtin_memset(result.marks() + filled, doubt, Size);
    filled += Size;
  }
  if (doubt) __builtin_memset(result.marks() + filled, doubt, kRegisterBytes - filled);
  if (counted) core.special[0] += core.special[1] = filled;
  keep(dst, result);
}

template <int Size>
NPU_APART void count_before(Register& dst, const Register& mask) {
  Result result;
  uint8 doubt = 0;
  for (int at = 0, count = 0; at < kRegisterBytes; count += is_set(mask, at), at += Size) {
    put(result, at, Size, count, doubt);
    doubt = worse(doubt, mask.marks()[at]);
  }
  keep(dst, result);
}

NPU_APART inline void histogram(Register& dst, const Register& old, const Register& source, const Register& mask, bool upper,
                                bool cumulative) {
  uint16 counts[256] = {};
  for (int at = 0; at < kRegisterBytes; ++at) counts[source.values()[at]] += is_set(mask, at);
  for (int bin = 1; cumulative && bin < 256; ++bin) counts[bin] += counts[bin - 1];
  const uint8 mark = mark_of_all(&source, mask, 1);
  for (int at = 0; at < kRegisterBytes; at += 2) {
    put(dst, at, 2, peek<uint16>(old.values() + at) + counts[upper * kHalf + at / 2], kObserved ? worse(mark, mark_of(old, at, 2)) : 0);
  }
}

// A register's elements as arithmetic takes them, with `neutral` where the mask is clear.
template <class T>
struct Elements {
  using Wide = typename T::Wide;
  using Lane = decltype(+Wide{}[0]);
  static constexpr int kCount = kRegisterBytes / kSize<T>;
  Lane of[kCount];

  NPU_INLINE Elements(const Register& source, const Register& mask, Lane neutral) {
    for (int lane = 0; lane < kCount; lane += kLanes) {
      const Ints active = -__builtin_convertvector(peek<Raw<kSize<T>>>(mask.values() + lane * kSize<T>) & 1, Ints);
      const Wide value = T::widen(T::unpack(peek<Vector<typename T::Stored>>(source.values() + lane * kSize<T>)));
      poke(of + lane, select(active, value, repeat<Wide>(neutral)));
    }
  }
};

// Sums groups of `Group` bytes as binary trees of neighbours. Halves add up as floats, and round once.
template <class T, int Group>
NPU_APART void sum(Register& dst, const Register& source, const Register& mask) {
  constexpr int size = kSize<T>, groups = kRegisterBytes / Group;
  Elements<T> elements(source, mask, 0);
  for (int count = elements.kCount / 2; count >= groups; count /= 2) {
    for (int at = 0; at < count; ++at) elements.of[at] = elements.of[2 * at] + elements.of[2 * at + 1];
  }
  Result result{};
  for (int group = 0; group < groups; ++group) {
    put(result, group * size, size, bits_of<T>(elements.of[group]), mark_of_all(&source, mask, size, group * Group, (group + 1) * Group));
  }
  keep(dst, result);
}

// Over a whole register, the index of the first extreme follows its value.
template <class T, int Group, bool Greatest>
NPU_APART void extreme(Register& dst, const Register& source, const Register& mask) {
  using Lane = typename Elements<T>::Lane;
  constexpr int size = kSize<T>, count = Group / size;
  const Elements<T> elements(source, mask, Greatest ? T::lowest : T::highest);
  const auto beats = [](Lane one, Lane best) NPU_LAMBDA {
    if constexpr (T::is_float) {
      if (one == best) return __builtin_signbit(Greatest ? best : one) && !__builtin_signbit(Greatest ? one : best);
    }
    return best == best && !(Greatest ? one <= best : one >= best);
  };
  Result result{};
  for (int first = 0; first < elements.kCount; first += count) {
    int best = first;
    while (best < first + count && !is_set(mask, best * size)) ++best;
    if (best == first + count) best = first;
    for (int lane = best + 1; lane < first + count; ++lane) best = beats(elements.of[lane], elements.of[best]) ? lane : best;
    const uint8 mark = mark_of_all(&source, mask, size, first * size, first * size + Group);
    put(result, first / count * size, size, bits_of<T>(elements.of[best]), mark);
    if constexpr (Group == kRegisterBytes) put(result, size, size, best, mark);
  }
  keep(dst, result);
}

}  // namespace npu::vf

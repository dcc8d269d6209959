// The meaning of the instructions that only TileLang has.
#pragma once

namespace npu::tilelang {

template <class T>
NPU_APART void take(Core& core, int site, const Window& dst, const Window& src, const Window& index) {
  using Stored = typename T::Stored;
  Stored* line = static_cast<Stored*>(core.scratch(0, dst.cols * sizeof(Stored)));
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) {
      const int64 at = peek<int32>(index.at(row, col));
      if (at < 0 || at >= src.cols) {
        core.fault(site, "TILE_OUT_OF_BOUNDS", "an index is out of range: element %lld of a row of `%s`, which has %lld", at,
                   src.name, src.cols);
      }
      line[col] = peek<Stored>(src.at(src.rows == 1 ? 0 : row, at));
    }
    for (int64 col = 0; col < dst.cols; ++col) poke(dst.at(row, col), line[col]);
  }
}

template <class = void>
NPU_APART void element_index(Core& core, int site, const Window& dst, const Window& offsets, int shift) {
  for (int64 row = 0; row < dst.rows; ++row) {
    for (int64 col = 0; col < dst.cols; ++col) {
      const int32 offset = peek<int32>(offsets.at(row, col));
      if (offset % (1 << shift)) {
        core.fault(site, "MISALIGNED_ACCESS", "offsets count bytes, and %d is no multiple of an element's %d", offset, 1 << shift);
      }
      poke(dst.at(row, col), int32(offset >> shift));
    }
  }
}

struct Ranked {
  float value;
  uint32 index;

  NPU_INLINE bool beats(const Ranked& other) const {
    return value > other.value || (value != value && other.value == other.value);
  }
};

// A merge sort, from runs of one element up.
template <class = void>
NPU_APART void sort(Core& core, int site, const Window& dst, const Window& src, bool paired) {
  const int64 count = paired ? src.cols / 2 : src.cols;
  if (dst.cols > 2 * count) core.fault(site, "BAD_SHAPE", "%lld pairs are asked of %lld values", dst.cols / 2, count);
  Ranked* from = static_cast<Ranked*>(core.scratch(0, 2 * count * sizeof(Ranked)));
  Ranked* to = from + count;
  for (int64 at = 0; at < count; ++at) {
    from[at].value = peek<float>(src.at(0, paired ? 2 * at : at));
    from[at].index = paired ? peek<uint32>(src.at(0, 2 * at + 1)) : __builtin_bit_cast(uint32, float(at));
  }
  for (int64 run = 1; run < count; run *= 2) {
    for (int64 start = 0; start < count; start += 2 * run) {
      const int64 middle = start + run < count ? start + run : count, end = middle + run < count ? middle + run : count;
      for (int64 at = start, left = start, right = middle; at < end; ++at) {
        to[at] = left == middle || (right < end && from[right].beats(from[left])) ? from[right++] : from[left++];
      }
    }
    Ranked* const merged = to;
    to = from, from = merged;
  }
  for (int64 at = 0; at < dst.cols / 2; ++at) {
    poke(dst.at(0, 2 * at), from[at].value);
    poke(dst.at(0, 2 * at + 1), from[at].index);
  }
}

}  // namespace npu::tilelang

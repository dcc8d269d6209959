// The meaning of the instructions that only TileLang has.
#pragma once

namespace npu::tilelang {

template <class T>
NPU_APART void cumsum(Window dst, const Window& src, int axis, bool reverse) {
  copy(dst, src);
  if (axis == 1) dst = dst.transposed();
  for (int64 step = 1; step < dst.rows; ++step) {
    const int64 row = reverse ? dst.rows - 1 - step : step;
    for (int64 col = 0; col < dst.cols; ++col) add_lanes<T>(dst.at(row, col), dst.at(reverse ? row + 1 : row - 1, col), 1);
  }
}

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

NPU_INLINE void pack_bits(const Window& dst, const Window& src) {
  for (int64 at = 0; at < src.cols && at / 8 < dst.cols; ++at) {
    char& byte = *dst.at(0, at / 8);
    byte = char((at % 8 ? byte : 0) | (*src.at(0, at) != 0) << at % 8);
  }
}

NPU_INLINE void unpack_bits(const Window& dst, const Window& src) {
  for (int64 at = 0; at < dst.cols && at / 8 < src.cols; ++at) *dst.at(0, at) = *src.at(0, at / 8) >> at % 8 & 1;
}

}  // namespace npu::tilelang

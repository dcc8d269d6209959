// Fills windows of any layout with one value.
#include <algorithm>
#include <cstring>
#include <iterator>

#include "staging.h"

namespace npu {

void fill_bits(const Window& dst, uint64 bits) {
  if (dst.bits == 4) {
    for (int64 i = 0; i < dst.rows * dst.cols; ++i) dst.set_code(i / dst.cols, i % dst.cols, bits & 15);
    return;
  }
  if (dst.empty()) return;
  if (dst.col.stride != 1 && dst.row.stride == 1) return fill_bits(dst.transposed(), bits);
  // The source is one row of the value, which every row of the window is copied from.
  uint64 line[64];
  for (int width = dst.bits; width < 64; width *= 2) bits = (bits & ((1ull << width) - 1)) | bits << width;
  std::fill(std::begin(line), std::end(line), bits);
  const int64 most = sizeof line * 8 / dst.bits;
  for (int64 col = 0; col < dst.cols; col += most) {
    const Window part = part_of(dst, 0, col, dst.rows, std::min(most, dst.cols - col));
    copy(part, staged(part, line, 0));
  }
}

void fillpad(Core& core, int site, const Window& dst, const Window* src, uint64 bits) {
  if (!src || src->empty()) return fill_bits(dst, bits);
  if (src->rows > dst.rows || src->cols > dst.cols) {
    core.fault(site, "WRONG_SHAPE", "`%s` is [%lld, %lld], which does not fit the [%lld, %lld] of `%s`", src->name, src->rows,
               src->cols, dst.rows, dst.cols, dst.name);
  }
  copy(part_of(dst, 0, 0, src->rows, src->cols), *src);
  fill_bits(part_of(dst, 0, src->cols, src->rows, dst.cols - src->cols), bits);
  fill_bits(part_of(dst, src->rows, 0, dst.rows - src->rows, dst.cols), bits);
}

}  // namespace npu

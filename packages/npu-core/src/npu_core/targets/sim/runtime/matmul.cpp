// The instruction `matmul`: its checks, what its sums start from, and whether it is put off.
#include "launch.h"
#include "staging.h"

namespace npu {
namespace {

void check_shape(Core& core, int site, const char* port, const Window* window, int64 rows, int64 cols) {
  if (!window || (window->rows == rows && window->cols == cols)) return;
  core.fault(site, "WRONG_SHAPE", "`%s` of `matmul` is [%lld, %lld], where [%lld, %lld] is needed", port, window->rows,
             window->cols, rows, cols);
}

}  // namespace

void (*multiply)(Core&, const MatrixProduct&);

void matmul(Core& core, int site, Type factors, const Window& dst, const Window& lhs, const Window& rhs, const Window* acc,
            const Window* bias) {
  const int64 m = lhs.rows, k = lhs.cols, n = rhs.cols;
  check_shape(core, site, "rhs", &rhs, k, n);
  check_shape(core, site, "dst", &dst, m, n);
  check_shape(core, site, "acc", acc, m, n);
  check_shape(core, site, "bias", bias, 1, n);
  if (dst.empty()) return;

  Deferred& deferred = static_cast<Fiber&>(core).deferred;
  const MatrixProduct product{factors, dst, deferred.source_of(lhs), deferred.source_of(rhs), acc || bias};
  const bool can_wait = product.lhs.space != lhs.space && product.rhs.space != rhs.space;
  const bool moves_sums = acc && !same_elements(dst, *acc);
  if (!can_wait || moves_sums || bias) deferred.settle(core, Space::l0c);
  if (moves_sums) copy(dst, *acc);
  if (bias) {
    deferred.settle(core, bias->space);
    Window repeated = *bias;
    repeated.data += bias->row.offset(0) * sizeof(float), repeated.row = {};
    copy(dst, repeated);
  }
  if (can_wait) deferred.multiply_later(core, product);
  else multiply(core, product);
}

}  // namespace npu

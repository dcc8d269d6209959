// Matrix products between windows of any layouts. Each element meets its products in ascending k, whatever the host.
#pragma once

#include <npu/library.h>

namespace npu {

struct MatrixProduct {
  Type factors;
  Window dst, lhs, rhs;
  bool accumulates;  // Whether it adds to what `dst` holds.
};

// It uses the scratch slots 0 to 2. product.cpp is a library of its own, which sets this as it is loaded: it is slow to
// build, and only kernels that call `matmul` need it.
extern NPU_EXPORT void (*multiply)(Core&, const MatrixProduct&);

}  // namespace npu

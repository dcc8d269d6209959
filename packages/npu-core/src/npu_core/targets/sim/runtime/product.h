// Matrix products between windows of any layouts. Each element meets its products in ascending k, whatever the host.
#pragma once

#include <npu/library.h>

namespace npu {

struct MatrixProduct {
  Type factors;
  Window dst, lhs, rhs;
  bool accumulates;  // Whether it adds to what `dst` holds.
};

// It uses the scratch slots 0 to 2.
void multiply(Core&, const MatrixProduct&);

}  // namespace npu

// The scalar functions once more, for SIMT threads, which can call only what is marked for them and cannot trap.
#pragma once

#undef NPU_FUNCTION
#undef NPU_FAULT
#define NPU_FUNCTION __simt_callee__ AICORE inline __attribute__((always_inline))
#define NPU_FAULT() (void)0

namespace simt {
#include "npu_scalar.h"
#include "npu_functions.h"
}  // namespace simt

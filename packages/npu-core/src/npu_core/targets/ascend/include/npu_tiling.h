// What a kernel's tiling needs on the host. The namespace keeps these functions apart from those of the cores.
#pragma once

#include <type_traits>

#include "npu_launch.h"

namespace host {

// Python holds its lock while a tiling runs, so one flag serves all threads.
static bool has_faulted;

#undef NPU_FUNCTION
#undef NPU_FAULT
#define NPU_FUNCTION static inline
#define NPU_FAULT() has_faulted = true
#include "npu_scalar.h"
#include "npu_functions.h"

using npu::int64;

// Adds a part to the workspace, and returns its offset.
static inline int64 reserve(int64* total, int64 bytes) {
  constexpr int64 kAlignment = 512, kMostBytes = int64(1) << 48;
  const int64 offset = *total;
  *total = offset < 0 || bytes < 0 || bytes > kMostBytes ? -1 : offset + (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return offset;
}

// Returns null, or why the kernel cannot be launched.
static inline const char* finish(int64 blocks, int64 most, uint32_t* block_dim) {
  if (has_faulted) return "its tiling divides by zero";
  if (blocks < 0 || blocks > 65535) return "block_dim is not from 0 to 65535";
  if (blocks > most) return "its blocks wait for each other, but block_dim is more than the chip holds at once";
  *block_dim = uint32_t(blocks);
  return nullptr;
}

}  // namespace host

// What a kernel's library exports to its wrapper.
#pragma once

#include <stdint.h>

// A scalar argument, or a value that the tiling works out.
union NpuWord {
  int64_t integer;
  double real;
};

struct NpuLaunch {
  uint32_t block_dim;
  void* stream;
  void* const* pointers;
  void* workspace;
  void* sync_address;  // Where the 910B keeps the events between cores.
  const NpuWord* tiling;
};

// Both return 0 on success. `tiling` begins with the scalar arguments, and gets the rest filled in.
typedef int NpuTilingFunction(NpuWord* tiling, uint32_t* block_dim, int64_t* workspace_bytes);
typedef int NpuLaunchFunction(const NpuLaunch* launch);

// What a kernel's library exports to its wrapper, and what the wrapper asks of the runtime.
#pragma once

#include <stdint.h>

// A scalar argument, or a value that the tiling works out.
union NpuWord {
  int64_t integer;
  double real;
};

struct NpuSignature {
  int64_t pointers, scalars, words, takes_sync_address;
};

struct NpuLaunch {
  uint32_t block_dim;
  void* stream;
  void* const* pointers;
  void* workspace;
  void* sync_address;  // Where the 910B keeps the events between cores.
  const NpuWord* tiling;
};

// `tiling` begins with the scalar arguments, and gets the rest filled in. Returns null, or the reason for failing.
typedef const char* NpuTilingFunction(NpuWord* tiling, uint32_t* block_dim, int64_t* workspace_bytes);
// Returns 0 on success.
typedef int NpuLaunchFunction(const NpuLaunch* launch);

struct NpuKernel {
  const char* name;
  const char* const* pointer_names;
  NpuTilingFunction* tiling;
  NpuLaunchFunction* launch;
  const NpuSignature* signature;
};

// Each returns null, or the reason for failing.
struct NpuRuntime {
  const char* (*current_stream)(int device, void** stream);
  const char* (*sync_address)(void** address);
  const char* (*allocate)(int device, int64_t bytes, void** memory, void** owner);
  void (*release)(void* owner);
  // Copies the launch and its arrays into the task queue. `ticket` names it in the report of a device exception.
  const char* (*enqueue)(const NpuKernel* kernel, const NpuLaunch* launch, int64_t ticket);
};

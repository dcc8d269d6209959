// The host's side of a kernel: it has kernel.so work out the tiling, allocates the workspace, and launches.
#include <dlfcn.h>
#include <stdio.h>

#include <vector>

#include "npu_launch.h"

// As Python packs it. The pointers follow, and then the scalar arguments.
struct NpuRequest {
  int64_t device, ticket, is_logged;
};

namespace {

void log_launch(const NpuKernel& kernel, const NpuLaunch& launch, int64_t workspace_bytes) {
  fprintf(stderr,
          "[WRAPPER] Launch args for %s:\n[WRAPPER] block_dim: %u\n[WRAPPER] stream: 0x%lx\n"
          "[WRAPPER] workspace_size: %ld\n[WRAPPER] workspace: 0x%lx\n",
          kernel.name, launch.block_dim, uintptr_t(launch.stream), workspace_bytes, uintptr_t(launch.workspace));
  for (int64_t i = 0; i < kernel.signature->pointers; ++i) {
    fprintf(stderr, "[WRAPPER] %s: 0x%lx\n", kernel.pointer_names[i], uintptr_t(launch.pointers[i]));
  }
}

const char* tile(const NpuKernel& kernel, std::vector<NpuWord>& words, uint32_t* block_dim, int64_t* workspace_bytes) {
  words.resize(kernel.signature->words);
  if (const char* reason = kernel.tiling(words.data(), block_dim, workspace_bytes)) return reason;
  return *workspace_bytes < 0 ? "the size of a workspace is negative or absurd" : nullptr;
}

}  // namespace

// Both return null, or the name of the cause of failure. `reason` may then say more.

extern "C" const char* npu_wrapper_init(void* library, NpuKernel* kernel, const char** reason) {
  if (!(kernel->tiling = reinterpret_cast<NpuTilingFunction*>(dlsym(library, "AutofuseTiling")))) return "TILING_MISSING";
  if (!(kernel->launch = reinterpret_cast<NpuLaunchFunction*>(dlsym(library, "AutofuseLaunch")))) return "LAUNCH_MISSING";
  if (!(kernel->signature = static_cast<const NpuSignature*>(dlsym(library, "AutofuseSignature")))) return "LOAD";
  if (kernel->signature->scalars > 0) return nullptr;
  // A static tiling needs no arguments, so it can be tried now.
  std::vector<NpuWord> words;
  uint32_t block_dim;
  int64_t workspace_bytes;
  return (*reason = tile(*kernel, words, &block_dim, &workspace_bytes)) ? "TILING" : nullptr;
}

extern "C" const char* npu_wrapper_launch(const NpuKernel* kernel, const NpuRuntime* runtime, const NpuRequest* request,
                                          const char** reason) {
  const auto* arguments = reinterpret_cast<const NpuWord*>(request + 1);
  const NpuWord* scalars = arguments + kernel->signature->pointers;
  std::vector<NpuWord> words(scalars, scalars + kernel->signature->scalars);
  NpuLaunch launch{};
  int64_t workspace_bytes;
  if ((*reason = tile(*kernel, words, &launch.block_dim, &workspace_bytes))) return "TILING";
  if (launch.block_dim == 0) return nullptr;
  launch.pointers = reinterpret_cast<void* const*>(arguments);
  launch.tiling = words.data();
  if ((*reason = runtime->current_stream(int(request->device), &launch.stream))) return "STREAM";
  if (kernel->signature->takes_sync_address && (*reason = runtime->sync_address(&launch.sync_address))) return "LAUNCH";
  void* owner = nullptr;
  if (workspace_bytes > 0 && (*reason = runtime->allocate(int(request->device), workspace_bytes, &launch.workspace, &owner))) {
    return "WORKSPACE";
  }
  if (request->is_logged) log_launch(*kernel, launch, workspace_bytes);
  *reason = runtime->enqueue(kernel, &launch, request->ticket);
  // The allocator hands it out again only for later work on the same stream.
  runtime->release(owner);
  return *reason ? "LAUNCH" : nullptr;
}

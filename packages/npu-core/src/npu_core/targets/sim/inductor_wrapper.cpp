// The host's side of a fused kernel: it has kernel.so work out the tiling, allocates the workspace, and launches.
#include <npu/core.h>

extern "C" void* dlsym(void* library, const char* symbol);
extern "C" int dprintf(int file, const char* format, ...);

using npu::int64;

namespace {

constexpr int kStderr = 2;

const npu::Program* program;
npu::Status (*tiling)(const npu::Request*, void* arguments, int64* block_dim, int64* workspace_bytes);
npu::Status (*launch)(const npu::Request*, const void* arguments, int64 block_dim, const int64* workspace_bytes, char* workspace);

void log_launch(const npu::Request* request, int64 block_dim, const int64* workspace_bytes, const char* workspace) {
  int64 workspace_size = 0;
  for (int i = 0; i < program->workspace_count; ++i) workspace_size += workspace_bytes[i];
  dprintf(kStderr,
          "[WRAPPER] Launch args for %s:\n[WRAPPER] block_dim: %lld\n[WRAPPER] stream: 0x%llx\n"
          "[WRAPPER] workspace_size: %lld\n[WRAPPER] workspace: 0x%llx\n",
          program->name, block_dim, request->logged_stream, workspace_size, npu::uint64(workspace));
  for (int i = 0; i < program->pointer_count; ++i) {
    dprintf(kStderr, "[WRAPPER] %s: 0x%llx\n", program->pointers[i].name, npu::uint64(request->storages()[i].data));
  }
}

npu::Status tile_and_launch(const npu::Request* request) {
  int64 block_dim, arguments[program->argument_bytes / 8 + 1], workspace_bytes[program->workspace_count + 1];
  char* workspace;
  if (tiling(request, arguments, &block_dim, workspace_bytes) != npu::kDone) return npu::kFault;
  if (npu::allocate_workspace(*program, workspace_bytes, &workspace) != npu::kDone) return npu::kFault;
  if (request->logged_stream) log_launch(request, block_dim, workspace_bytes, workspace);
  return launch(request, arguments, block_dim, workspace_bytes, workspace);
}

}  // namespace

// Returns null, or the name of the cause of failure.
extern "C" NPU_EXPORT const char* npu_wrapper_init(void* kernel_library) {
  if (!(tiling = decltype(tiling)(dlsym(kernel_library, "AutofuseTiling")))) return "TILING_MISSING";
  if (!(launch = decltype(launch)(dlsym(kernel_library, "AutofuseLaunch")))) return "LAUNCH_MISSING";
  if (!(program = static_cast<const npu::Program*>(dlsym(kernel_library, "AutofuseProgram")))) return "LOAD";
  if (program->scalar_count > 0) return nullptr;
  // A static tiling needs no request, so it can be tried now.
  int64 block_dim, arguments[program->argument_bytes / 8 + 1], workspace_bytes[program->workspace_count + 1];
  return tiling(nullptr, arguments, &block_dim, workspace_bytes) == npu::kDone ? nullptr : "TILING";
}

extern "C" NPU_EXPORT int npu_launch(const npu::Request* request) {
  return npu::submit(*program, *request, tile_and_launch);
}

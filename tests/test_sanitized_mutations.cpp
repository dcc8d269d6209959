// Writes down what the cores do, a line for each instruction, for the oracle of the mutation test.
#include <npu/core.h>

#include <cstdio>

namespace {

struct Tracer final : npu::Observer {
  std::FILE* file;

  void access(const npu::Core& core, int site, const npu::Operand* operands, int count) override {
    std::fprintf(file, "[%d, %d, [", core.index, site);
    for (int i = 0; i < count; ++i) {
      const npu::Window& window = *operands[i].window;
      std::fprintf(file, "%s[%d, %d, %d, %lld, %d", i ? "," : "", operands[i].use != npu::Use::read, int(window.space),
                   window.owner, window.address, window.bits);
      print_offsets(window.row, window.rows);
      print_offsets(window.col, window.cols);
      std::fputs("]", file);
    }
    std::fputs("]]\n", file);
  }

  void sync(const npu::Core& core, int site, const npu::Sync& sync) override {
    std::fprintf(file, "[%d, %d, [%d", core.index, site, sync.id);
    for (int i = 0; i < sync.peer_count; ++i) std::fprintf(file, ",%d", sync.peers[i]);
    std::fputs("]]\n", file);
  }

  void launch_end(bool) override { std::fclose(file); }

  void print_offsets(const npu::Axis& axis, npu::int64 count) {
    std::fputs(",[", file);
    for (npu::int64 i = 0; i < count; ++i) std::fprintf(file, "%s%lld", i ? "," : "", axis.offset(i));
    std::fputs("]", file);
  }
} tracer;

}  // namespace

extern "C" NPU_EXPORT npu::Observer* trace_to(const char* path) {
  tracer.file = std::fopen(path, "w");
  return &tracer;
}

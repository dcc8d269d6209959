// An observer that counts what kernels move to and from GM.
#include <npu/observer.h>

namespace {

struct Counts {
  npu::int64 bytes_read, bytes_written, cores;
};

struct Traffic final : npu::Observer {
  Counts counts{};

  void core_begin(const npu::Core&) override { ++counts.cores; }

  void access(const npu::Core&, int, const npu::Operand* operands, int count) override {
    for (const npu::Operand* operand = operands; operand != operands + count; ++operand) {
      const npu::Window& window = *operand->window;
      if (window.space != npu::Space::gm) continue;
      (operand->use == npu::Use::read ? counts.bytes_read : counts.bytes_written) +=
          window.rows * window.cols * window.bits / 8;
    }
  }
} traffic;

}  // namespace

extern "C" __attribute__((visibility("default"))) npu::Observer* traffic_observer() { return &traffic; }
extern "C" __attribute__((visibility("default"))) Counts* traffic_counts() { return &traffic.counts; }

#include <npu/core.h>

namespace {

struct Counter final : npu::Observer {
  enum { kCores, kEnded, kGmRead, kGmWritten, kSyncs, kFirstCore, kCount };
  npu::int64 counts[kCount];

  void launch_begin(const npu::Program&, const npu::Storage*, npu::int64) override {
    for (auto& count : counts) count = 0;
  }
  void core_begin(const npu::Core& core) override {
    if (counts[kCores]++ == 0) counts[kFirstCore] = core.index;
  }
  void core_end(const npu::Core&) override { ++counts[kEnded]; }
  void sync(const npu::Core&, int, const npu::Sync&) override { ++counts[kSyncs]; }
  void access(const npu::Core&, int, const npu::Operand* operands, int count) override {
    for (int i = 0; i < count; ++i) {
      const npu::Window& window = *operands[i].window;
      if (window.space != npu::Space::gm) continue;
      counts[operands[i].use == npu::Use::read ? kGmRead : kGmWritten] += window.rows * window.cols * window.bits / 8;
    }
  }
} counter;

}  // namespace

extern "C" NPU_EXPORT npu::Observer* observer() { return &counter; }
extern "C" NPU_EXPORT npu::int64 count(int index) { return counter.counts[index]; }

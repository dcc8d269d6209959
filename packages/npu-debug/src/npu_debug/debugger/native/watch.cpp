// The observer of a debugger's run, and the functions through which Python reaches it.
#include <map>

#include "nan_tracer.h"
#include "npu_probe.h"

namespace npu::debugger {

// A core, and how far it has come. It is a `Position` of `watch.py`.
struct Position {
  int64 index, is_cube, number, block_idx, subblock_idx;
  int64 marks_reached, mark;
};

// What Python sets, and may change at each stop. It is the `Controls` of `watch.py`.
struct Controls {
  bool (*stop)(const Position*);  // Returns whether the launch goes on.
  const uint8* is_armed;          // For each mark, whether every core stops there.
  const int64* kept_bytes;        // For each buffer that is kept.
  const Check* checks;
  Origin wanted_origin;
  int64 stepping_core;            // This core stops at every mark.
  int64 last_core, last_count;    // This core stops when it has reached so many marks.
  volatile int64 is_cancelled;
};

// The debugger's copy of a buffer, which passes cannot give to another.
struct Kept {
  std::string bytes;
  int64 rows = 0, cols = 0;  // How far the writes since the last one at the origin reach. Only 2-D tiles use them.
};

struct CoreState {
  Position position;
  std::vector<const char*> slots;
  std::map<int, Kept> kept;
};

class Watch final : public Observer, public Probe {
 public:
  explicit Watch(Controls& controls) : controls_(controls) { tracer.checks = controls.checks, tracer.wanted = controls.wanted_origin; }

  std::vector<Storage> storages;
  std::map<int64, CoreState> cores;  // Those that have started and not ended.
  NanTracer tracer;
  Position culprit{};

  void launch_begin(const Program& program, const Storage* given, int64) override {
    storages.assign(given, given + program.pointer_count + program.workspace_count);
  }
  void core_begin(const Core& core) override {
    const int64 number = core.block_idx * core.subblock_num + core.subblock_idx;
    cores[core.index].position = {core.index, core.unit == Unit::cube, number, core.block_idx, core.subblock_idx, 0, -1};
  }
  void core_end(const Core& core) override { cores.erase(core.index); }
  void touch(const Core&, int, const Run& run) override { tracer.touch(run); }

  void expose(Core& core, int first, const Window* windows, int count) override {
    auto& slots = cores[core.index].slots;
    slots.resize(std::max<size_t>(slots.size(), first + count));
    for (int i = 0; i < count; ++i) slots[first + i] = windows[i].data;
  }

  void reach(Core& core, int mark) override {
    Position& at = cores[core.index].position;
    at.mark = mark, ++at.marks_reached;
    const bool is_last = core.index == controls_.last_core && at.marks_reached == controls_.last_count;
    const bool stops = controls_.is_armed[mark] || core.index == controls_.stepping_core || is_last;
    if (!controls_.is_cancelled && stops && !controls_.stop(&at)) controls_.is_cancelled = true;
    end_if_cancelled(core);
  }

  void keep(Core& core, int buffer, const Window& window, int64 offset, int64 row_stride, int64 col_stride) override {
    if (window.empty()) return;
    Kept& kept = cores[core.index].kept[buffer];
    kept.bytes.resize(controls_.kept_bytes[buffer], char(0xff));
    const int64 size = std::max(window.bits / 8, 1);
    for (int64 r = 0; r < window.rows; ++r) {
      for (int64 c = 0; c < window.cols; ++c) {
        const uint64 at = (offset + r * row_stride + c * col_stride) * size;
        if (at >= kept.bytes.size()) continue;
        if (window.bits < 8) kept.bytes[at] = window.bits == 1 ? window.bit(r, c) : window.code(r, c);
        else std::memcpy(&kept.bytes[at], window.at(r, c), size);
      }
    }
    if (offset == 0 && window.rows * window.cols > 1) kept.rows = kept.cols = 0;
    kept.rows = std::max(kept.rows, window.row.origin + window.rows), kept.cols = std::max(kept.cols, window.col.origin + window.cols);
  }

  void read(Core& core, int check, const Window* sources, int count) override {
    end_if_cancelled(core);
    tracer.read(check, sources, count);
  }
  void wrote(Core& core, int check, const Window* results, int count) override {
    if (!tracer.wrote(check, results, count)) return;
    culprit = cores[core.index].position;
    controls_.is_cancelled = true;
  }

 private:
  void end_if_cancelled(Core& core) const {
    if (controls_.is_cancelled) core.fault(-1, "TRAP", "the debugger has ended its run");
  }

  Controls& controls_;
};

struct Bytes {
  const void* data;
  int64 size, rows, cols;
};

struct Located {
  Origin origin;
  const char* address;
};

struct Result {
  int64 check, row, col, bits, format;
};

extern "C" {

NPU_EXPORT Watch* watch_new(Controls* controls) { return new Watch(*controls); }
NPU_EXPORT void watch_delete(Watch* watch) { delete watch; }
NPU_EXPORT Observer* watch_observer(Watch* watch) { return watch; }
NPU_EXPORT Probe* watch_probe(Watch* watch) { return watch; }
NPU_EXPORT const Storage* watch_storage(Watch* watch, int pointer) { return &watch->storages[pointer]; }

NPU_EXPORT const char* watch_slot(Watch* watch, int64 core, size_t slot) {
  const auto& slots = watch->cores[core].slots;
  return slot < slots.size() ? slots[slot] : nullptr;
}

NPU_EXPORT Bytes watch_kept(Watch* watch, int64 core, int buffer) {
  const Kept& kept = watch->cores[core].kept[buffer];
  return {kept.bytes.data(), int64(kept.bytes.size()), kept.rows, kept.cols};
}

// The first core from an index on that has started and not ended, or null.
NPU_EXPORT const Position* watch_unfinished(Watch* watch, int64 from) {
  const auto found = watch->cores.lower_bound(from);
  return found == watch->cores.end() ? nullptr : &found->second.position;
}

NPU_EXPORT Located watch_first_origin(Watch* watch, const char* begin, const char* end) {
  const auto [origin, address] = watch->tracer.origins.first_in(begin, end);
  return {origin, address};
}

NPU_EXPORT const Position* watch_culprit_position(Watch* watch) { return &watch->culprit; }

NPU_EXPORT Result watch_culprit_result(Watch* watch) {
  const Culprit& culprit = watch->tracer.culprit;
  return {culprit.check, culprit.row, culprit.col, culprit.bits, int64(culprit.format)};
}

NPU_EXPORT Bytes watch_culprit_source(Watch* watch, int source) {
  const Culprit& culprit = watch->tracer.culprit;
  return {culprit.sources[source].data(), int64(culprit.sources[source].size()), 0, culprit.columns[source]};
}

}  // extern "C"

}  // namespace npu::debugger

// The observer that the simulator calls, and the functions through which Python reaches it.
#include "launch_state.h"

namespace npu::sanitizer {

class Sanitizer final : public Observer {
 public:
  Plan plan;
  std::unique_ptr<LaunchState> state;
  std::string findings;
  std::vector<int64> writers;
  int64 most_work = 0;  // Zero sets no limit.

  bool is_thread_safe() const override { return true; }
  void launch_begin(const Program& program, const Storage* storages, int64 block_dim) override {
    state = std::make_unique<LaunchState>(plan, program, storages, block_dim);
  }
  void core_begin(const Core& core) override {
    if (is_watching()) state->core_begin(core);
  }
  void access(const Core& core, int site, const Operand* operands, int count) override {
    if (!is_watching()) return state->unchecked_access(site, operands, count);
    state->access(core, site, operands, count);
    count_work(1 + (count ? operands->window->rows * operands->window->cols / kElementsPerUnitOfWork : 0));
  }
  void assigned(const Core& core, int site) override {
    if (is_watching()) state->assigned(core, site);
  }
  void sync(const Core& core, int site, const Sync& sync) override {
    if (is_watching()) state->sync(core, site, sync);
  }
  void touch(const Core& core, int site, const Run& run) override {
    if (!is_watching()) return;
    state->touch(core, site, run);
    count_work(1);
  }
  uint8 scalar_mark(const Core& core, int site) override { return is_watching() ? state->scalar_mark(core, site) : 0; }
  void strand(const Core& core, int, int64 thread) override {
    if (is_watching()) state->strand(core, thread);
  }
  bool past_edge(const Core& core, int site, const char* kind, const char* message) override {
    Findings& found = state->findings;
    found.error(kind, {core.index, site}, [&] { return Texts{text("%s (%s)", message, found.label(core.index).c_str())}; });
    return true;
  }
  void core_end(const Core& core) override {
    if (is_watching()) state->core_end(core);
  }
  void launch_end(bool finished) override {
    // A launch that was stopped might have gone on to overwrite them.
    if (finished) state->gm.report_undefined_stores(state->findings);
    findings = state->findings.serialise();
  }

  // At the limit, the watch ends for all cores at once. So whatever comes before an event that is seen was seen too, and
  // the part that is left out causes no false finding.
  bool is_watching() const { return !is_partial_.load(std::memory_order_acquire); }

 private:
  static constexpr int64 kElementsPerUnitOfWork = 2048;

  void count_work(int64 units) {
    if (most_work && work_.fetch_add(units, std::memory_order_relaxed) > most_work) is_partial_ = true;
  }

  std::atomic<bool> is_partial_{false};
  alignas(64) std::atomic<int64> work_{0};  // All threads write it, so it has a cache line of its own.
};

struct Bytes {
  const void* data;
  int64 size;
};

extern "C" {

// A `Flow` of scalar_flow.py.
struct Flow {
  int site, variable, is_target;
};

NPU_EXPORT Observer* sanitizer_new(bool check_overlaps, bool blocks_repeat, bool vector_cores_repeat, const Flow* flows,
                                   int flow_count, const Suspect* suspects, int suspect_count) {
  auto* sanitizer = new Sanitizer;
  Plan& plan = sanitizer->plan;
  plan.check_overlaps = check_overlaps, plan.repetition = {blocks_repeat, vector_cores_repeat};
  plan.suspects.assign(suspects, suspects + suspect_count);
  for (const Flow* flow = flows; flow < flows + flow_count; ++flow) {
    plan.scalars.resize(std::max(plan.scalars.size(), size_t(flow->site) + 1));
    plan.variable_count = std::max(plan.variable_count, flow->variable + 1);
    if (flow->is_target) plan.scalars[flow->site].target = flow->variable;
    else plan.scalars[flow->site].sources.push_back(flow->variable);
  }
  return sanitizer;
}

NPU_EXPORT void sanitizer_limit(Observer* observer, int64 most_work) { static_cast<Sanitizer*>(observer)->most_work = most_work; }

NPU_EXPORT bool sanitizer_is_partial(Observer* observer) { return !static_cast<Sanitizer*>(observer)->is_watching(); }

NPU_EXPORT void sanitizer_set_chip(Observer* observer, unsigned overlapping_pipes, bool event_overflow_is_error) {
  Plan& plan = static_cast<Sanitizer*>(observer)->plan;
  plan.overlapping_pipes = overlapping_pipes, plan.event_overflow_is_error = event_overflow_is_error;
}

NPU_EXPORT void sanitizer_allow_equal_stores(Observer* observer) { static_cast<Sanitizer*>(observer)->plan.allows_equal_stores = true; }

NPU_EXPORT void sanitizer_delete(Observer* observer) { delete static_cast<Sanitizer*>(observer); }

NPU_EXPORT Bytes sanitizer_findings(Observer* observer) {
  const std::string& findings = static_cast<Sanitizer*>(observer)->findings;
  return {findings.data(), int64(findings.size())};
}

// Who last wrote the first `size` bytes behind a pointer. Each range has four numbers: its begin, its end, twice the
// core's number plus one for a cube core, and the site.
NPU_EXPORT Bytes sanitizer_writers(Observer* observer, int pointer, int64 size) {
  Sanitizer& sanitizer = *static_cast<Sanitizer*>(observer);
  auto& out = sanitizer.writers;
  out.clear();
  if (!sanitizer.state || !sanitizer.state->gm.region(pointer).history) return {};
  LaunchState& state = *sanitizer.state;
  const int64 offset = state.gm.offset(pointer);
  state.gm.region(pointer).history->visit(offset, offset + size, [&](int64 begin, int64 end, const SharedHistory& history) {
    if (!history || history->change.time == 0) return;
    const int64 core = 2 * state.findings.number(history->change.core) + state.findings.is_cube(history->change.core);
    int64* last = out.empty() ? nullptr : &out[out.size() - 4];
    if (last && last[1] == begin - offset && last[2] == core && last[3] == history->change.site) last[1] = end - offset;
    else out.insert(out.end(), {begin - offset, end - offset, core, history->change.site});
  });
  return {out.data(), int64(out.size() * sizeof(int64))};
}

// Tells results apart, at the speed of memory. It is no defence against forgery.
NPU_EXPORT uint64 sanitizer_fingerprint(const char* data, int64 size) {
  constexpr int kWays = 8;
  const auto mix = [](uint64 state, uint64 word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15ull;
    return state ^ state >> 29;
  };
  uint64 ways[kWays] = {1, 2, 3, 4, 5, 6, 7, 8}, result = size;
  int64 at = 0;
  for (; at + 8 * kWays <= size; at += 8 * kWays) {
#pragma GCC unroll 8
    for (int way = 0; way < kWays; ++way) ways[way] = mix(ways[way], peek<uint64>(data + at + 8 * way));
  }
  for (; at < size; ++at) result = mix(result, uint8(data[at]));
  for (const uint64 way : ways) result = mix(mix(result, way), 0);
  return result;
}

}  // extern "C"

}  // namespace npu::sanitizer

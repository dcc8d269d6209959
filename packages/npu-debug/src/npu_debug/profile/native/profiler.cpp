// The observer that the simulator calls, and the functions through which Python reaches it.
#include <array>
#include <optional>
#include <string>

#include "timeline.h"
#include "traffic.h"
#include "work.h"

namespace npu::profile {

class Profiler final : public Observer {
 public:
  Profiler(const Cost* costs, int count, const MemoryCosts& memory_costs, Cycles block_start, int64 event_limit)
      : costs_(costs, costs + count), memory_costs_(memory_costs), block_start_(block_start), event_limit_(event_limit), sites_(count) {}

  void launch_begin(const Program& program, const Storage* storages, int64 block_dim) override {
    program_ = &program, block_dim_ = block_dim;
    lanes_.resize(program.resident_blocks * program.block_size());
    timeline_.emplace(program, block_start_);
    memory_.emplace(memory_costs_, program, storages);
  }
  void core_begin(const Core& core) override { timeline_->begin(core); }
  void core_end(const Core& core) override { timeline_->finish(core), memory_->finish(core.index); }
  void sync(const Core& core, int site, const Sync& sync) override { timeline_->sync(core, site, sync); }
  void touch(const Core&, int site, const Run& run) override { note_tile(run.tile, site); }

  void strand(const Core& core, int, int64 thread) override {
    if (thread == kFence) lane_of(core).is_in_vector_function = false;
  }

  void access(const Core& core, int site, const Operand* operands, int count) override {
    const Cost& cost = costs_[site];
    const Pipe pipe = Pipe(cost.pipe) == Pipe::ALL ? Pipe::S : Pipe(cost.pipe);
    Lane& lane = lane_of(core);
    SiteTotals& totals = sites_[site];
    if (cost.work == Cost::elements) timeline_->drain(core, site);

    const Cycles work = cost.each * amount_of(cost.work, operands, count);
    Duration duration{cost.fixed + work + (count ? cost.per_row * operands->window->rows : 0)};
    if (cost.work == Cost::registers) duration.length = cost.each + (std::exchange(lane.is_in_vector_function, true) ? 0 : cost.fixed);
    totals.least_cycles += cost.work == Cost::repeats ? cost.each * amount_of(Cost::bytes, operands, count) / chip::kVectorBytes : work;

    const Window* unit_flag = nullptr;
    for (const Operand* operand = operands; operand < operands + count; ++operand) {
      const Window& window = *operand->window;
      if (window.empty()) continue;
      if (window.space == Space::gm) totals.gm_bytes += reach_gm(core, pipe, cost, *operand, operands, count, duration);
      else note_tile(window, site);
      if (cost.has_unit_flag && window.space == Space::l0c) unit_flag = &window;
    }

    const auto [start, end] = timeline_->run(core, site, pipe, duration, unit_flag);
    ++totals.count, totals.cycles += end - start;
    lane.has_worked = true, lane.is_cube = core.unit == Unit::cube, lane.busy[int(pipe)] += end - start;
    if (int64(events_.size()) < event_limit_) events_.push_back({Cycles(&lane - lanes_.data()), Cycles(site), start, end});
    else ++events_dropped_;
    timeline_->keeps_waits = int64(events_.size()) < event_limit_;
  }

  // As JSON. A tile's name comes from a kernel, and so goes as its bytes.
  const std::string& report() {
    Traffic& gm = traffic_;
    const bool has_run = program_ != nullptr;  // A launch of no blocks never begins.
    const Cycles resident_blocks = has_run ? program_->resident_blocks : 1;
    const Cycles timeline = has_run ? timeline_->end : 0, memory = has_run ? memory_->cycles() : 0;
    out_ = "{\"totals\": " + list({Cycles(block_dim_), resident_blocks, timeline, memory, Cycles(events_dropped_)});
    out_ += ", \"gm\": " + list(std::array{gm.moved[0], gm.moved[1], gm.distinct[0].size, gm.distinct[1].size});
    out_ += ", \"bursts\": " + list(gm.bursts) + ", \"burst_bytes\": " + list(gm.burst_bytes);
    table("sites", sites_, [](const SiteTotals& site) { return list({Cycles(site.count), site.cycles, Cycles(site.gm_bytes), site.least_cycles}); });
    // A length is the difference of two rounded times, so that what ends at one cycle still does.
    table("events", events_, [](const auto& event) { return list({event[0], event[1], event[2], whole(event[3]) - whole(event[2])}); });
    std::vector<Wait> waits = has_run ? timeline_->waits : std::vector<Wait>();
    const auto is_on_idle_core = [&](const Wait& wait) { return !lanes_[wait.lane].has_worked; };
    waits.erase(std::remove_if(waits.begin(), waits.end(), is_on_idle_core), waits.end());
    table("waits", waits, [](const Wait& wait) {
      const Cycles length = whole(wait.until.time) - whole(wait.start);
      return list({Cycles(wait.lane), Cycles(wait.pipe), Cycles(wait.site), wait.start, length, Cycles(wait.until.lane), Cycles(wait.until.site)});
    });
    table("lanes", lanes_, [](const Lane& lane) { return "[" + list(std::array{lane.has_worked, lane.is_cube}) + "," + list(lane.busy) + "]"; });
    table("tiles", tiles_, [](const auto& tile) {
      const auto [spec, address] = tile.first;
      const TileUse& use = tile.second;
      const std::vector<uint8> name(spec->name, spec->name + std::strlen(spec->name));
      return "[" + list(name) + "," + list(std::array<int64, 5>{int(spec->space), address, use.end, use.first_site, use.last_site}) + "]";
    });
    return out_ += "}";
  }

 private:
  struct SiteTotals {
    int64 count = 0, gm_bytes = 0;
    Cycles cycles = 0, least_cycles = 0;  // The least is without fixed costs, and with full vectors.
  };
  struct Lane {
    bool has_worked = false, is_cube = false, is_in_vector_function = false;
    Cycles busy[kPipes] = {};
  };
  struct TileUse {
    int64 end;
    int first_site, last_site;
  };

  static Cycles whole(Cycles cycles) { return Cycles(int64(cycles + 0.5)); }

  Lane& lane_of(const Core& core) { return lanes_[timeline_->pipes(core).lane]; }

  // Counts one operand in GM, adds its time to `duration`, and returns its bytes.
  int64 reach_gm(const Core& core, Pipe pipe, const Cost& cost, const Operand& operand, const Operand* operands, int count, Duration& duration) {
    const Cycles time = timeline_->pipes(core).issue_time(pipe);
    const bool is_workspace = operand.window->owner >= program_->pointer_count;
    Duration transfer;
    const int64 bytes = traffic_.add(operand, is_workspace, operands, count, [&](const Burst& burst) {
      if (pipe == Pipe::S) duration.length += memory_->scalar_access(core.index, time, burst);
      else memory_->transfer(transfer, time, cost.each, burst);
    });
    // Threads hide each other's latency, so their accesses only load the memory that all cores share.
    if (cost.work == Cost::bytes) duration = {std::max(transfer.length, memory_costs_.least_transfer), transfer.latency};
    return bytes;
  }

  void note_tile(const Window& window, int site) {
    if (!window.tile || window.empty()) return;
    TileUse& use = tiles_.try_emplace({window.tile, window.address}, TileUse{0, site, site}).first->second;
    use.first_site = std::min(use.first_site, site), use.last_site = std::max(use.last_site, site);
    use.end = std::max(use.end, sanitizer::Footprint(window, window.address).end);
  }

  template <class Numbers = std::initializer_list<Cycles>>
  static std::string list(const Numbers& numbers) {
    std::string text;
    for (const auto number : numbers) text += (text.empty() ? "" : ",") + std::to_string(int64(number + 0.5));
    return "[" + text + "]";
  }

  template <class Rows, class Format>
  void table(const char* name, const Rows& rows, Format format) {
    out_ += std::string(", \"") + name + "\": [";
    for (const auto& row : rows) out_ += (out_.back() == '[' ? "" : ",") + format(row);
    out_ += "]";
  }

  const std::vector<Cost> costs_;
  const MemoryCosts memory_costs_;
  const Cycles block_start_;
  const int64 event_limit_;
  const Program* program_ = nullptr;
  int64 block_dim_ = 0, events_dropped_ = 0;
  std::optional<Timeline> timeline_;
  std::optional<DeviceMemory> memory_;
  Traffic traffic_;
  std::vector<SiteTotals> sites_;
  std::vector<Lane> lanes_;
  std::map<std::pair<const TileSpec*, int64>, TileUse> tiles_;
  std::vector<std::array<Cycles, 4>> events_;
  std::string out_;
};

extern "C" {

NPU_EXPORT Observer* profiler_new(const Cost* costs, int count, const MemoryCosts* memory_costs, Cycles block_start, int64 event_limit) {
  return new Profiler(costs, count, *memory_costs, block_start, event_limit);
}
NPU_EXPORT void profiler_delete(Observer* observer) { delete static_cast<Profiler*>(observer); }
NPU_EXPORT const char* profiler_report(Observer* observer) { return static_cast<Profiler*>(observer)->report().c_str(); }

}  // extern "C"

}  // namespace npu::profile

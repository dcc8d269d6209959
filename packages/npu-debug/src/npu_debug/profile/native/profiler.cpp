// The observer that the simulator calls, and the functions through which Python reaches it.
#include <array>
#include <optional>
#include <string>

#include "timeline.h"
#include "traffic.h"

namespace npu::profile {

// A `Cost` of costs.py.
struct Cost {
  enum Kind : int64 { instruction, repeat, byte, block } kind;
  Cycles fixed, each, per_row;
  int64 has_unit_flag;
};

class Profiler final : public Observer {
 public:
  Profiler(const Cost* costs, int count, int64 event_limit) : costs_(costs, costs + count), event_limit_(event_limit), sites_(count) {}

  void launch_begin(const Program& program, const Storage*, int64 block_dim) override {
    program_ = &program, block_dim_ = block_dim;
    timeline_.emplace(program);
  }
  void core_begin(const Core& core) override { timeline_->begin(core); }
  void core_end(const Core& core) override { timeline_->finish(core); }
  void sync(const Core& core, int site, const Sync& sync) override { timeline_->sync(core, site, sync); }
  void touch(const Core&, int site, const Run& run) override { note_tile(run.tile, site); }

  void access(const Core& core, int site, const Operand* operands, int count) override {
    const Cost& cost = costs_[site];
    const Pipe pipe = program_->sites[site].pipe == Pipe::ALL ? Pipe::S : program_->sites[site].pipe;
    const Window* unit_flag = nullptr;
    int64 gm_bytes = 0;
    for (const Operand* operand = operands; operand < operands + count; ++operand) {
      const Window& window = *operand->window;
      if (window.empty()) continue;
      if (window.space == Space::gm) gm_bytes += traffic_.add(*operand, window.owner >= program_->pointer_count, operands, count);
      else note_tile(window, site);
      if (cost.has_unit_flag && window.space == Space::l0c) unit_flag = &window;
    }
    const Cycles length = cost.fixed + cost.each * work(cost.kind, operands, count) + (count ? cost.per_row * operands->window->rows : 0);
    const Cycles start = timeline_->run(core, site, pipe, length, unit_flag);
    const int lane = timeline_->lane(core);
    SiteTotals& totals = sites_[site];
    ++totals.count, totals.cycles += length, totals.gm_bytes += gm_bytes;
    totals.least_cycles += cost.kind == Cost::repeat ? cost.each * work(Cost::byte, operands, count) / chip::kVectorBytes : length - cost.fixed;
    Lane& used = lanes_[lane];
    used.is_cube = core.unit == Unit::cube, used.busy[int(pipe)] += length;
    if (int64(events_.size()) < event_limit_) events_.push_back({Cycles(lane), Cycles(site), start, length});
    else ++events_dropped_;
    timeline_->keeps_waits = int64(events_.size()) < event_limit_;
  }

  // As JSON. A tile's name comes from a kernel, and so goes as its bytes.
  const std::string& report() {
    Traffic& gm = traffic_;
    out_ = "{\"totals\": " + list({Cycles(block_dim_), timeline_ ? timeline_->end : 0, Cycles(events_dropped_)});
    out_ += ", \"gm\": " + list(std::array{gm.moved[0], gm.moved[1], gm.distinct[0].size, gm.distinct[1].size});
    out_ += ", \"bursts\": " + list(gm.bursts) + ", \"burst_bytes\": " + list(gm.burst_bytes);
    table("sites", sites_, [](const SiteTotals& site) { return list({Cycles(site.count), site.cycles, Cycles(site.gm_bytes), site.least_cycles}); });
    // A length is the difference of two rounded times, so that what ends at one cycle still does.
    table("events", events_, [](const auto& event) { return list({event[0], event[1], event[2], whole(event[2] + event[3]) - whole(event[2])}); });
    std::vector<Wait> waits = timeline_ ? timeline_->waits : std::vector<Wait>();
    const auto is_on_idle_core = [&](const Wait& wait) { return !lanes_.count(wait.lane); };
    waits.erase(std::remove_if(waits.begin(), waits.end(), is_on_idle_core), waits.end());
    table("waits", waits, [](const Wait& wait) {
      const Cycles length = whole(wait.until.time) - whole(wait.start);
      return list({Cycles(wait.lane), Cycles(wait.pipe), Cycles(wait.site), wait.start, length, Cycles(wait.until.lane), Cycles(wait.until.site)});
    });
    table("lanes", lanes_, [](const auto& lane) {
      return "[" + list(std::array{lane.first, int(lane.second.is_cube)}) + "," + list(lane.second.busy) + "]";
    });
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
    bool is_cube;
    Cycles busy[kPipes] = {};
  };
  struct TileUse {
    int64 end;
    int first_site, last_site;
  };

  static Cycles whole(Cycles cycles) { return Cycles(int64(cycles + 0.5)); }
  static int64 ceil_div(int64 a, int64 b) { return (a + b - 1) / b; }

  static int64 work(Cost::Kind kind, const Operand* operands, int count) {
    int64 most = 0, depth = 0, cells = 0;
    for (const Operand* operand = operands; operand < operands + count; ++operand) {
      const Window& window = *operand->window;
      if (window.empty() || operand->use == Use::scratch) continue;
      const int64 bytes = ceil_div(window.rows * window.cols * window.bits, 8);
      if (kind == Cost::repeat) most = std::max(most, repeats(window));
      // The GM side of a gather is the whole table, and of a cast on the way it is what really moves.
      if (kind == Cost::byte && std::strcmp(operand->port, "index") && (window.space != Space::gm || count == 1)) most = std::max(most, bytes);
      if (window.space == Space::l0a) depth = ceil_div(window.cols * window.bits, 8 * chip::kBlockBytes);
      if (window.space == Space::l0c) cells = ceil_div(window.rows, chip::kFractalRows) * ceil_div(window.cols, chip::kFractalRows);
    }
    return kind == Cost::block ? cells * depth : most;
  }

  // A repeat takes one vector, from one row unless the rows have no gaps.
  static int64 repeats(const Window& window) {
    if (window.space == Space::gm) return 0;
    const Window lines = window.col.stride == 1 ? window : window.transposed();
    if (lines.row.stride == lines.cols || lines.col.blocked()) return ceil_div(lines.rows * lines.cols * lines.bits, 8 * chip::kVectorBytes);
    return lines.rows * ceil_div(lines.cols * lines.bits, 8 * chip::kVectorBytes);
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
  const int64 event_limit_;
  const Program* program_ = nullptr;
  int64 block_dim_ = 0, events_dropped_ = 0;
  std::optional<Timeline> timeline_;
  Traffic traffic_;
  std::vector<SiteTotals> sites_;
  std::map<int, Lane> lanes_;
  std::map<std::pair<const TileSpec*, int64>, TileUse> tiles_;
  std::vector<std::array<Cycles, 4>> events_;
  std::string out_;
};

extern "C" {

NPU_EXPORT Observer* profiler_new(const Cost* costs, int count, int64 event_limit) { return new Profiler(costs, count, event_limit); }
NPU_EXPORT void profiler_delete(Observer* observer) { delete static_cast<Profiler*>(observer); }
NPU_EXPORT const char* profiler_report(Observer* observer) { return static_cast<Profiler*>(observer)->report().c_str(); }

}  // extern "C"

}  // namespace npu::profile

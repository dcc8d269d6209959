// The sanitizer's view of one launch: it hands each event of each core to the checks.
#pragma once

#include "atomics.h"
#include "cache_lines.h"
#include "definedness.h"
#include "event_counters.h"
#include "misuse.h"
#include "phases.h"
#include "stored_values.h"
#include "strands.h"

namespace npu::sanitizer {

// What Python says of a kernel.
struct Plan {
  // The variables that a statement uses, and the one that it sets.
  struct Scalars {
    std::vector<int> sources;
    int target = -1;
  };

  bool check_overlaps;
  Repetition repetition;
  unsigned overlapping_pipes = 0;  // A bit for each pipe whose dependent instructions need a barrier.
  bool event_overflow_is_error = false;
  bool allows_equal_stores = false;
  std::vector<Scalars> scalars;  // By site.
  int variable_count = 0;
  std::vector<Suspect> suspects;
};

class LaunchState {
 public:
  LaunchState(const Plan& plan, const Program& program, const Storage* storages, int64 block_dim)
      : findings(program),
        gm(program, storages, plan.suspects),
        plan_(plan),
        program_(program),
        block_size_(program.block_size()),
        isolated_(block_dim > program.resident_blocks),
        blocks_(block_dim),
        definedness_(findings),
        cache_lines_(findings) {
    for (const Site* site = program.sites; site < program.sites + program.site_count; ++site) {
      const bool indexed = !std::strcmp(site->op, "gather_gm") || !std::strcmp(site->op, "scatter_gm");
      const bool stores_tile = !std::strcmp(site->op, "store") || !std::strcmp(site->op, "scatter_gm");
      const bool acquires = !std::strcmp(site->op, "atomic");
      traits_.push_back({*site->attributes ? phase_of(*site) : Phase::absent, indexed, !std::strcmp(site->op, "dcci"), stores_tile, acquires});
      has_acquires_ |= acquires;
    }
  }

  Findings findings;
  GlobalMemory gm;

  void core_begin(const Core& core) {
    const std::lock_guard lock(blocks_lock_);
    auto& block = blocks_[core.block_idx];
    if (block) return;
    block = std::make_unique<Block>();
    block->members.resize(block_size_);
    const int64 launch_cores = isolated_ ? 0 : core.block_num * block_size_;
    for (int member = 0; member < block_size_; ++member) {
      block->members[member].pipes.place(int(core.block_idx) * block_size_ + member, block_size_, launch_cores, plan_.overlapping_pipes);
    }
  }

  void core_end(const Core& core) {
    Block& block = *blocks_[core.block_idx];
    const Member& own = member(block, core.index);
    const auto report = [this](const sync_model::Misuse& misuse) { report_misuse(findings, misuse); };
    own.sync.finish(core, report);
    own.phases.finish(core.index, findings);
    if (++block.ended < block_size_) return;
    block.events.finish(int(core.block_idx) * block_size_, report);
    for (const Member& one : block.members) {
      for (int space = 0; space < kSpaces; ++space) {
        if (one.memories[space]) one.memories[space]->overlaps.finish(findings, one.pipes.core(), Space(space));
      }
    }
    blocks_[core.block_idx].reset();
  }

  void sync(const Core& core, int site, const Sync& sync) {
    Block& block = *blocks_[core.block_idx];
    Member& own = member(block, core.index);
    atomics_.acquire(own.pipes, own.pending_acquire);
    std::unique_lock block_lock(block.lock, std::defer_lock);
    std::unique_lock meetings_lock(meetings_lock_, std::defer_lock);
    const bool is_event = sync.kind == Sync::set_cross_core || sync.kind == Sync::wait_cross_core;
    if (is_event) block_lock.lock();
    if (sync_model::reach_of(sync) == sync_model::Reach::launch) meetings_lock.lock();
    const auto report = [this](const sync_model::Misuse& misuse) { report_misuse(findings, misuse); };
    own.sync.apply(core, site, sync, own.pipes, block.events, meetings_, report);
    if (is_event) block.counters.apply(own.pipes, {findings, core.index, site}, sync, plan_.event_overflow_is_error);
  }

  void assigned(const Core& core, int site) {
    Member& own = member(*blocks_[core.block_idx], core.index);
    set_scalar(own, site, scalar_tag(own, site));
  }

  void access(const Core& core, int site, const Operand* operands, int count) {
    Block& block = *blocks_[core.block_idx];
    Member& own = member(block, core.index);
    const Pipe pipe = program_.sites[site].pipe;
    atomics_.acquire(own.pipes, own.pending_acquire);
    if (traits_[site].writes_cache_back && operands->window->space == Space::gm) {
      own.pipes.issue(pipe);
      cache_lines_.write_back(own.pipes.stamp(pipe, site, Use::write), own.dirty_lines);
    }
    // What only looks at memory, such as a dump, cannot change a result.
    const auto reads = [](const Operand& operand) { return operand.use == Use::read; };
    if (pipe == Pipe::ALL || (program_.sites[site].spread == Spread::none && std::all_of(operands, operands + count, reads))) {
      return set_scalar(own, site, kDefined);
    }
    own.pipes.start_instruction(pipe);
    if (count == 0) return set_scalar(own, site, scalar_tag(own, site));
    if (count == 1) own.strands.by_thread({findings, core.index, site}, *operands);
    const Phases::PhasedCall phase{own.pipes, findings, site, pipe, traits_[site].phase};
    if (phase.phase != Phase::absent) own.phases.before(phase, operands, count);
    {
      const std::lock_guard lock(block.lock);
      locate(block, own, operands, count);
      if (plan_.check_overlaps) check_overlaps(own, site);
      if (own.pipes.overlaps(pipe)) check_barriers(own, site, pipe);
      // Sources stand last, and an instruction that works in place is best reported for its read.
      for (size_t i = own.operands.size(); i-- > 0;) {
        const Located& one = own.operands[i];
        check_alignment(core.index, site, pipe, one);
        if (!one.chip) continue;
        CheckedAccess touch(own.pipes, findings, own.pipes.stamp(pipe, site, one.operand->use), one.window());
        one.chip->races.access(touch, one.footprint);
      }
      note_overwrites(own.operands, site);
      follow_undefined(own, site);
    }
    for (const Located& one : own.operands) {
      if (one.region && one.region->history) check_gm(own, site, pipe, one);
    }
    if (phase.phase != Phase::absent) own.phases.after(phase);
  }

  // An instruction in the part of a launch that is not checked. What it stores counts as defined.
  void unchecked_access(int site, const Operand* operands, int count) {
    const auto may_overwrite = [this](const Operand& operand) {
      const Window& window = *operand.window;
      return overwrites(operand) && window.space == Space::gm && gm.region(window.owner).has_undefined_stores();
    };
    if (std::none_of(operands, operands + count, may_overwrite)) return;
    std::vector<Located> located;
    for (const Operand* operand = operands; operand < operands + count; ++operand) {
      const Window& window = *operand->window;
      if (window.empty()) continue;
      Region* region = window.space == Space::gm ? &gm.region(window.owner) : nullptr;
      located.push_back({operand, Footprint(window, region ? window.data - region->begin : window.address), nullptr, region});
    }
    note_overwrites(located, site);
  }

  void strand(const Core& core, int64 thread) { member(*blocks_[core.block_idx], core.index).strands.start(thread); }

  Tag scalar_mark(const Core& core, int site) { return scalar_tag(member(*blocks_[core.block_idx], core.index), site); }

  void touch(const Core& core, int site, const Run& run) {
    Block& block = *blocks_[core.block_idx];
    Member& own = member(block, core.index);
    const Window& tile = run.tile;
    const bool reads = run.use == Use::read;
    const int64 size = Footprint(tile, tile.address).end - tile.address, left = size - run.offset;
    // A load takes a whole register however little is wanted, so what it finds past the tile is only undefined.
    const bool overhangs = reads && run.offset >= 0 && left > 0 && left < run.count;
    if (!overhangs && (run.offset < 0 || left < run.count)) {
      findings.error("TILE_OUT_OF_BOUNDS", {core.index, site}, [&] {
        return Texts{text("`%s` %s bytes %lld to %lld of `%s`, which has %lld (%s)", findings.op(site), reads ? "reads" : "writes",
                          run.offset, run.offset + run.count, tile.name, size, findings.label(core.index).c_str()),
                     "", "keep the offset within the tile, and mask the lanes of a store that lie past its end"};
      });
    }
    const Window bytes{tile.data, 1, overhangs ? left : run.count, {}, {1, run.offset}, 8, tile.space, tile.owner, tile.address, tile.name, nullptr};
    const Operand operand{"tile", run.use, -1, &bytes};
    const Pipe pipe = program_.sites[site].pipe;
    own.pipes.issue(pipe);
    const std::lock_guard lock(block.lock);
    locate(block, own, &operand, 1);
    const Located& one = own.operands[0];
    if (plan_.check_overlaps && reads) one.chip->overlaps.read({findings, core.index, site}, tile, one.footprint);
    if (plan_.check_overlaps && !reads) one.chip->overlaps.write({findings, core.index, site}, tile, one.footprint, true);
    CheckedAccess touch(own.pipes, findings, own.pipes.stamp(pipe, site, run.use), tile);
    one.chip->races.access(touch, one.footprint, true);
    if (reads) own.strands.load({findings, core.index, site}, tile.name, one.footprint.begin, one.footprint.end);
    else own.strands.store(site, one.footprint.begin, one.footprint.end);
    definedness_.exchange({core.index, site, own.operands, kDefined}, run);
  }

 private:
  struct Traits {
    Phase phase;
    bool indexed, writes_cache_back, stores_tile, acquires;
  };

  struct Member {
    Pipes pipes;
    sync_model::CoreSync<Pipes> sync;
    Phases phases;
    Strands strands;
    SharedHistory last_write;
    CacheLines::DirtyLines dirty_lines;
    int pending_acquire = AtomicOrder::kNone;
    std::vector<Tag> variables;     // Empty until one is undefined.
    std::vector<Located> operands;  // Of the instruction that it is at.
    std::unique_ptr<ChipMemory> memories[kSpaces];
  };

  struct Block {
    SpinLock lock;  // Guards the events and the members' memories.
    std::vector<Member> members;
    sync_model::Events<Pipes> events;
    EventCounters counters;
    std::atomic<int> ended{0};
  };

  Member& member(Block& block, int core) const { return block.members[block_size_ == 1 ? 0 : core % chip::kMixedBlockCores]; }

  void locate(Block& block, Member& own, const Operand* operands, int count) {
    own.operands.clear();
    for (const Operand* operand = operands; operand < operands + count; ++operand) {
      const Window& window = *operand->window;
      if (window.empty()) continue;
      if (window.space == Space::gm) {
        Region& region = gm.region(window.owner);
        const Footprint footprint(window, window.data - region.begin);
        own.operands.push_back({operand, footprint, nullptr, &region, gm.shadow_for(region, footprint)});
      } else {
        auto& memory = member(block, window.owner).memories[int(window.space)];
        if (!memory) memory = std::make_unique<ChipMemory>(program_.memory[int(window.space)]);
        own.operands.push_back({operand, Footprint(window, window.address), memory.get(), nullptr});
      }
    }
  }

  void check_alignment(int core, int site, Pipe pipe, const Located& one) {
    const Window& window = one.window();
    const bool by_element = one.region || pipe == Pipe::S || !std::strcmp(one.operand->port, "element");
    const int64 unit = by_element ? std::max(window.bits / 8, 1) : window.space == Space::l0c ? chip::kFractalBytes : chip::kBlockBytes;
    // In UB a window must start on a block too, unless it is a row or a column to repeat, or the padding of a block.
    const bool whole_blocks = window.space == Space::ub && one.operand->broadcast_axis < 0 && std::strcmp(one.operand->port, "rest");
    const int64 start = whole_blocks && window.address % unit == 0 ? one.footprint.position(0, 0) / 8 : window.address;
    if (((one.region ? int64(window.data) : start) & (unit - 1)) == 0) return;
    findings.error("MISALIGNED_ACCESS", {core, site}, [&] {
      return Texts{text("`%s` finds `%s` at byte %lld of %s, which is not aligned to %lld bytes (%s)", findings.op(site), window.name,
                        start, one.region ? "its tensor" : name(window.space), unit, findings.label(core).c_str())};
    });
  }

  void check_barriers(Member& own, int site, Pipe pipe) {
    if (own.operands.empty()) return;
    const uint64 now = own.pipes.stamp(pipe, site, Use::read).time;
    // The other vector instructions are routines of the vendor's library, which may have barriers of their own.
    if (pipe == Pipe::V && program_.sites[site].spread != Spread::element) own.pipes.last_slow_vector_time = now;
    for (auto one = own.operands.rbegin(); one != own.operands.rend(); ++one) {
      if (!one->chip) continue;
      CheckedAccess touch(own.pipes, findings, own.pipes.stamp(pipe, site, one->operand->use), one->window());
      one->chip->races.check_own_pipe(touch, one->footprint);
    }
    const Window& result = own.operands[0].window();
    const int64 repeats = result.rows * result.cols * result.bits / (8 * chip::kVectorBytes);
    const auto fractals = [](int64 length) { return (length + chip::kFractalRows - 1) / chip::kFractalRows; };
    if (pipe == Pipe::V && repeats >= chip::kLongVectorRepeats) own.pipes.last_slow_vector_time = now;
    if (pipe == Pipe::M && fractals(result.rows) * fractals(result.cols) >= chip::kLongMatmulFractals) own.pipes.barrier(pipe);
  }

  void check_overlaps(const Member& own, int site) {
    const Reporter at{findings, own.pipes.core(), site};
    for (const Located& one : own.operands) {
      if (one.chip && one.is_source()) one.chip->overlaps.read(at, one.window(), one.footprint);
    }
    for (const Located& one : own.operands) {
      if (!one.chip || one.operand->use == Use::read) continue;
      const bool in_place = std::any_of(own.operands.begin(), own.operands.end(), [&](const Located& source) {
        return source.chip == one.chip && source.is_source() && source.footprint.is_near(one.footprint);
      });
      one.chip->overlaps.write(at, one.window(), one.footprint, in_place);
    }
  }

  Tag scalar_tag(const Member& own, int site) const {
    Tag tag = kDefined;
    if (own.variables.empty() || site >= int(plan_.scalars.size())) return tag;
    for (const int source : plan_.scalars[site].sources) taint(tag, own.variables[source]);
    return tag;
  }

  void set_scalar(Member& own, int site, Tag tag) const {
    if (site >= int(plan_.scalars.size()) || plan_.scalars[site].target < 0) return;
    if (tag != kDefined) own.variables.resize(plan_.variable_count);
    if (!own.variables.empty()) own.variables[plan_.scalars[site].target] = tag;
  }

  void follow_undefined(Member& own, int site) {
    std::unique_lock lock(gm.shadow_lock, std::defer_lock);
    const Definedness::Call call{own.pipes.core(), site, own.operands, scalar_tag(own, site), &lock};
    if (std::any_of(own.operands.begin(), own.operands.end(), [](auto& one) { return one.region && one.shadow(); })) lock.lock();
    if (traits_[site].indexed) return definedness_.run_indexed(call);
    set_scalar(own, site, definedness_.run(call, program_.sites[site]));
  }

  void check_gm(Member& own, int site, Pipe pipe, const Located& one) {
    CheckedAccess touch(own.pipes, findings, own.pipes.stamp(pipe, site, one.operand->use), one.window(), plan_.repetition);
    GmAccess races(touch, *one.region->history, gm.offset(one.window().owner), own.last_write, isolated_);
    const bool is_atomic = one.operand->use == Use::atomic;
    const bool is_compared = plan_.allows_equal_stores && !is_atomic && compare_store(own.operands, site, one, races);
    for_each_gm_run(own.operands, site, one, [&](int64 begin, int64 end) {
      if (!is_compared) races(begin, end);
      if (touch.writes() && pipe == Pipe::S && !is_atomic) cache_lines_.scalar_store(touch, one, own.dirty_lines);
      else if (touch.writes()) cache_lines_.transfer(touch, one, begin, end);
    });
    // A transfer that adds to one element releases too, since that is how a counter is raised for a core that polls it.
    if (has_acquires_ && is_atomic && (traits_[site].acquires || one.footprint.rows * one.footprint.cols == 1)) {
      const int slot = atomics_.release(own.pipes, pipe, gm.region_number(one.window().owner), one.footprint.begin);
      if (traits_[site].acquires) own.pending_acquire = slot;
    }
  }

  // Gives a store to `races` with how its values compare. Returns false for an instruction whose values are not known.
  bool compare_store(const std::vector<Located>& operands, int site, const Located& target, GmAccess& races) const {
    if (!traits_[site].stores_tile || target.region->is_workspace || target.footprint.bits < 8) return false;
    StoreComparison comparison(target, races);
    if (!comparison.is_possible()) return false;
    if (traits_[site].indexed) comparison.scatter(Indexed(operands));
    else comparison.store(operands.back().window());
    return true;
  }

  // A scatter updates its tensor. An atomic add leaves what was undefined so.
  static bool overwrites(const Operand& operand) { return operand.use == Use::write || operand.use == Use::update; }

  void note_overwrites(const std::vector<Located>& operands, int site) const {
    for (const Located& one : operands) {
      if (!overwrites(*one.operand) || !one.region || !one.region->has_undefined_stores()) continue;
      for_each_gm_run(operands, site, one, [&](int64 begin, int64 end) { one.region->undefined_stores->overwrite(begin, end); });
    }
  }

  template <class Visit>
  void for_each_gm_run(const std::vector<Located>& operands, int site, const Located& one, Visit visit) const {
    if (!traits_[site].indexed) return one.footprint.for_each_run(visit);
    RunJoiner runs(one.footprint.bits, visit);
    Indexed(operands).for_each([&](int64, int64, int64 position) { runs.add(position); });
  }

  const Plan& plan_;
  const Program& program_;
  const int block_size_;
  const bool isolated_;
  std::vector<Traits> traits_;
  bool has_acquires_ = false;
  AtomicOrder atomics_;
  SpinLock blocks_lock_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::mutex meetings_lock_;
  sync_model::Meetings<Pipes> meetings_;
  Definedness definedness_;
  CacheLines cache_lines_;
};

}  // namespace npu::sanitizer

// What the two race detectors have in common: the access under test, and the finding.
#pragma once

#include "clock.h"
#include "findings.h"

namespace npu::sanitizer {

// Which cores must do the same as each other: a `Repetition` of repetition.py.
struct Repetition {
  bool of_blocks = false, of_vector_cores = false;
};

// One operand of the instruction that a core is about to run.
class CheckedAccess {
 public:
  CheckedAccess(Pipes& pipes, Findings& findings, Stamp stamp, const Window& window, Repetition repetition = {})
      : pipes(pipes), stamp(stamp), findings_(findings), window_(window), repetition_(repetition) {}

  Pipes& pipes;
  const Stamp stamp;

  bool writes() const { return stamp.use != Use::read; }
  bool is_after(const Stamp& earlier) const { return pipes.is_after(stamp.pipe, earlier); }

  // Whether `earlier` is an instruction of this pipe that may still be running.
  bool overtakes(const Stamp& earlier) const {
    return pipes.overlaps(stamp.pipe) && earlier.core == stamp.core && earlier.pipe == stamp.pipe &&
           earlier.time > pipes.finished(stamp.pipe) && earlier.time < stamp.time;
  }

  // `byte` counts from the start of the on-chip memory or, in GM, from the pointer.
  void races_with(const Stamp& earlier, int64 byte) {
    const auto what = [&] {
      if (window_.space == Space::gm) return text("`%s` (GM, byte %lld)", window_.name, byte);
      return text("`%s` (%s, byte 0x%llx)", window_.name, name(window_.space), byte);
    };
    if (earlier.core == stamp.core && earlier.pipe == stamp.pipe) {
      pipes.note_finished(stamp.pipe, stamp.time - 1);
      return findings_.report("MISSING_BARRIER", is_barrier_required(earlier), {stamp.core, stamp.site, earlier.site}, [&] {
        return Texts{text("%s %s, and no barrier makes it wait for the %s before it on that pipe (%s)", act(stamp).c_str(),
                          what().c_str(), noun(earlier), findings_.label(stamp.core).c_str()),
                     act(earlier) + " it here", text("put <barrier %s> between the two", name(stamp.pipe))};
      });
    }
    if (earlier.core == stamp.core) {
      pipes.assume_after(stamp.pipe, earlier);
      return findings_.error("PIPE_RACE", {stamp.core, stamp.site, earlier.site}, [&] {
        const char *src = name(earlier.pipe), *dst = name(stamp.pipe);
        return Texts{
            text("%s %s, and nothing makes it wait for the %s on %s (%s)", act(stamp).c_str(), what().c_str(), noun(earlier), src,
                 findings_.label(stamp.core).c_str()),
            act(earlier) + " it here",
            text("between the two, set and wait for a flag from %s to %s, with <set_flag %s %s> and <wait_flag %s %s>"
                 "[, or hold one mutex around both, with <mutex_lock>]", src, dst, src, dst, src, dst)};
      });
    }
    // Which of two cores came first depends on the host's threads. The report does not.
    const Stamp &first = earlier.core < stamp.core ? earlier : stamp, &second = earlier.core < stamp.core ? stamp : earlier;
    const Place place{second.core, second.site, first.site};
    if (repeats(earlier)) {
      const bool of_blocks = repetition_.of_blocks && pipes.is_counterpart(earlier.core);
      return findings_.warning("CORE_RACE", place, [&] {
        return Texts{text("%s of %s writes %s, and so does %s: %s do the same work",
                          act(second, false).c_str(), findings_.label(second.core).c_str(), what().c_str(),
                          findings_.label(first.core).c_str(), of_blocks ? "all blocks" : "both vector cores of a block"),
                     act(first, false) + " of " + findings_.label(first.core) + " writes it here",
                     of_blocks ? "the kernel never reads its block index: launch one block, or give each its own part"
                               : "the kernel never reads which vector core it is on: let only one store, or give each its own part"};
      });
    }
    if (first.core == last_.core && first.site == last_.site && second.site == last_.other_site) return;
    last_ = {first.core, first.site, second.site};
    findings_.error("CORE_RACE", place, [&] {
      const std::string other = findings_.label(first.core);
      return Texts{text("%s of %s %s, and nothing orders it with the %s by %s", act(second, false).c_str(),
                        findings_.label(second.core).c_str(), (verb(second) + (" " + what())).c_str(), noun(first), other.c_str()),
                   act(first, false) + " of " + other + " " + verb(first) + " it here", hint(first, second)};
    });
  }

  // Whichever of two equal stores lands last, the result is the same.
  void stores_the_same_as(const Stamp& earlier, int64 byte) {
    const Stamp &first = earlier.core < stamp.core ? earlier : stamp, &second = earlier.core < stamp.core ? stamp : earlier;
    findings_.warning("CORE_RACE", {second.core, second.site, first.site}, [&] {
      const std::string other = findings_.label(first.core);
      return Texts{text("%s and %s store the same values to `%s` (GM, byte %lld), which does no harm while they stay the same",
                        other.c_str(), findings_.label(second.core).c_str(), window_.name, byte),
                   other + " stores them here", "let only one of them store"};
    });
  }

 private:
  // Ascend C's manual asks for a barrier between transfers that overlap, and between a vector instruction and one that
  // uses its result. In the other cases the vendor's own code sometimes does without, so they are only warnings.
  bool is_barrier_required(const Stamp& earlier) const {
    if (stamp.pipe != Pipe::V) return stamp.pipe == Pipe::MTE2 || stamp.pipe == Pipe::MTE3;
    return earlier.use != Use::read && stamp.use != Use::write && stamp.use != Use::scratch && earlier.time > pipes.last_slow_vector_time;
  }

  // Two cores that do the same write the same bytes in the same order, so the last write to land is the same too.
  bool repeats(const Stamp& earlier) const {
    if (earlier.use != Use::write || stamp.use != Use::write || earlier.pipe != stamp.pipe) return false;
    if (repetition_.of_blocks && pipes.is_counterpart(earlier.core)) return true;
    if (!repetition_.of_vector_cores || findings_.is_cube(earlier.core) || findings_.is_cube(stamp.core)) return false;
    return repetition_.of_blocks || findings_.number(earlier.core) / chip::kSubblocks == findings_.number(stamp.core) / chip::kSubblocks;
  }

  // The other atomics are transfers, which can only add.
  static bool is_scalar_atomic(const Stamp& access) { return access.use == Use::atomic && access.pipe == Pipe::S; }
  static const char* verb(const Stamp& access) {
    if (is_scalar_atomic(access)) return "changes";
    return access.use == Use::read ? "reads" : access.use == Use::atomic ? "adds to" : "writes";
  }
  static const char* noun(const Stamp& access) {
    if (is_scalar_atomic(access)) return "atomic";
    return access.use == Use::read ? "read" : access.use == Use::atomic ? "atomic add" : "write";
  }
  std::string act(const Stamp& access, bool with_verb = true) const {
    return text("`%s` on %s", findings_.op(access.site), name(access.pipe)) + (with_verb ? std::string(" ") + verb(access) : "");
  }

  std::string hint(const Stamp& first, const Stamp& second) const {
    if (!pipes.shares_block(first.core) || !pipes.shares_block(second.core)) {
      return "give each core its own part, by its block index, or use atomic adds, or put <sync_all> between the two";
    }
    if (first.site == second.site) return "both vector cores of a block run this line: give each its own part, by its subblock index";
    return text("put <set_cross_core> after the one that must come first, on its pipe, and <wait_cross_core> before "
                "the other (%s on %s, %s on %s)", name(first.pipe), findings_.label(first.core).c_str(), name(second.pipe),
                findings_.label(second.core).c_str());
  }

  Findings& findings_;
  const Window& window_;
  const Repetition repetition_;
  Place last_{-1, -1};
};

}  // namespace npu::sanitizer

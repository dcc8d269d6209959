// Turns a misuse of flags, mutexes or events into a finding.
#pragma once

#include <npu/sync_model.h>

#include "findings.h"

namespace npu::sanitizer {

inline void report_misuse(Findings& findings, const sync_model::Misuse& misuse) {
  using sync_model::Misuse;
  const Place place{misuse.core, misuse.site, misuse.earlier_site};
  const char* pipe = name(misuse.pipe);
  const int id = misuse.id;
  const auto flag = [&] { return text("flag %d from %s to %s", id, pipe, name(misuse.other)); };
  switch (misuse.kind) {
    case Misuse::flag_not_set: return;  // The runtime stops the launch before an observer sees such a wait.
    case Misuse::flag_set_twice:
      return findings.error("SYNC_EVENT_REUSE", place, [&] {
        return Texts{flag() + " is set again before a wait has cleared it", "it was set here"};
      });
    case Misuse::flag_left_set:
      return findings.error("SYNC_UNPAIRED_SRC", place, [&] {
        return Texts{flag() + " is set, and nothing waits for it", "",
                     text("wait for it with <wait_flag %s %s>, or remove this set", pipe, name(misuse.other))};
      });
    case Misuse::mutex_locked_twice:
      return findings.error("MUTEX_DOUBLE_LOCK", place, [&] {
        return Texts{text("%s locks mutex %d, which it holds already, and would wait for ever", pipe, id), "it was locked here"};
      });
    case Misuse::mutex_not_locked:
      return findings.error("MUTEX_UNLOCK_BEFORE_LOCK", place, [&] {
        return Texts{text("%s unlocks mutex %d, which it has not locked", pipe, id)};
      });
    case Misuse::mutex_left_locked:
      return findings.error("UNPAIRED_MUTEX_LOCK", place, [&] {
        return Texts{text("%s locks mutex %d, and never unlocks it", pipe, id)};
      });
    case Misuse::event_left_set:
      // Pipelined kernels often end with events set, which does no harm to that launch.
      return findings.warning("SYNC_UNPAIRED_SRC", place, [&] {
        return Texts{text("%s sends event %d, and %s ends without waiting for it", findings.label(misuse.core).c_str(), id,
                          findings.label(misuse.receiver).c_str()),
                     "", "wait for it before the kernel ends, or leave out the last set"};
      });
  }
}

}  // namespace npu::sanitizer

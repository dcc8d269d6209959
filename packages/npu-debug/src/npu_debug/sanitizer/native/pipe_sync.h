// Flags and mutexes: the order that they give the pipes of one core, and the rules for pairing them.
#pragma once

#include "clock.h"
#include "findings.h"

namespace npu::sanitizer {

class Flags {
 public:
  void set(Pipes& pipes, Findings& findings, int site, const Sync& sync) {
    Flag& flag = find(sync);
    if (flag.set_at >= 0) {
      findings.error("SYNC_EVENT_REUSE", {pipes.core(), site, flag.set_at}, [&] {
        return Words{describe(flag) + " is set again before a wait has cleared it", "it was set here"};
      });
    }
    flag.set_at = site;
    flag.clock.join(pipes.release(sync.pipe));
  }

  // The simulator itself stops at a wait for a flag that was never set.
  void wait(Pipes& pipes, const Sync& sync) {
    Flag& flag = find(sync);
    flag.set_at = -1;
    pipes.issue(sync.other).join(flag.clock);
  }

  void finish(int core, Findings& findings) const {
    for (const Flag& flag : flags_) {
      if (flag.set_at < 0) continue;
      findings.error("SYNC_UNPAIRED_SRC", {core, flag.set_at}, [&] {
        return Words{describe(flag) + " is set, and nothing waits for it"};
      });
    }
  }

 private:
  struct Flag {
    Pipe src, dst;
    int id;
    int set_at = -1;
    Clock clock = {};
  };

  Flag& find(const Sync& sync) {
    for (Flag& flag : flags_) {
      if (flag.id == sync.id && flag.src == sync.pipe && flag.dst == sync.other) return flag;
    }
    return flags_.emplace_back(Flag{sync.pipe, sync.other, sync.id});
  }

  static std::string describe(const Flag& flag) { return text("flag %d from %s to %s", flag.id, name(flag.src), name(flag.dst)); }

  std::vector<Flag> flags_;
};

// Pipes get a mutex in the order in which their locks were issued.
class Mutexes {
 public:
  void lock(Pipes& pipes, Findings& findings, int site, const Sync& sync) {
    Mutex& mutex = find(sync.id);
    if (const auto own = holder(mutex, sync.pipe); own != mutex.queue.end()) {
      return findings.error("MUTEX_DOUBLE_LOCK", {pipes.core(), site, own->site}, [&] {
        return Words{text("%s locks mutex %d, which it holds already, and would wait for ever", name(sync.pipe), sync.id),
                     "it was locked here"};
      });
    }
    Clock& clock = pipes.issue(sync.pipe);
    clock.join(mutex.released);
    for (const Holder& ahead : mutex.queue) clock.join(pipes.release(ahead.pipe));
    mutex.queue.push_back({sync.pipe, site});
  }

  void unlock(Pipes& pipes, Findings& findings, int site, const Sync& sync) {
    Mutex& mutex = find(sync.id);
    mutex.released.join(pipes.release(sync.pipe));
    const auto own = holder(mutex, sync.pipe);
    if (own == mutex.queue.end()) {
      return findings.error("MUTEX_UNLOCK_BEFORE_LOCK", {pipes.core(), site}, [&] {
        return Words{text("%s unlocks mutex %d, which it has not locked", name(sync.pipe), sync.id)};
      });
    }
    for (auto behind = mutex.queue.erase(own); behind != mutex.queue.end(); ++behind) {
      pipes.issue(behind->pipe).join(mutex.released);
    }
  }

  void finish(int core, Findings& findings) const {
    for (const Mutex& mutex : mutexes_) {
      for (const Holder& holder : mutex.queue) {
        findings.error("UNPAIRED_MUTEX_LOCK", {core, holder.site}, [&] {
          return Words{text("%s locks mutex %d, and never unlocks it", name(holder.pipe), mutex.id)};
        });
      }
    }
  }

 private:
  struct Holder {
    Pipe pipe;
    int site;
  };
  struct Mutex {
    int id;
    std::vector<Holder> queue = {};
    Clock released = {};
  };

  Mutex& find(int id) {
    for (Mutex& mutex : mutexes_) {
      if (mutex.id == id) return mutex;
    }
    return mutexes_.emplace_back(Mutex{id});
  }

  static std::vector<Holder>::iterator holder(Mutex& mutex, Pipe pipe) {
    return std::find_if(mutex.queue.begin(), mutex.queue.end(), [pipe](const Holder& other) { return other.pipe == pipe; });
  }

  std::vector<Mutex> mutexes_;
};

}  // namespace npu::sanitizer

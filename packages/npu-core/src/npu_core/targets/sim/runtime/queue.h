// The task queue: launches that have returned to Python and have not run yet, in one order for the process.
#pragma once

#include <npu/core.h>

#include <functional>
#include <string>

namespace npu {

// Adds work that leaves its report in `last_report()` if it faults. When the queue is full, this runs some first.
Status enqueue(int64 owner, std::function<Status()> work);

// Whether the launch on this thread should stop, because Ctrl-C reached it or a thread that waits for it.
bool should_stop();

// The report of this thread's last fault.
std::string& last_report();

}  // namespace npu

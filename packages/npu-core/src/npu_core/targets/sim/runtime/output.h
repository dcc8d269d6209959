// The standard output of kernels. It takes whole lines, so those of different cores never mix.
#pragma once

#include <string_view>

#include "launch.h"

namespace npu {

// Writes at once all the lines that `text` completes, and keeps the rest for the core's next call.
void write_output(const Core& core, std::string_view text);

// Ends and writes the lines that the cores of a launch have left open.
void finish_output(const Launch& launch);

}  // namespace npu

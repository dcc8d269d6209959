// All that the code of a core needs beside PTO itself.
#pragma once

#include "npu_cores.h"
#include "npu_cube.h"
#include "npu_print.h"
#include "npu_reduce.h"
#include "npu_sine.h"
#include "npu_transfer.h"

using namespace pto;
using npu::int64;

// All that a generated kernel needs.
#pragma once

#include "indexed.h"
#include "library.h"
#include "loops.h"
#include "scalar.h"
#include "short_rows.h"

// A test double of what the cores' code sees: PTO's headers, and the intrinsics that bisheng declares by itself.
//
// It is for `g++ -fsyntax-only`, and computes nothing. Each name has only the forms that the target `ascend` uses,
// with the vendor's parameters and limits. As with bisheng, __NPU_ARCH__ picks the chip, and __DAV_CUBE__ or
// __DAV_VEC__ the kind of core. g++ has no address spaces, so a pointer into the wrong memory goes unnoticed.
#pragma once

#include "cube.hpp"
#include "indexed.hpp"
#include "intrinsics.hpp"
#include "transfer.hpp"
#include "vector.hpp"

#if __NPU_ARCH__ != 2201 && defined(__DAV_VEC__)
#include "registers.hpp"
#endif

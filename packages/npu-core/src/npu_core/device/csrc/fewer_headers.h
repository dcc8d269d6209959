// Keeps out of the build the headers that torch's would bring in and nothing here uses. They are 8 of its 18 MB.
#pragma once

// torch's own switch, with which a header includes the operators that it calls and not all of them.
#define AT_PER_OPERATOR_HEADERS

// c10/util/ApproximateClock.h includes every vector intrinsic, to get `__rdtsc`.
#if defined(__x86_64__) && !defined(__clang__) && __has_include(<x86gprintrin.h>)
#include <x86gprintrin.h>
#define _X86INTRIN_H_INCLUDED
#endif

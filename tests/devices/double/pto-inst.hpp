// What the host's half of a kernel sees of the vendor's headers. A launch is written down as a line of numbers.
#pragma once

#include <stdint.h>
#include <stdio.h>

#define __global__
#define __gm__
#define AICORE
#define PTO_SYNCALL_AIV_KERNEL_META(entry)

extern "C" void double_launch(void* stream, const char* description);

struct Launch {
  const char* entry;
  uint32_t block_dim;
  decltype(nullptr) l2;
  void* stream;
  char text[2048];
  int size;

  void add(float value) { size += sprintf(text + size, " %.9g", value); }

  template <class T>
  void add(T value) {
    size += sprintf(text + size, " %lld", (long long)value);
  }

  template <class... Parameters, class... Arguments>
  void operator()(void (*kernel)(Parameters...), Arguments... arguments) {
    static_assert(__is_same(void(Parameters...), void(Arguments...)), "the arguments must be what the entry takes");
    size = sprintf(text, "%s", entry);
    add(block_dim), add(stream), (add(arguments), ...);
    sprintf(text + size, "\n");
    double_launch(stream, text);
  }
};

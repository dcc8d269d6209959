#include "context.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>

#include "spin_lock.h"

// swapcontext would do, but it makes a system call at each switch.
#if defined(__x86_64__)
asm(R"(
  .text
  .globl npu_switch_stack, npu_enter_stack
  .hidden npu_switch_stack, npu_enter_stack
npu_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
npu_enter_stack:
  mov %r15, %rdi
  call *%r14
  ud2
)");
constexpr int kSavedWords = 7, kArgumentWord = 0, kFunctionWord = 1, kReturnWord = 6;
#elif defined(__aarch64__)
asm(R"(
  .text
  .globl npu_switch_stack, npu_enter_stack
  .hidden npu_switch_stack, npu_enter_stack
npu_switch_stack:
  sub sp, sp, #160
  stp x19, x20, [sp, #0]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
npu_enter_stack:
  mov x0, x19
  blr x20
  brk #0
)");
constexpr int kSavedWords = 20, kArgumentWord = 0, kFunctionWord = 1, kReturnWord = 11;
#else
#error "the simulator runs on x86-64 and aarch64 hosts"
#endif

extern "C" void npu_enter_stack();

namespace npu {
namespace {

constexpr int64 kGuardBytes = 64 << 10, kStackBytes = 4 << 20;

SpinLock idle_mutex;
std::vector<Arena*>& idle_arenas = *new std::vector<Arena*>;  // Never destroyed: a launch may outlive `exit`.

[[maybe_unused]] const int arena_fork_handlers =
    pthread_atfork([] { idle_mutex.lock(); }, [] { idle_mutex.unlock(); }, [] { idle_mutex.unlock(); });

}  // namespace

Arena* Arena::acquire() {
  {
    const std::lock_guard lock(idle_mutex);
    if (!idle_arenas.empty()) {
      Arena* arena = idle_arenas.back();
      idle_arenas.pop_back();
      return arena;
    }
  }
  const int64 bytes = kGuardBytes + kStackBytes + kMemoryBytes;
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  mprotect(mapping, kGuardBytes, PROT_NONE);
  madvise(mapping, bytes, MADV_NOHUGEPAGE);
  char* top = static_cast<char*>(mapping) + kGuardBytes + kStackBytes;
  return new Arena{top, top, {}};
}

void Arena::release() {
  const std::lock_guard lock(idle_mutex);
  idle_arenas.push_back(this);
}

void* prepare_stack(char* top, void (*function)(void*), void* argument) {
  void** words = reinterpret_cast<void**>(top) - 2 - kSavedWords;
  for (int i = 0; i < kSavedWords + 2; ++i) words[i] = nullptr;
  words[kArgumentWord] = argument;
  words[kFunctionWord] = reinterpret_cast<void*>(function);
  words[kReturnWord] = reinterpret_cast<void*>(npu_enter_stack);
  return words;
}

}  // namespace npu

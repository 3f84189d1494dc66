#include "tests/cuda/emulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace ppl::emulator {
namespace {

constexpr size_t guard_bytes = 64 << 10;
constexpr size_t mapped_bytes = guard_bytes + (192 << 10);

// Of the switch in progress.
constinit thread_local Fiber* leaving = nullptr;
constinit thread_local Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), started_(false) {
  void* memory = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, guard_bytes, PROT_NONE) != 0) {
    throw std::system_error(errno, std::generic_category(), "mapping a fiber's stack");
  }
  memory_ = static_cast<std::byte*>(memory);
  stack_ = memory_ + guard_bytes;
  // Stacks that all began at one offset in their pages would fight over a few sets of the cache.
  static constinit thread_local size_t made = 0;
  stack_bytes_ = mapped_bytes - guard_bytes - made++ % 32 * 640;
}

Fiber::~Fiber() {
  if (!memory_) return;
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(memory_, mapped_bytes);
#endif
  munmap(memory_, mapped_bytes);
}

[[gnu::noinline, gnu::no_sanitize_address]] void Fiber::switch_to(Fiber& next) {
  leaving = this;
  arriving = &next;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
  if (__builtin_setjmp(registers_) == 0) next.resume();
  arrive();
}

// Only a fiber's start goes through ucontext, which sets the signal mask.
[[gnu::noinline, gnu::no_sanitize_address]] void Fiber::resume() {
  if (started_) __builtin_longjmp(registers_, 1);
  started_ = true;
  static thread_local ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = memory_ + guard_bytes, .ss_size = stack_bytes_};
  makecontext(&context, begin, 0);
  setcontext(&context);
  std::abort();
}

void Fiber::begin() {
  arriving->arrive();
  arriving->entry_();
}

void Fiber::arrive() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack_, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

}  // namespace ppl::emulator

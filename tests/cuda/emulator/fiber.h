#pragma once

#include <cstddef>

namespace ppl::emulator {

// A stack, and a place to go on from. A switch saves a few registers and makes no system call.
class Fiber {
 public:
  Fiber() = default;                // The calling thread's own stack.
  explicit Fiber(void (*entry)());  // A new one. `entry` never returns.
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Called on the running fiber. Returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void begin();
  [[noreturn]] void resume();
  void arrive();

  void (*entry_)() = nullptr;
  bool started_ = true;
  void* registers_[5] = {};
  std::byte* memory_ = nullptr;

  // For AddressSanitizer.
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* fake_stack_ = nullptr;
};

}  // namespace ppl::emulator

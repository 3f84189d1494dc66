#pragma once

// Ctrl-C at the REPL. Its signal handler sets the flag, and long computations look at it.

#include <atomic>
#include <exception>

namespace ppl {

// No Diagnostic, so that neither `fails` nor a search takes it for a mistake and goes on.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

inline std::atomic<bool> interrupt_requested = false;

inline void check_interrupt() {
  if (interrupt_requested.load(std::memory_order_relaxed)) throw Interrupted();
}

}  // namespace ppl

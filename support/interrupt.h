#pragma once

// Ctrl-C, at the REPL or in a host. Somebody sets a flag, and long computations look at it.

#include <atomic>
#include <exception>

namespace ppl {

// No Diagnostic, so that neither `fails` nor a search takes it for a mistake and goes on.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

inline thread_local const std::atomic<bool>* interruption = nullptr;  // This thread's flag.

inline void check_interrupt() {
  if (interruption && interruption->load(std::memory_order_relaxed)) throw Interrupted();
}

}  // namespace ppl

#include "interp/cli/stop_signals.h"

#include <csignal>
#include <cstdint>
#include <ctime>

namespace ppl {

std::atomic<bool> told_to_stop = false;

namespace {

// One Ctrl-C may come twice: from the terminal, and from a launcher that passes it on.
constexpr int64_t echo_ms = 500;

std::atomic<int64_t> first_ms = 0;

void on_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t first = 0;
  const bool repeated = !first_ms.compare_exchange_strong(first, ms);
  told_to_stop = true;
  if (number == SIGINT && repeated && ms - first > echo_ms) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace ppl

#include "interp/tools/cli/stop_signals.h"

#include <array>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace ppl {

std::atomic<bool> told_to_stop = false;

namespace {

constexpr std::array stop_signals{
    SIGTERM,           // From `kill`, a scheduler, a launcher or a container's runtime.
    SIGINT,  SIGQUIT,  // From the keyboard.
    SIGHUP,            // The terminal is gone.
    SIGPIPE,           // The output's reader is gone.
    SIGUSR1, SIGUSR2,  // The early warnings of Slurm, LSF and Grid Engine.
    SIGXCPU, SIGALRM,  // A limit on time is reached.
    SIGPWR,            // The machine or the container shuts down.
};

// One Ctrl-C may come twice: from the terminal, and from a launcher that passes it on.
constexpr int64_t echo_ms = 500;

std::atomic<int64_t> first_key_ms = 0;

void on_signal(int number) {
  told_to_stop = true;
  if (number != SIGINT && number != SIGQUIT) return;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t first = 0;
  if (first_key_ms.compare_exchange_strong(first, ms) || ms - first <= echo_ms) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

bool is_ignored(int number) {
  struct sigaction action {};
  return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : stop_signals) {
    if (number == SIGHUP && is_ignored(number)) continue;  // `nohup` asks for the run to go on.
    sigaction(number, &action, nullptr);
  }
}

}  // namespace ppl

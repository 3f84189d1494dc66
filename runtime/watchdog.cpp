#include "runtime/watchdog.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <utility>

namespace ppl {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Seconds tick = 100ms;
// After SIGTERM, for a rank to run into the gap that a dead peer left. mpirun kills it after 1 s.
constexpr Seconds settling_time = 300ms;
// For the peers to say what they wait for, before this exit makes the launcher end them.
constexpr Seconds lingering_time = 1s;
constexpr Seconds aborting_time = 2s;

std::atomic<bool> told_to_stop = false;

void handle_sigterm(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

Watchdog::Watch::Watch(Watchdog& watchdog, const Work& work) : watchdog_(watchdog) {
  watchdog_.set(&work);
}

Watchdog::Watch::~Watch() { watchdog_.set(nullptr); }

Watchdog::Watchdog(double timeout_seconds, bool has_peers)
    : timeout_seconds_(timeout_seconds),
      has_peers_(has_peers),
      prober_([this](const std::stop_token& stop) { probe(stop); }),
      clock_([this](const std::stop_token& stop) { keep_time(stop); }) {
  if (has_peers_) handle_sigterm([](int) { told_to_stop = true; });
}

Watchdog::~Watchdog() {
  if (has_peers_) handle_sigterm(SIG_DFL);
}

std::string Watchdog::waited(std::string_view who, std::string_view time, std::string_view what) {
  return fmt::format("{} waited {} for {}", who, time, what);
}

void Watchdog::fail(std::string_view message) {
  const std::lock_guard lock(mutex_);
  end(fmt::format("error: {}\n{}", message, describe("note", still_seconds_)));
}

void Watchdog::set(const Work* work) {
  const std::scoped_lock lock(probing_, mutex_);
  work_ = work;
  still_seconds_ = 0;
}

void Watchdog::probe(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (const std::lock_guard probing(probing_); work_ && work_->poll) {
      try {
        const int64_t count = work_->poll();
        const std::lock_guard lock(mutex_);
        if (std::exchange(count_, count) != count) still_seconds_ = 0;
      } catch (const std::exception& error) {
        fail(error.what());
      }
    }
    std::unique_lock lock(mutex_);
    stopped_.wait_for(lock, stop, tick, [] { return false; });
  }
}

void Watchdog::keep_time(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Seconds since_told{};
  for (auto last = std::chrono::steady_clock::now(); !stop.stop_requested();) {
    stopped_.wait_for(lock, stop, tick, [] { return false; });
    const auto now = std::chrono::steady_clock::now();
    // A far longer tick means that the whole process was suspended, and that time doesn't count.
    const Seconds passed = std::min<Seconds>(now - std::exchange(last, now), 2 * tick);
    if (work_) still_seconds_ += passed.count();
    if (told_to_stop) since_told += passed;

    // Progress shows only at the next poll, so it may be a tick old.
    if (still_seconds_ >= timeout_seconds_ + tick.count()) {
      end(describe("error", timeout_seconds_) + "help: `--timeout SECONDS` sets this limit\n");
    }
    if (since_told >= settling_time) {
      end(work_ ? describe("error", still_seconds_) +
                      "note: then it got SIGTERM, which a launcher sends when a rank has died\n"
                : "error: the run was ended by SIGTERM\n");
    }
  }
}

std::string Watchdog::describe(std::string_view label, double seconds) const {
  if (!work_) return "";
  const std::string time = seconds == timeout_seconds_ ? fmt::format("{} s", seconds)
                           : seconds < 0.95            ? fmt::format("{:.1f} s", seconds)
                                                       : fmt::format("{:.0f} s", seconds);
  std::string text;
  for (const std::string& line : work_->describe(time)) {
    text += fmt::format("{}: {}\n", label, line);
  }
  return text;
}

// The caller holds `mutex_` to the end, so only one thread speaks and the work stays alive.
void Watchdog::end(const std::string& text) {
  // In a terminal, the cursor is at the end of the progress bar.
  std::fputs(((isatty(STDERR_FILENO) == 1 ? "\n" : "") + text).c_str(), stderr);
  if (has_peers_ && !told_to_stop) std::this_thread::sleep_for(lingering_time);
  std::future<void> aborted;  // Never destroyed, which would wait for its thread.
  if (work_ && work_->abort) {
    aborted = std::async(work_->abort);
    aborted.wait_for(aborting_time);
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace ppl

#include "runtime/execute/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <utility>

#include "kernels/notices.h"

namespace ppl {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Seconds tick = 100ms;
// After SIGTERM, for a rank to run into the gap that a dead peer left. mpirun kills it after 1 s.
constexpr Seconds settling_time = 300ms;
// For the peers to say what they wait for, before their links to this process break.
constexpr Seconds lingering_time = 1s;
constexpr Seconds aborting_time = 2s;

}  // namespace

Watchdog::Watch::Watch(Watchdog& watchdog, const Work& work) : watchdog_(watchdog) {
  watchdog_.set(&work);
}

Watchdog::Watch::~Watch() { watchdog_.set(nullptr); }

Watchdog::Response::Response(Watchdog& watchdog, OnStop response) : watchdog_(watchdog) {
  watchdog_.respond(response);
}

Watchdog::Response::~Response() { watchdog_.respond(OnStop::wait); }

Watchdog::Watchdog(double timeout_seconds, bool has_peers, const std::atomic<bool>* stop)
    : timeout_seconds_(timeout_seconds),
      has_peers_(has_peers),
      stop_(stop),
      prober_([this](const std::stop_token& token) { probe(token); }),
      clock_([this](const std::stop_token& token) { keep_time(token); }) {}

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

void Watchdog::respond(OnStop response) {
  const std::lock_guard lock(mutex_);
  on_stop_ = response;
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
  bool noticed = false;
  for (auto last = std::chrono::steady_clock::now(); !stop.stop_requested();) {
    stopped_.wait_for(lock, stop, tick, [] { return false; });
    const auto now = std::chrono::steady_clock::now();
    // A far longer tick means that the whole process was suspended, and that time doesn't count.
    const Seconds passed = std::min<Seconds>(now - std::exchange(last, now), 2 * tick);
    still_seconds_ += passed.count();
    since_told = told_to_stop() ? since_told + passed : Seconds{};

    // Progress shows only at the next poll, so it may be a tick old.
    if (work_ && still_seconds_ >= timeout_seconds_ + tick.count()) {
      end(describe("error", timeout_seconds_) + "help: `--timeout SECONDS` sets this limit\n");
    }
    if (since_told < settling_time) continue;
    const bool still = still_seconds_ >= settling_time.count();
    if (on_stop_ == OnStop::end || (still && on_stop_ == OnStop::end_if_still)) {
      end(work_ ? describe("error", still_seconds_) +
                      "note: then it was told to stop, as a launcher does when a rank has died\n"
                : "error: the run was told to stop, and saved nothing\n");
    }
    if (work_ && still && !std::exchange(noticed, true))
      give_notice(describe("note", still_seconds_));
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

// The caller holds `mutex_` for good, so only one thread speaks and the work stays alive.
void Watchdog::end(const std::string& text) {
  if (!supervisor_) throw Abandoned(text);
  const bool lingers = has_peers_ && !told_to_stop();
  supervisor_->abandon(text);
  std::future<void> aborted;  // Never destroyed, which would wait for its thread.
  if (work_ && work_->abort) {
    if (lingers) std::this_thread::sleep_for(lingering_time);
    aborted = std::async(work_->abort);
    aborted.wait_for(aborting_time);
  }
  supervisor_->settle();
  while (true) std::this_thread::sleep_for(24h);
}

}  // namespace ppl

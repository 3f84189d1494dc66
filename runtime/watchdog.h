#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace ppl {

// Ends the process, with status 1 and a message that says who waited for what, when work that it
// watches fails or stands still. Nothing less would do: a host may be stuck inside a driver or a
// library, where it can't be made to throw.
class Watchdog {
 public:
  // The watchdog's own threads call these.
  struct Work {
    // A line for each rank that is held up, given a time such as "600 s". It must not block.
    std::function<std::vector<std::string>(std::string_view time)> describe;
    // A count that changes when the work advances. Throws if the work has failed. Optional.
    std::function<int64_t()> poll;
    // The last thing before the exit, which doesn't wait long for it. Optional.
    std::function<void()> abort;
  };

  // Has the work watched for as long as it lives. There is one at a time.
  class Watch {
   public:
    Watch(Watchdog& watchdog, const Work& work);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Watchdog& watchdog_;
  };

  // With peers in other processes it also answers SIGTERM, which launchers send when one has died.
  Watchdog(double timeout_seconds, bool has_peers);
  ~Watchdog();

  // Watches an action that shows no progress, on behalf of `who`.
  template <typename Action>
  auto wait_for(std::string_view who, std::string_view what, Action action) {
    const Work work{[&](std::string_view time) { return std::vector{waited(who, time, what)}; }};
    const Watch watch(*this, work);
    return action();
  }

  // "rank 2 waited 600 s for 5F3 from rank 1"
  static std::string waited(std::string_view who, std::string_view time, std::string_view what);

  // For a failure that leaves other ranks waiting. Any thread may call it.
  [[noreturn]] void fail(std::string_view message);

 private:
  void set(const Work* work);
  void probe(const std::stop_token& stop);
  void keep_time(const std::stop_token& stop);
  std::string describe(std::string_view label, double seconds) const;
  [[noreturn]] void end(const std::string& text);

  double timeout_seconds_;
  bool has_peers_;

  std::mutex probing_;  // Keeps the work alive during a poll. Taken before `mutex_`.
  std::mutex mutex_;
  std::condition_variable_any stopped_;
  const Work* work_ = nullptr;
  int64_t count_ = 0;
  double still_seconds_ = 0;

  // A poll goes through the driver, so it can get stuck too. The clock therefore runs apart.
  std::jthread prober_;
  std::jthread clock_;
};

}  // namespace ppl

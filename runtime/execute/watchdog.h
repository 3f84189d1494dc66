#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "runtime/execute/supervisor.h"

namespace ppl {

// Abandons the supervised task that made it, with a message that says who waited for what, when
// work that it watches fails or stands still. From then on it holds every thread that calls it, so
// the work's data stays as it is for those that can't be stopped.
class Watchdog {
 public:
  // The watchdog's own threads call these.
  struct Work {
    // A line for each rank that is held up, given a time such as "600 s". It must not block.
    std::function<std::vector<std::string>(std::string_view time)> describe;
    // A count that changes when the work advances. Throws if the work has failed. Optional.
    std::function<int64_t()> poll;
    // Frees the devices of abandoned work. Nobody waits long for it. Optional.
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

  // A launcher asks for a stop both when a run's time is up and when a rank has died. In the second
  // case the others have moments to say what they wait for.
  enum class OnStop : uint8_t {
    end,           // Nothing has been trained yet.
    end_if_still,  // The run stops by itself if it can, and has nothing to save.
    wait,          // A slow job looks like a dead peer, so a stall is only given notice of.
  };

  // It heeds `stop` only if there are peers in other processes.
  Watchdog(double timeout_seconds, bool has_peers, const std::atomic<bool>* stop = nullptr);

  // Sets the response for as long as it lives. At other times it is `wait`.
  class Response {
   public:
    Response(Watchdog& watchdog, OnStop response);
    Response(const Response&) = delete;
    Response& operator=(const Response&) = delete;
    ~Response();

   private:
    Watchdog& watchdog_;
  };

  // Watches an action that shows no progress, on behalf of `who`.
  template <typename Action>
  auto wait_for(std::string_view who, std::string_view what, Action action) {
    const Work work{[&](std::string_view time) { return std::vector{waited(who, time, what)}; }};
    const Watch watch(*this, work);
    return action();
  }

  // "rank 2 waited 600 s for 5F3 from rank 1"
  static std::string waited(std::string_view who, std::string_view time, std::string_view what);

  // For a failure that leaves other ranks waiting. Any thread may call it, and sleeps for good.
  [[noreturn]] void fail(std::string_view message);

 private:
  void set(const Work* work);
  void respond(OnStop response);
  void probe(const std::stop_token& stop);
  void keep_time(const std::stop_token& stop);
  bool told_to_stop() const { return has_peers_ && stop_ && *stop_; }
  std::string describe(std::string_view label, double seconds) const;
  [[noreturn]] void end(const std::string& text);

  double timeout_seconds_;
  bool has_peers_;
  const std::atomic<bool>* stop_;
  std::shared_ptr<Supervisor::Link> supervisor_ = Supervisor::current();

  std::mutex probing_;  // Keeps the work alive during a poll. Taken before `mutex_`.
  std::mutex mutex_;
  std::condition_variable_any stopped_;
  const Work* work_ = nullptr;
  OnStop on_stop_ = OnStop::wait;
  int64_t count_ = 0;
  double still_seconds_ = 0;

  // A poll goes through the driver, so it can get stuck too. The clock therefore runs apart.
  std::jthread prober_;
  std::jthread clock_;
};

}  // namespace ppl

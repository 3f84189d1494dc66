#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace ppl {

// Runs tasks in order, on a thread of its own. After one has thrown, it drops the rest.
class Backlog {
 public:
  explicit Backlog(int64_t most_bytes);
  ~Backlog() { wait(); }

  // The task holds this much memory. Waits while the others hold `most_bytes` or more.
  void add(int64_t bytes, std::function<void()> task);

  void wait();

  // What the task that threw said. Empty if none has.
  std::string failure() const;

 private:
  struct Task {
    int64_t bytes = 0;
    std::function<void()> run;
  };

  void serve(const std::stop_token& stop);

  int64_t most_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Task> tasks_;  // The first stays until it has run.
  int64_t bytes_ = 0;
  std::string failure_;
  std::jthread thread_;
};

}  // namespace ppl

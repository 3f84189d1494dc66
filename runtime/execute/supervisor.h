#pragma once

#include <pthread.h>

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace ppl {

// Work that will never end was given up. The message is whole lines, the first with "error: ".
struct Abandoned : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs tasks on a thread of its own, while their caller waits. A thread that is stuck in a driver
// or a library can't be made to throw, but its caller can: a watchdog that is made in a task frees
// the caller, and the thread is left behind.
class Supervisor {
 public:
  // What the caller, the thread and its watchdogs share. It outlives the supervisor if need be.
  class Link {
   public:
    // Makes the current call, and all later ones, throw Abandoned.
    void abandon(const std::string& text);
    // Tells that all is done that can be, after abandon(), before the process may exit.
    void settle();

   private:
    friend Supervisor;

    void serve();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::function<void()> task_;  // Empty once it has run.
    std::exception_ptr failure_;
    std::optional<std::string> abandoned_;
    bool settled_ = false;
    bool closing_ = false;
  };

  // Throws RunError if there is no thread to be had.
  explicit Supervisor(size_t stack_bytes);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  // Returns or throws what the task does. An abandoned task outlives the call, so it must not
  // refer to anything that its caller will then destroy.
  template <typename Task>
  auto run(Task task) {
    if constexpr (std::is_void_v<std::invoke_result_t<Task>>) {
      perform(std::move(task));
    } else {
      const auto result = std::make_shared<std::optional<std::invoke_result_t<Task>>>();
      perform([result, task = std::move(task)] { result->emplace(task()); });
      return std::move(**result);
    }
  }

  bool abandoned() const;

  // Of the supervisor whose task calls this; otherwise null.
  static std::shared_ptr<Link> current();

 private:
  void perform(std::function<void()> task);

  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  pthread_t thread_{};
};

}  // namespace ppl

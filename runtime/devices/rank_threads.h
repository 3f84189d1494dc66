#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace ppl {

// A host thread for each rank of this process. They sleep between tasks.
class RankThreads {
 public:
  using Task = std::function<void(size_t rank)>;

  explicit RankThreads(size_t ranks);

  // Runs the task on all at once, waits for them, and throws what the first to fail threw.
  // The calling thread first does `meanwhile`, which must not throw.
  void run(const Task& task, const std::function<void()>& meanwhile = {});

 private:
  void serve(const std::stop_token& stop, size_t rank);

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  const Task* task_ = nullptr;
  uint64_t round_ = 0;
  size_t busy_ = 0;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

}  // namespace ppl

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace ppl::cpu {

// The threads that share one rank's kernels. The thread that calls `run` is worker 0, and the
// others sleep while there is no work.
class Workers {
 public:
  explicit Workers(int threads);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int threads() const { return static_cast<int>(others_.size()) + 1; }

  // Calls body(task, worker) once for each task in [0, tasks), and returns when all are done.
  // Tasks start in order, each on whichever worker is free; a lone task wakes nobody.
  // One call at a time, and `body` must not throw.
  template <class Body>
  void run(int64_t tasks, const Body& body) {
    run({tasks, &body, [](const void* erased, int64_t task, int worker) {
           (*static_cast<const Body*>(erased))(task, worker);
         }});
  }

 private:
  struct Loop {
    int64_t tasks = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int64_t task, int worker) = nullptr;
  };

  void run(const Loop& loop);
  void serve(int worker);
  void take_tasks(int worker);
  void wake(std::condition_variable& sleepers);
  template <class Ready>
  void wait(std::condition_variable& sleepers, const Ready& ready);

  Loop loop_;  // Read only by a worker that holds one of its tasks.
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_finished_;
  std::vector<std::jthread> others_;
};

}  // namespace ppl::cpu

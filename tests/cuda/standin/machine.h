#pragma once

// The GPUs' streams, and the order in which their work runs. It has no thread of its own: work
// runs inside the hosts' calls, under one lock.

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>

#include "tests/cuda/standin/clock.h"
#include "tests/cuda/standin/memory.h"
#include "tests/cuda/standin/settings.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {

struct Stream;

// Communication. Nothing is buffered: it runs once it heads a stream on each of its GPUs, and is
// the oldest communication on each. It orders no memory from one GPU to another.
//
// Under NCCL_LAUNCH_ORDER_IMPLICIT a kernel waits for the GPU's previous one, of any communicator,
// to start. CUDA may make it wait until that one ends, so the stand-in always does.
struct Meeting {
  struct Member {
    int gpu = 0;
    Stream* stream = nullptr;  // Null until its host has enqueued it.
    std::function<bool()> aborted = [] { return false; };
  };

  std::vector<Member> members;
  std::function<bool()>
      others_arrived;         // If there are ranks in other processes, with no members here.
  std::function<void()> run;  // Empty once it has run.
};

struct Work {
  std::string name;
  std::function<void()> run;
  std::optional<Point> after;
  std::shared_ptr<Meeting> meeting;
  size_t member = 0;
};

// Work that was captured, with the arguments that it had then.
struct Node {
  Work work;
  std::vector<Access> accesses;
};

struct Stream {
  size_t index = 0;  // A destroyed stream's is used again, and its counts go on.
  int gpu = 0;
  int priority = 0;  // Only a hint, which the scheduler ignores.
  bool exists = false;
  std::optional<std::vector<Node>> capture;  // While there is one, work goes there and doesn't run.
  uint64_t favour = 0;
  Clock clock;  // After all that is enqueued.
  std::deque<Work> queue;
  uint64_t finished = 0;

  Point end() const { return clock.at(index); }
};

struct Gpu {
  bool kernels_loaded = false;
  bool yields = false;  // Its host does, in a wait.
  uint64_t peers = 0;   // A bit for each GPU that it has access to.
  Fault fault = Fault::none;
  std::deque<Stream*> communication;  // The stream of each unfinished meeting, oldest first.
  std::optional<Point> awaited;       // What its host is blocked on.

  // The latest NCCL calls, which are all of one communicator, in runs with no kernel between them.
  const void* communicator = nullptr;
  std::vector<std::vector<Point>> bursts;
  bool computed_since = false;
};

class Machine {
 public:
  // The only way to the machine, which is locked for as long as this lives.
  class Lock {
   public:
    Lock();
    Machine* operator->() const { return &machine_; }
    Machine& operator*() const { return machine_; }

   private:
    Machine& machine_;
    std::lock_guard<std::mutex> guard_;
  };

  Memory memory;
  std::vector<Gpu> gpus{static_cast<size_t>(settings().gpus)};

  uint64_t draw(uint64_t choices) { return random_() % choices; }

  // Once a kernel has faulted, every call on its GPU fails.
  cudaError_t status(int gpu) const;

  cudaStream_t create_stream(int priority);
  void destroy_stream(Stream& stream);

  // It is a violation unless the caller may use this stream now.
  Stream& stream(cudaStream_t handle, const std::string& user);
  // The same, for a call that can't be captured, or that ppl must not capture.
  Stream& live_stream(cudaStream_t handle, const std::string& user);

  // The accesses must be in the stream's own GPU's memory.
  void enqueue(Stream& stream, Work work, std::span<const Access> accesses);
  // Unlike other work, a copy reaches pinned memory and other GPUs.
  void enqueue_copy(Stream& stream, Work work, std::span<const Access> accesses);

  // After an NCCL call is enqueued. The launch order holds it until all but the last of another
  // communicator's queued calls have ended, so it is a violation if those are too many.
  void note_call(const void* communicator, const Stream& stream, const std::string& name);

  bool reached(Point point) const {
    return point.count == 0 || streams_[point.stream].finished >= point.count;
  }
  bool known_to_hosts(Point point) const { return hosts_.follows(point); }

  // `clock` is that of `point`. Only the first blocks; both tell whether the point is reached.
  bool wait(Point point, const Clock& clock);
  bool poll(Point point, const Clock& clock);

  void release(void* address);
  void may_wait_for_gpu(const char* call);

  // Has blocked hosts look again, after a member is aborted or a GPU has faulted.
  void wake() { changed_.notify_all(); }

 private:
  // The streams that a point depends on, and whether a host that can still act holds one up.
  struct Needs {
    std::vector<Stream*> streams;
    bool awaits_host = false;
  };

  bool ready(const Stream& stream) const;
  void add_needs(Stream& stream, Needs& needs);
  bool run_one(std::optional<Point> goal);
  void run_towards(Point goal);
  void run_head(Stream& stream);
  void learn(const Clock& clock);
  [[noreturn]] void report_deadlock() const;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::mt19937_64 random_{settings().seed};
  Policy policy_ = settings().policy;
  std::deque<Stream> streams_;
  // What the hosts have seen end. They share it, since their own locks can't be seen from here.
  Clock hosts_;
};

}  // namespace ppl::standin

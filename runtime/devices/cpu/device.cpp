#include "runtime/devices/cpu/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <exception>
#include <limits>
#include <mutex>
#include <thread>
#include <variant>

#include "kernels/cpu/cpu.h"
#include "kernels/map.h"
#include "runtime/devices/cpu/sum.h"
#include "support/counter.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace ppl {
namespace {

class CpuArena final : public Arena {
 public:
  explicit CpuArena(int64_t bytes)
      : bytes_(bytes),
        base_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (base_ == MAP_FAILED) {
      throw RunError("can't take an arena of {} bytes: {}", bytes, std::strerror(errno));
    }
    madvise(base_, bytes_, MADV_HUGEPAGE);
    // Touched now, so that a lack of memory shows at the start and not in some later step.
    constexpr size_t page_bytes = 4096;
    for (size_t at = 0; at < bytes_; at += page_bytes) static_cast<volatile char*>(base_)[at] = 0;
  }

  ~CpuArena() override { munmap(base_, bytes_); }

  std::byte* base() const override { return static_cast<std::byte*>(base_); }

 private:
  size_t bytes_;
  void* base_;
};

struct CpuRoutine final : Routine {
  cpu::Routine run;
  bool makes_floats = false;
};

// Shares the Counter, since a stream may still wait on it when its own stream is gone.
struct Mark {
  std::shared_ptr<Counter> finished;
  uint64_t count = 0;
};

class CpuEvent final : public Event {
 public:
  void set(const Mark& mark) {
    const std::lock_guard lock(mutex_);
    mark_ = mark;
  }

  Mark get() const {
    const std::lock_guard lock(mutex_);
    return mark_;
  }

  bool reached() const override {
    const Mark mark = get();
    return !mark.finished || mark.finished->has_reached(mark.count);
  }

 private:
  mutable std::mutex mutex_;
  Mark mark_;
};

struct CpuStopwatch final : Stopwatch {
  explicit CpuStopwatch(size_t marks) : times(marks) {}

  double seconds(size_t mark) const override {
    return std::chrono::duration<double>(times[mark].time_since_epoch()).count();
  }

  std::vector<std::chrono::steady_clock::time_point> times;
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(cpu::Workers& workers) : workers_(workers), thread_([this] { serve(); }) {}

  ~CpuStream() override {
    push(Stop{});
    submit();
    thread_.join();
  }

  void launch(const Routine& routine, std::span<std::byte* const> operands, std::byte* workspace,
              const LaunchContext& context) override {
    Compute task{&static_cast<const CpuRoutine&>(routine), {}, operands.size(), workspace, context};
    if (task.routine->makes_floats) task.dropping = dropping_;
    std::ranges::copy(operands, task.operands.begin());
    push(task);
  }

  void allow_dropping(Dropping dropping) override { dropping_ = dropping; }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    push(HostTask([=] { std::memcpy(to, from, bytes); }));
  }

  void clear(std::byte* to, int64_t bytes) override {
    push(HostTask([=] { std::memset(to, 0, bytes); }));
  }

  void sum(std::byte* to, const std::byte* terms, int parts, int64_t count, DType dtype) override {
    push(HostTask([=] { sum_on_host(to, terms, parts, count, dtype); }));
  }

  void call(const HostTask& task) {
    push(task);
    submit();
  }

  void begin(const char* /*name*/) override {}
  void end() override {}

  void record(Event& event) override {
    submit();
    static_cast<CpuEvent&>(event).set({finished_, pushed_});
  }

  void mark(Stopwatch& stopwatch, size_t mark) override {
    auto* time = &static_cast<CpuStopwatch&>(stopwatch).times.at(mark);
    push(HostTask([=] { *time = std::chrono::steady_clock::now(); }));
  }

  void wait(const Event& event) override {
    const Mark mark = static_cast<const CpuEvent&>(event).get();
    if (mark.finished && mark.finished != finished_) push(mark);
  }

  void synchronize() override {
    submit();
    finished_->wait_for(pushed_);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Compute {
    const CpuRoutine* routine;
    std::array<std::byte*, max_launch_operands> operands;
    size_t count;
    std::byte* workspace;
    LaunchContext context;
    Dropping dropping = {};
  };
  struct Stop {};
  using Task = std::variant<Stop, Compute, HostTask, Mark>;

  // Enough for the host to stay several jobs ahead.
  static constexpr uint64_t capacity = 1024;
  static constexpr uint64_t batch = 64;

  static std::vector<Task> room_for_tasks() {
    std::vector<Task> tasks;
    tasks.reserve(capacity);
    return tasks;
  }

  void push(Task task) noexcept {
    // A host that finds the queue full sleeps until it is half empty, not for one task.
    if (pushed_ - known_finished_ == capacity) {
      known_finished_ = finished_->wait_for(pushed_ - capacity / 2);
    }
    if (pushed_ < capacity) storage_.emplace_back();
    queue_[pushed_++ % capacity] = std::move(task);
    if (pushed_ % batch == 0) submit();
  }

  // Waking the thread costs more than a small kernel. So it hears of tasks only in batches, or
  // once somebody may wait for them.
  void submit() { queued_.advance_to(pushed_); }

  void serve() {
    for (uint64_t next = 0, known = 0;; ++next) {
      if (next == known) known = queued_.wait_for(next + 1);
      const Task& task = queue_[next % capacity];
      if (std::holds_alternative<Stop>(task)) return;
      // After a failure the stream goes on, so that no other stream waits for it in vain.
      try {
        perform(task);
      } catch (...) {
        if (!failure_) failure_ = std::current_exception();
      }
      finished_->advance_to(next + 1);
    }
  }

  void perform(const Task& task) {
    std::visit(
        Overloaded{
            [&](const Compute& c) {
              if (c.dropping.when && *c.dropping.when) {
                *c.dropping.spoiled = std::numeric_limits<float>::quiet_NaN();
                return;
              }
              c.routine->run({{c.operands.data(), c.count}, c.workspace, workers_, c.context});
            },
            [](const HostTask& call) { call(); },
            [](const Mark& mark) { mark.finished->wait_for(mark.count); },
            [](Stop) {},
        },
        task);
  }

  cpu::Workers& workers_;
  // It grows in place, since most streams of a short run never fill it.
  std::vector<Task> storage_ = room_for_tasks();
  Task* const queue_ = storage_.data();
  Dropping dropping_;
  uint64_t pushed_ = 0;
  uint64_t known_finished_ = 0;
  Counter queued_;
  std::shared_ptr<Counter> finished_ = std::make_shared<Counter>();
  std::exception_ptr failure_;
  std::thread thread_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : workers_(threads) {}

  std::unique_ptr<Arena> allocate(int64_t bytes) override {
    return std::make_unique<CpuArena>(bytes);
  }

  std::unique_ptr<Arena> allocate_host(int64_t bytes) override { return allocate(bytes); }

  std::unique_ptr<Routine> prepare(const Kernel& kernel,
                                   std::span<const int> /*alignments*/) override {
    auto routine = std::make_unique<CpuRoutine>();
    routine->run = cpu::prepare(kernel);
    const auto* map = std::get_if<kernel::Map>(&kernel.operation);
    const auto outputs = std::span(kernel.operands).last(map ? map->program->outputs.size() : 1);
    routine->makes_floats = std::ranges::all_of(outputs, is_float, &Tensor::dtype);
    return routine;
  }

  bool loads_code_lazily() const override { return false; }

  std::unique_ptr<Stream> make_stream(Purpose /*purpose*/) override {
    return std::make_unique<CpuStream>(workers_);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }
  std::unique_ptr<Stopwatch> make_stopwatch(size_t marks) override {
    return std::make_unique<CpuStopwatch>(marks);
  }

 private:
  cpu::Workers workers_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) {
  return std::make_unique<CpuDevice>(threads);
}

void enqueue(Stream& stream, const HostTask& task) { dynamic_cast<CpuStream&>(stream).call(task); }

}  // namespace ppl

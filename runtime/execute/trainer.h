#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/checkpoint/safetensors.h"
#include "runtime/devices/rank_threads.h"
#include "runtime/execute/executor.h"
#include "runtime/plan/machine.h"
#include "runtime/processes/processes.h"
#include "support/error.h"

namespace ppl {

class Checkpoint;

struct StepOrder {
  int64_t step = 1;
  std::span<const float> scalars;  // The plan's inputs for its optimizers.
  const Samples* samples = nullptr;
  // Where the batch starts; the one after it is read during the step. If absent, the samples are
  // for this step alone, and it takes the first.
  std::optional<int64_t> first;
  bool flag = false;  // For all processes to see.
  // Once it is set, in any process, the step may end early and make no update.
  const std::atomic<bool>* drop = nullptr;
  int64_t turn = 0;       // These two are for generation.
  bool prefills = false;  // If so, it runs the plan's second entry.
};

struct StepResult {
  // These two are taken before the clipping and the update.
  std::span<const float> means;  // Each of the plan's. They last until the next step.
  float grad_norm = 0;
  bool flagged = false;  // By any process.
  bool dropped = false;  // If so, the other fields mean nothing.
};

// A step's loss or gradient. It has made no update.
struct NotFinite : RunError {
  using RunError::RunError;
};

struct Evaluation {
  std::vector<double> means;  // Each of the plan's, or none if a flag cut it short.
  bool flagged = false;
};

// Samples that some process can't read. No update has been made with them.
struct BadBatch : RunError {
  using RunError::RunError;
};

// Trains or generates with a plan, on those of its ranks that are in this process.
class Trainer {
 public:
  // Batches on the host: a step's, and the next one's.
  static constexpr int batches = 2;

  // Takes the arenas and fills in the state, with no help from other processes: from the checkpoint
  // if there is one, and else from `stored`, which has the weights that the plan reads from files,
  // by path. The first three arguments must outlive the trainer.
  Trainer(const Plan& plan, const Machine& machine, Processes& processes,
          const StoredTensors& stored, const Checkpoint* checkpoint);
  ~Trainer();

  // Links the ranks, before the first step. All processes call it at once.
  void connect();

  // Reads a batch ahead of its step. Throws RunError.
  const Batch& load_batch(const Samples& samples, std::optional<int64_t> first);

  // Throws NotFinite or BadBatch in every process or in none. A failure that leaves other ranks
  // waiting ends the process, through the watchdog.
  StepResult step(const StepOrder& order);

  // The means over the first `count` samples, by the plan's evaluation. All processes call it at
  // once, after `step`, which only errors name. `flag` is asked before each batch, and ends it in
  // all, as `drop` does within a batch. Throws BadBatch in every process or in none.
  Evaluation evaluate(const Samples& samples, int64_t count, int64_t step,
                      const std::function<bool()>& flag, const std::atomic<bool>* drop);

  // Of the run's updates, those that were made before this weight's optimizer started.
  int64_t missed_updates(size_t weight) const { return missed_updates_[weight]; }

  // Between steps: runs the task for all the ranks of this process at once.
  void on_each_rank(const std::function<void(int rank, Executor& executor)>& task);

  // The path of a weight that isn't finite on some rank, or nothing. All processes call it at once.
  std::string find_ruined_weight();

  // While this is on, laps() has the last step's real times, for each rank of this process.
  void time_steps(bool on);
  std::vector<std::vector<Lap>> laps() const;

  // The fp32 values of one of the plan's weights, which the ranks of this process must hold.
  // It checks that all their copies are equal.
  std::vector<float> read_weight(size_t index);

 private:
  struct Input {
    std::unique_ptr<Arena> memory;
    std::optional<Batch> batch;
    const Samples* samples = nullptr;  // What it holds, if that is of any further use.
    int64_t first = 0;
  };

  void start_ranks(const StoredTensors& stored, const Checkpoint* checkpoint);
  void load(size_t own, size_t variable, const FloatReader& read, std::atomic<int64_t>& progress);
  void prefetch(const Samples& samples, int64_t first);
  std::string take_step(const StepOrder& order);
  void require_finite(int64_t step, std::span<const float> outputs) const;
  void share_failure(const std::string& own);
  void fail(int rank, int64_t step, const std::exception& error);
  Executor& at_work(size_t own) const {
    return *(in_second_entry_ ? second_executors_ : executors_)[own];
  }
  void catch_up();
  int64_t poll();
  std::vector<std::string> describe_stalls(std::string_view time) const;

  const Plan& plan_;
  const Machine& machine_;
  Processes& processes_;
  Topology topology_;

  // Each vector has an entry for each rank of this process.
  std::vector<int> ranks_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::unique_ptr<Transport>> transports_;
  std::array<Input, batches> inputs_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::vector<std::unique_ptr<Executor>> second_executors_;

  std::vector<bool> resumes_optimizer_;  // For each weight.
  std::vector<int64_t> missed_updates_;
  std::vector<float> step_inputs_;
  size_t latest_input_ = 0;
  std::atomic<bool> reading_ = false;  // Samples, in a step.
  std::atomic<bool> in_second_entry_ = false;
  Watchdog::Work stepping_;
  RankThreads threads_;
};

}  // namespace ppl

#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/executor.h"
#include "runtime/files/safetensors.h"
#include "runtime/machine.h"
#include "runtime/processes/processes.h"
#include "runtime/rank_threads.h"

namespace ppl {

// Both are taken before the clipping and the update.
struct StepResult {
  float loss = 0;
  float grad_norm = 0;
};

// Trains with a plan, on those of its ranks that are in this process.
class Trainer {
 public:
  // Batches on the host: a step's, and the next one's.
  static constexpr int batches = 2;

  // Takes the arenas and fills in the weights, with no help from other processes. `stored` has
  // those that the plan reads from files, by path. The other arguments must outlive the trainer.
  Trainer(const Plan& plan, const Machine& machine, Processes& processes, const Samples& samples,
          const StoredTensors& stored);
  ~Trainer();

  // Links the ranks, before the first step. All processes call it at once.
  void connect();

  // Throws RunError in every process, and leaves the weights as they were, if a gradient is not
  // finite. A failure that leaves other ranks waiting ends the process, through the watchdog.
  StepResult step(int64_t step, double learning_rate);

  // The fp32 values of one of the plan's weights, which the ranks of this process must hold.
  // It checks that all their copies are equal.
  std::vector<float> read_weight(size_t index);

 private:
  struct Input {
    std::unique_ptr<Arena> memory;
    std::optional<Batch> batch;
    int64_t step = 0;  // Whose samples it holds.
  };

  void start_ranks(const StoredTensors& stored);
  void load_weights(size_t own, const StoredTensors& stored, std::atomic<int64_t>& progress);
  const Batch& load_batch(int64_t step);
  void prefetch(int64_t step);
  void take_step(int64_t step, double learning_rate);
  void catch_up();
  int64_t poll();
  std::vector<std::string> describe_stalls(std::string_view time) const;

  const Plan& plan_;
  const Machine& machine_;
  Processes& processes_;
  const Samples& samples_;
  Topology topology_;

  // Each vector has an entry for each rank of this process.
  std::vector<int> ranks_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::unique_ptr<Transport>> transports_;
  std::array<Input, batches> inputs_;
  std::vector<std::unique_ptr<Executor>> executors_;

  std::atomic<bool> reading_ = false;  // Samples, in a step.
  Watchdog::Work stepping_;
  RankThreads threads_;
};

}  // namespace ppl

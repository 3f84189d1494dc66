#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.h"
#include "runtime/files/safetensors.h"
#include "runtime/rank_threads.h"

namespace ppl {

// Both are taken before the clipping and the update.
struct StepResult {
  float loss = 0;
  float grad_norm = 0;
};

// Trains with a plan, whose ranks are threads of this process.
class Trainer {
 public:
  // Takes the arenas and fills in the weights. `stored` has those that the plan reads from files,
  // by path. The plan must outlive the trainer.
  Trainer(const Plan& plan, const StoredTensors& stored);

  // Throws RunError, and leaves the weights as they were, if a gradient is not finite.
  StepResult step(int64_t step, const Batch& batch, double learning_rate);

  // The fp32 values of one of the plan's weights.
  std::vector<float> read_weight(size_t index);

 private:
  void load_weights(size_t rank, const StoredTensors& stored);

  const Plan& plan_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::unique_ptr<Transport>> transports_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::vector<float> totals_;
  RankThreads threads_;
};

}  // namespace ppl

#pragma once

#include <memory>

#include "interp/driver/prepare.h"
#include "runtime/trainer.h"

namespace ppl {

// A run of a prepared program, step by step. Every failure is a Diagnostic.
class Training {
 public:
  // Opens the data and the weights, and takes the memory. Its arguments must outlive it.
  Training(Evaluator& evaluator, const Program& program, const Prepared& prepared,
           Processes& processes);

  // Links the ranks, before the first step. All processes call it at once.
  void connect();

  // Of what the plan doesn't hold, at places all through the run. `train.steps` must be set.
  uint64_t fingerprint_samples() const;
  uint64_t fingerprint_rates() const;

  // Takes the next step, and returns its line of the log.
  Record step();

  // Each weight's values, by path. One that has no axes is a number.
  Record weights();

 private:
  Evaluator& evaluator_;
  const Program& program_;
  const Settings& settings_;
  const Plan& plan_;
  std::unique_ptr<Samples> samples_;
  std::unique_ptr<Trainer> trainer_;
  int64_t steps_taken_ = 0;
};

}  // namespace ppl

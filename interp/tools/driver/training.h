#pragma once

#include <atomic>
#include <filesystem>
#include <memory>

#include "interp/tools/driver/run_state.h"
#include "interp/tools/driver/saving.h"
#include "runtime/execute/trainer.h"

namespace ppl {

// Those of one name add up, in the plan's order.
Record means_by_name(const Plan& plan, const std::vector<double>& means, const std::string& prefix);

struct TrainingOptions {
  Checkpoints* checkpoints = nullptr;       // Without them, it starts afresh and saves nothing.
  const std::atomic<bool>* stop = nullptr;  // Any process may set its own: see stopped().
  bool stop_at_once = false;                // A stop drops the step that it meets, if it can.
  bool given_batches = false;               // If so, `data.source` may be unset.
  SavedSettings more_settings = {};         // For checkpoints to record, beside the program's.
};

// A run of a prepared program, step by step. Every failure is a Diagnostic.
// All processes call connect(), step() and finish() at once, and the last two fail in all alike.
class Training {
 public:
  // Opens the data, takes the memory and reads the weights. Its arguments must outlive it.
  Training(Evaluator& evaluator, const Program& program, const Prepared& prepared,
           Processes& processes, TrainingOptions options = {});

  // Links the ranks, before the first step.
  void connect();

  // `train.steps`, or what `train.epochs` comes to.
  std::optional<int64_t> steps() const { return state_.data.steps; }
  // At first, those of the checkpoint that it resumes, which may be more than steps(). If the last
  // of them lacks its evaluation, that one counts only once step() has completed it.
  int64_t steps_taken() const { return steps_trained() - (completes_step_ ? 1 : 0); }
  int64_t steps_trained() const { return state_.progression.step; }
  std::optional<double> last_loss() const { return state_.progression.loss; }
  // Whether a run that resumed from here would have nothing to do.
  bool is_complete() const { return steps() && steps_trained() >= *steps() && !state_.unevaluated; }

  // Lines that say where it resumes, and which settings have changed.
  const std::vector<std::string>& notes() const { return state_.notes; }
  const std::vector<Diagnostic>& warnings() const { return state_.warnings; }
  bool branches() const;

  // Of what the plan doesn't hold, at places all through the run, which must have a length.
  uint64_t fingerprint_samples() const;
  uint64_t fingerprint_rates() const;

  // Starts the save that is due after the step before, so that step's line can be logged first.
  // Then takes the next step, on the first samples of `given` or else on the data's next, and
  // returns its line of the log. A step in `train.skip` has none, nor has one that is dropped.
  // With checkpoints, a failure that leaves the weights sound doesn't throw, but stops the run.
  std::optional<Record> step(const Samples* given = nullptr);

  // Whether the run should finish() now: a process was asked to stop, or has met a failure.
  // It is the same in all. The others learn of it in the next step that starts.
  bool stopped() const;

  // Stops the run for a failure that only this process may know of.
  void stop_for(Diagnostic failure);

  // After finish(): throws the failure for which this process stopped, if there is one.
  void throw_failure();

  // Saves the last step taken, and waits for that. Returns the newest checkpoint, if there is one.
  // More steps may follow.
  std::optional<std::filesystem::path> finish();

  // The fields that a line of the log may have, in order.
  std::vector<std::string> log_fields() const;

  // Each weight's values, by path. One that has no axes is a number.
  Record weights();

  Trainer& trainer() { return *trainer_; }

 private:
  std::optional<Record> train(const Samples* given);
  Record evaluate(Record line);
  void record_evaluation();
  void save(bool interim = false);
  void wait_for_save();
  bool wants_to_stop() const;
  const std::atomic<bool>* drop() const;
  void stop_all_for(Diagnostic failure);
  Diagnostic with_earlier_failure(Diagnostic error) const;
  Diagnostic bad_batch(const RunError& failure) const;
  Diagnostic save_and_explain(const NotFinite& failure);

  Evaluator& evaluator_;
  const Settings& settings_;
  const OptimizerScalars& scalars_;
  const Plan& plan_;
  Processes& processes_;
  TrainingOptions options_;
  Saving saving_;
  RunState state_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<Diagnostic> failure_;
  std::vector<float> step_scalars_;

  bool completes_step_;          // The next step() only evaluates the checkpoint's step.
  bool completed_step_ = false;  // It has, and the checkpoint has yet to be told.
  double step_seconds_ = 0;      // Of the last step.
  // All processes agree on these two.
  bool stopping_ = false;
  bool interim_is_due_ = false;
};

}  // namespace ppl

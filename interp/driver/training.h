#pragma once

#include <atomic>
#include <filesystem>
#include <memory>

#include "interp/driver/data.h"
#include "interp/driver/prepare.h"
#include "interp/driver/saved_settings.h"
#include "runtime/trainer.h"

namespace ppl {

class Checkpoints;
class Saver;

struct TrainingOptions {
  Checkpoints* checkpoints = nullptr;       // Without them, it starts afresh and saves nothing.
  const std::atomic<bool>* stop = nullptr;  // Any process may set its own: see stopped().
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
  std::optional<int64_t> steps() const { return data_.steps; }
  // At first, those of the checkpoint that it resumes, which may be more than steps().
  int64_t steps_taken() const { return progression_.step; }
  std::optional<double> last_loss() const { return progression_.loss; }

  // Lines that say where it resumes, and which settings have changed.
  const std::vector<std::string>& notes() const { return notes_; }
  const std::vector<Diagnostic>& warnings() const { return warnings_; }
  bool branches() const;

  // Of what the plan doesn't hold, at places all through the run, which must have a length.
  uint64_t fingerprint_samples() const;
  uint64_t fingerprint_rates() const;

  // Starts the save that is due after the step before, so that step's line can be logged first.
  // Then takes the next step, on the first samples of `given` or else on the data's next, and
  // returns its line of the log. A step in `train.skip` has none.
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

  // Each weight's values, by path. One that has no axes is a number.
  Record weights();

  Trainer& trainer() { return *trainer_; }

 private:
  void resume(const Checkpoint& checkpoint);
  void warn_of_late_skips();
  void warn_of_idle_settings();
  Saver* saver() const;
  bool evaluation_is_due() const;
  SavedSettings describe_run(int64_t step) const;
  bool wants_to_stop() const;
  bool save_is_due() const;
  void start_save();
  void wait_for_save();
  std::optional<Record> train(const Samples* given);
  void evaluate(Record& line);
  void stop_all_for(Diagnostic failure);
  Diagnostic with_earlier_failure(Diagnostic error) const;
  Diagnostic bad_batch(const RunError& failure) const;
  std::string advice_to_skip() const;
  Diagnostic explain(const NotFinite& failure);

  Evaluator& evaluator_;
  Program program_;
  const Prepared& prepared_;
  const Settings& settings_;
  const Plan& plan_;
  Processes& processes_;
  TrainingOptions options_;
  RunData data_;
  std::unique_ptr<Trainer> trainer_;
  Progression progression_;
  std::vector<std::string> notes_;
  std::vector<Diagnostic> warnings_;
  std::optional<Diagnostic> failure_;

  int64_t backlog_bytes_ = 0;
  std::optional<int64_t> saving_;  // The step whose save has started.
  int64_t saved_ = 0;              // The step of `newest_`.
  std::optional<std::filesystem::path> newest_;
  bool flagged_ = false;  // By any rank, in the last step.
};

}  // namespace ppl

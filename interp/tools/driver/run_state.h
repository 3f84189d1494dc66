#pragma once

#include "interp/tools/driver/checkpoints.h"
#include "interp/tools/driver/data.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/driver/run_identity.h"

namespace ppl {

// All of a run but its weights: its data, how far it has come, and what its checkpoints say of it.
class RunState {
 public:
  // Opens the data, and goes on from the resumption's checkpoint if it has one. It throws a
  // Diagnostic if that is another model's, or if its run has ended with other settings.
  // Without a resumption, the run can't be saved either. `evaluator` and `prepared` must outlive
  // it.
  RunState(Evaluator& evaluator, const Program& program, const Prepared& prepared,
           const Resumption* resumption, SavedSettings more_settings);

  // For a checkpoint of the last step taken. `program` must be the evaluator's current one.
  Manifest describe() const;
  // Likewise, for the one that it resumed from, once it has made up for that step's evaluation.
  Manifest as_evaluated(Manifest resumed) const;

  Program program;  // With the steps that `train.epochs` comes to.
  RunData data;
  Progression progression;
  // The last step's line of the log, while that waits for its `val_loss`.
  std::optional<Record> unevaluated;

  std::vector<std::string> notes;  // Where it resumes, and what has changed.
  std::vector<Diagnostic> warnings;

 private:
  void resume(const Resumption& resumption);
  void refuse_changes_to_finished(const Checkpoint& checkpoint, std::vector<Change> changes) const;
  SavedSettings describe_settings_at(int64_t step) const;

  Evaluator& evaluator_;
  const Prepared& prepared_;
  const Settings& settings_;
  SavedSettings more_settings_;
  Identity identity_;
};

}  // namespace ppl

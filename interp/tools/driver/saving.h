#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "interp/tools/driver/checkpoints.h"

namespace ppl {

class Trainer;

// The time between interim checkpoints, if a run takes any.
std::optional<double> interim_seconds(const CheckpointSettings& settings);

// For a run's summary: where and how often it saves, or that it doesn't.
std::string describe_saving(const CheckpointSettings& settings);

// When a run saves, and which of its steps is safe. With no `checkpoint.dir` it saves nothing.
// All processes make the same calls, but for the const ones, and throw the same Diagnostic.
class Saving {
 public:
  // `checkpoints` may be null. The arguments must outlive it.
  Saving(const Settings& settings, const Checkpoints* checkpoints, int64_t backlog_bytes);

  // Whether the run saves, and this step is neither saved nor on its way to the disk.
  bool lacks(int64_t step) const { return saver_ && started_.value_or(saved_) != step; }

  bool is_due(int64_t step) const;
  // Whether, by this process's clock, an interim checkpoint is due once so much more has passed.
  bool interim_is_due_in(double seconds) const;

  // Waits for the save before, and returns once the state is off the devices.
  void start(Trainer& trainer, Manifest manifest);
  void wait();
  // Whether this process knows that wait() will throw.
  bool failed() const;

  // Lets the latest save displace older ones. The next wait() waits for that too.
  void prune();

  // The newest checkpoint that is known to be whole, and its step.
  const std::optional<std::filesystem::path>& newest() const { return newest_; }
  int64_t newest_step() const { return saved_; }

 private:
  using Clock = std::chrono::steady_clock;

  const Settings& settings_;
  Saver* saver_;
  int64_t backlog_bytes_;
  Clock::time_point latest_ = Clock::now();  // When the latest save started.
  std::optional<int64_t> started_;           // The step of a save that hasn't been waited for.
  int64_t saved_ = 0;
  std::optional<std::filesystem::path> newest_;
};

}  // namespace ppl

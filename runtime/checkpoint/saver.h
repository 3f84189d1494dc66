#pragma once

#include <atomic>
#include <memory>

#include "runtime/checkpoint/backlog.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/manifest.h"

namespace ppl {

struct Plan;
class Processes;
class Trainer;

// Saves a run's checkpoints, one at a time, while it trains.
//
// Each rank writes its files in a draft folder, and then a receipt. A thread of rank 0 collects the
// receipts, adds the manifest and renames the folder. So a checkpoint appears as soon as the disk
// has it, and no step waits for a message about it.
//
// All processes make the same calls, but for failed(), and throw the same RunError.
class Saver {
 public:
  // Locks the folder, and checks that every process sees it.
  Saver(std::filesystem::path folder, Retention retention, const Plan& plan, Processes& processes);
  ~Saver();

  // The first save renames this damaged checkpoint, so that it no longer counts as one.
  void mark_damaged(int64_t step) { damaged_.push_back(step); }

  // Waits for the save before, and returns once the ranks' state is off their devices. What the
  // disk has yet to take stays in the process's memory, up to `most_bytes`.
  // It adds the files and the tensors to the manifest, and says if it is a milestone.
  // `previous` is the checkpoint that the run last saved or resumed from, if any.
  void start(Trainer& trainer, Manifest manifest,
             const std::optional<std::filesystem::path>& previous, int64_t most_bytes);

  // Gives one of the folder's checkpoints this manifest, which lists the same files.
  void amend(const Manifest& manifest) const;

  // Whether this process knows that wait() will throw.
  bool failed() const;

  // Lets the latest save displace older checkpoints, once it has appeared. It doesn't wait.
  void prune();

  // Until the latest save has appeared, and the pruning has ended.
  void wait();

 private:
  enum class Parts : uint8_t { coming, written, abandoned };

  void commit(Manifest manifest);
  void end_commit(Parts parts);

  std::filesystem::path folder_;
  Retention retention_;
  const Plan& plan_;
  Processes& processes_;
  std::vector<SavedTensor> tensors_;  // For each of the plan's variables.
  std::optional<FolderLock> lock_;    // Rank 0's.
  std::string word_;
  std::vector<int64_t> damaged_;

  std::optional<int64_t> step_;      // That is being saved.
  std::optional<int64_t> unpruned_;  // The latest save's step, if prune() has yet to act on it.
  std::atomic<Parts> parts_ = Parts::coming;
  std::vector<std::unique_ptr<Backlog>> writers_;  // For each rank of this process.
  std::unique_ptr<Backlog> committer_;             // Rank 0's.
};

}  // namespace ppl

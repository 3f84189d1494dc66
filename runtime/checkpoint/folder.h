#pragma once

// The folder of a run's checkpoints. Every failure is a RunError.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ppl {

struct Manifest;

// "FOLDER/step-00000100"
std::filesystem::path checkpoint_path(const std::filesystem::path& folder, int64_t step);

// Whether it holds a manifest of ppl's, or any file that one would list. It may be damaged.
bool looks_like_checkpoint(const std::filesystem::path& path);

// The steps of all that look so, newest first. None if there is no such folder.
std::vector<int64_t> list_checkpoints(const std::filesystem::path& folder);

// Where the run with this word builds a checkpoint, before the one rename that makes it appear.
std::filesystem::path draft_path(const std::filesystem::path& folder, const std::string& word,
                                 int64_t step);

// Which checkpoints stay: the newest so many, and those of every so many steps.
struct Retention {
  std::optional<int64_t> newest;  // If absent, all stay but the older interim ones.
  std::optional<int64_t> every;

  // Of those that list_displaceable() gives.
  int64_t kept() const { return newest.value_or(2); }
  bool is_milestone(int64_t step) const { return every && step % *every == 0; }
};

// The steps of the checkpoints that newer ones displace in time, newest first.
std::vector<int64_t> list_displaceable(const std::filesystem::path& folder,
                                       const Retention& retention);

// The sole right to change a folder. It ends with the process, however that ends.
class FolderLock {
 public:
  // Makes the folder if need be, and clears away the drafts of runs that were killed.
  explicit FolderLock(std::filesystem::path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // Random, and so this run's alone.
  const std::string& word() const { return word_; }

  // The word of the run that holds the folder, as another process sees it. Empty if it sees none.
  static std::string word_in(const std::filesystem::path& folder);

  // Renames what stands in a checkpoint's place to "LABEL-step-...". Nothing is lost.
  void set_aside(int64_t step, std::string_view label) const;

  // Makes the draft of this step its checkpoint.
  void publish(int64_t step) const;

  // Replaces a checkpoint's manifest in one rename. A failure is only given notice of.
  void amend(const Manifest& manifest) const;

  // Deletes the checkpoints before `step` that don't stay: only files that a whole manifest lists.
  // One that was saved as a milestone always stays. A failure is only given notice of.
  void prune(int64_t step, const Retention& retention) const;

 private:
  bool try_to_lock();
  void remove(int64_t step) const;

  std::filesystem::path folder_;
  std::string word_;
  int descriptor_ = -1;
};

}  // namespace ppl

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "interp/language/eval/settings.h"
#include "runtime/checkpoint/search.h"

namespace ppl {

struct Prepared;
class Saver;

// The checkpoint that a program goes on from: the newest whole one in `dir`, or else `from`.
struct Resumption {
  std::unique_ptr<Checkpoint> checkpoint;  // Null if there is none.
  bool branches = false;                   // It is that of `from`.
  std::vector<int64_t> damaged_steps;      // In `dir`.
  std::vector<Diagnostic> warnings;        // They name what was passed over.
};

// All processes call it at once, and fail alike: if the checkpoints are all damaged, or have other
// weights than the model. It changes no file and takes no lock.
Resumption find_resumption(const Settings& settings, Processes& processes);

// For a run that resumes from `newest`, in `dir`, and has a `from`. If that lay inside `dir`, it
// would be passed over, and then perhaps deleted by `retain`.
void refuse_from_inside_dir(const Settings& settings, const std::filesystem::path& newest);

// What a run's `checkpoint` block comes to. Without one it does nothing.
class Checkpoints {
 public:
  // Locks `dir`, and finds where to resume. All processes call it at once, and fail alike.
  // The arguments must outlive it.
  Checkpoints(const Prepared& prepared, Processes& processes);
  ~Checkpoints();

  bool saves() const { return saver_ != nullptr; }
  const std::vector<Diagnostic>& warnings() const { return resumption_.warnings; }

  const Resumption& resumption() const { return resumption_; }
  Saver* saver() const { return saver_.get(); }

 private:
  std::unique_ptr<Saver> saver_;
  Resumption resumption_;
};

}  // namespace ppl

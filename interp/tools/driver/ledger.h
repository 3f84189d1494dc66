#pragma once

#include <string>
#include <vector>

#include "interp/tools/driver/saved_settings.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/data/blend.h"

namespace ppl {

struct Ingredient;

// "text a.txt b/*.txt, from 0 to 0.9". It leaves out the program's folder, which may move.
std::string name_of(const Ingredient& source);

// Every source that a run has had, and which of them are in its blend. A source keeps its count of
// samples and its shuffle, wherever it moves in the blend, and even while it is out of it.
class Ledger {
 public:
  Ledger() = default;

  // Finds each source of the blend among the saved ones, or else adds it at no samples.
  // Throws RunError.
  Ledger(const DataSource& source, const Blend& blend, std::vector<SavedSource> saved);

  // One for each source whose tokens aren't those that were saved under its name.
  const std::vector<Change>& changes() const { return changes_; }

  // Makes the blend's sample of this index the next of a source, and so on.
  void resume(Blend& blend, int64_t index) const;

  // What has been taken from the sources that are in the blend.
  int64_t samples_taken() const;

  // The entries, once the blend has come to this index.
  std::vector<SavedSource> at(const Blend& blend, int64_t index) const;

 private:
  std::vector<SavedSource> entries_;
  std::vector<Change> changes_;
  std::vector<size_t> entry_of_;  // For each source of the blend.
};

}  // namespace ppl

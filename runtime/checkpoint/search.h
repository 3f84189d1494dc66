#pragma once

#include <memory>

#include "runtime/checkpoint/checkpoint.h"

namespace ppl {

class Processes;

struct DamagedCheckpoint {
  int64_t step = 0;
  std::filesystem::path path;
  std::string cause;
};

struct NewestCheckpoint {
  std::unique_ptr<Checkpoint> whole;       // Null if none is.
  std::vector<DamagedCheckpoint> damaged;  // Those that are newer, newest first.
};

// Finds the newest checkpoint in a run's folder that matches all its checksums. All processes call
// it at once, share the reading, and get the same answer or the same RunError.
NewestCheckpoint find_newest(const std::filesystem::path& folder, Processes& processes);

// Likewise, but the path may also be that of one checkpoint.
NewestCheckpoint find_named(const std::filesystem::path& path, Processes& processes);

}  // namespace ppl

#pragma once

// Each rank's files of a checkpoint.

#include <filesystem>

#include "runtime/checkpoint/backlog.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/execute/executor.h"

namespace ppl {

// For each of the plan's variables, who writes which shard. They are the plan's own shards, so no
// rank needs another's help. One that several ranks hold goes to the one that has least to write.
std::vector<SavedTensor> share_out(const Plan& plan);

// An earlier checkpoint's files of frozen weights, where they are what a new one would write.
struct FrozenFiles {
  std::filesystem::path folder;
  std::map<std::string, SavedFile> files;
};

// The plan's frozen weights must have the values that they had in the checkpoint at `folder`. It
// finds no files if that is gone, or has split them in another way.
FrozenFiles find_frozen_files(const Plan& plan, const std::vector<SavedTensor>& tensors,
                              const std::filesystem::path& folder);

// Copies the rank's shards off its device. The backlog writes them in `draft`, and then a receipt.
// It refuses a value that isn't finite, since no run could go on from there.
void write_part(const Plan& plan, const std::vector<SavedTensor>& tensors,
                const FrozenFiles& frozen, int rank, Executor& executor,
                const std::filesystem::path& draft, Backlog& backlog);

// If the rank's receipt has come, adds its files to the manifest, and removes it.
bool take_receipt(const std::filesystem::path& draft, int rank, Manifest& manifest);

}  // namespace ppl

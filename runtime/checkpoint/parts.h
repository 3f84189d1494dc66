#pragma once

// Each rank's part of a checkpoint.

#include <filesystem>

#include "runtime/checkpoint/backlog.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/execute/executor.h"

namespace ppl {

// Cuts each weight as the plan does, so that no rank needs another's help. A piece that several
// ranks hold goes to the one that has least to write so far.
std::map<std::string, SavedWeight> share_out(const Plan& plan);

// Copies the rank's pieces off its device. The backlog writes them in `draft`, and then a receipt.
// It refuses a value that isn't finite, since no run could go on from there.
void write_part(const Plan& plan, const std::map<std::string, SavedWeight>& weights, int rank,
                Executor& executor, const std::filesystem::path& draft, Backlog& backlog);

// If the rank's receipt has come, adds its files to the manifest, and removes it.
bool take_receipt(const std::filesystem::path& draft, int rank, Manifest& manifest);

}  // namespace ppl

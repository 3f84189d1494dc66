#pragma once

#include <filesystem>
#include <vector>

#include "interp/repl/workspace.h"

namespace ppl {

struct Saved {
  std::vector<Diagnostic> warnings;
  std::optional<std::filesystem::path> earlier;  // A copy of the file that was replaced.
};

// Writes the file, its `--set`s and the entries as one program, whose relative paths lead from its
// own folder to where they led before. Then it plans that, and returns warnings about a plan or a
// path that differs, or may. Throws if it has written nothing.
Saved save_program(Workspace& workspace, const std::filesystem::path& path, bool keeps_earlier);

}  // namespace ppl

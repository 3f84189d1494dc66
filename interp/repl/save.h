#pragma once

#include <filesystem>
#include <optional>

#include "interp/repl/workspace.h"

namespace ppl {

// Writes the file, its `--set`s and the entries as one program, whose relative paths lead from its
// own folder to where they led before. Then it plans that, and returns a warning unless the plan is
// the same. Throws if it has written nothing.
std::optional<Diagnostic> save_program(Workspace& workspace, const std::filesystem::path& path);

}  // namespace ppl

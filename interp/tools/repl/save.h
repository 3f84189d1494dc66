#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "interp/tools/repl/workspace.h"

namespace ppl {

// The programs that the REPL has read or written, by their resolved paths, as they were then.
using KnownFiles = std::map<std::filesystem::path, std::string>;

struct Saved {
  std::vector<std::string> notes;  // On the other files that it wrote.
  std::vector<Diagnostic> warnings;
};

// Writes the file, its `--set`s and the entries as one program, whose relative paths lead from its
// own folder to where they led before. An import that a `--set` changes is copied beside it. Then
// it plans that, and returns warnings about a plan or a path that differs, or may. It keeps a copy
// of an unknown program that it replaces, and refuses a known one that has changed. Throws if it
// has not written the program.
Saved save_program(Workspace& workspace, const std::filesystem::path& path, KnownFiles& known);

}  // namespace ppl

#pragma once

#include <filesystem>

#include "support/source.h"

namespace ppl {

// Reads the file that a user names as the program. If that is rather something that a program would
// read or be made from, the Diagnostic says how.
SourcePtr read_program(const std::filesystem::path& path);

}  // namespace ppl

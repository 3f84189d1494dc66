#pragma once

// What `ppl plan` and the REPL share in showing a plan.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "interp/report/table.h"

namespace ppl {

// Of standard output. If that is no terminal, it has no color, and is as wide as COLUMNS says.
Style terminal_style();

// To standard output if the path is "-". Throws a Diagnostic, and leaves the file as it was, if it
// can't be written or is a program.
void write_picture(const std::filesystem::path& path, std::string_view picture,
                   const std::vector<std::string>& programs);

}  // namespace ppl

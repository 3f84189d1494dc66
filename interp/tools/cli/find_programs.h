#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ppl {

// A folder stands for the .ppl files below it, by name, hidden ones aside. A file that several of
// the paths lead to comes once. Throws a Diagnostic for a folder that can't be searched.
std::vector<std::filesystem::path> find_programs(const std::vector<std::string>& paths);

}  // namespace ppl

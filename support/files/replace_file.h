#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace ppl {

// Gives a file this text, whole or not at all. One that exists keeps its permissions and the links
// to it, and a device or a pipe is simply written to. Throws a RunError.
void replace_file(const std::filesystem::path& path, std::string_view text);

// Copies a file that isn't empty to the first free name of PATH.1, PATH.2, ..., and returns that.
std::optional<std::filesystem::path> keep_copy(const std::filesystem::path& path);

}  // namespace ppl

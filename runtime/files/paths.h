#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ppl {

// Absolute, and through no link. The part that doesn't exist stays as it is.
std::filesystem::path resolved(const std::filesystem::path& path);

// Whether writing the first would overwrite the second. Neither need exist yet.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

// With the home folder in place of a leading `~/`.
std::string expand_home(std::string_view path);

}  // namespace ppl

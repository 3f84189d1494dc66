#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ppl {

// The files that a pattern matches, sorted bytewise, each once, with no directories. A relative
// pattern starts at `directory`, which is taken literally. Throws RunError for a directory that
// can't be listed.
//
// As in a shell, `*`, `?` and `[a-z]` match within one name, `**` matches any number of
// directories, and none of them matches a leading dot. `**` follows no links, so it always ends.
std::vector<std::filesystem::path> match_glob(const std::filesystem::path& directory,
                                              const std::string& pattern);

}  // namespace ppl

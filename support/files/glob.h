#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ppl {

struct Glob {
  std::filesystem::path directory;  // Taken literally, and only if the pattern is relative.
  std::string pattern;
};

// The files that a pattern matches, sorted bytewise, each once, with no directories. A relative
// pattern starts at `directory`, which is taken literally. Throws RunError for a directory that
// can't be listed.
//
// As in a shell, `*`, `?` and `[a-z]` match within one name, `**` matches any number of
// directories, and none of them matches a leading dot. `**` follows no links, so it always ends.
std::vector<std::filesystem::path> match_glob(const std::filesystem::path& directory,
                                              const std::string& pattern);

// What `match` finds for each glob in turn. A file that is found twice is taken at the first.
std::vector<std::filesystem::path> match_all(
    const std::vector<Glob>& globs, std::vector<std::filesystem::path> (*match)(const Glob&));

}  // namespace ppl

#pragma once

// What a program says about its data. Nothing here opens a file.

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

namespace ppl {

// The bytes of the files that the globs match, joined: glob by glob, and by name within a glob.
struct TextSource {
  struct Glob {
    std::filesystem::path directory;  // Taken literally, and only if the pattern is relative.
    std::string pattern;
  };
  std::vector<Glob> globs;
};

// Uniform over the vocabulary.
struct RandomSource {};

struct DataSource {
  std::variant<TextSource, RandomSource> kind;
};

}  // namespace ppl

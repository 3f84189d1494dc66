#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace ppl {

// A parse tree takes hundreds of bytes for each token. A longer file is data or weights, named by
// mistake.
inline constexpr size_t max_source_bytes = size_t{4} << 20;

// A text that errors can point into: a program, a `--set` argument or a CSV schedule.
struct Source {
  std::string name;                 // As errors show it.
  std::string text;                 // UTF-8, with no byte-order mark.
  std::filesystem::path directory;  // Where its relative paths start.
  bool in_stdlib = false;
};

using SourcePtr = std::shared_ptr<const Source>;

// The bytes [begin, end) of a source. Without a source, it points nowhere.
struct Span {
  SourcePtr source;
  uint32_t begin = 0;
  uint32_t end = 0;

  std::string_view text() const;
  bool is_users() const { return source && !source->in_stdlib; }
};

// Both count from 1, and columns count code points.
struct Position {
  int line = 1;
  int column = 1;
};

Position position_of(const Span& span);

// "file:line:column"
std::string describe(const Span& span);

// Drops a byte-order mark. Throws a Diagnostic for text that is too long or is not UTF-8.
SourcePtr make_source(Source source);

// Reads a file through make_source. If it can't be read, the Diagnostic points at `named_at`.
SourcePtr read_source(const std::filesystem::path& path, const Span& named_at = {});

}  // namespace ppl

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "support/source.h"

namespace ppl {

// A program as it is written: its tokens, and how they nest. Between two tokens lie only spaces,
// comments, newlines and semicolons.
struct Outline {
  enum class Kind : uint8_t {
    file,
    block,        // Ends in `{ statements }`.
    record,       // `{a: 1}`
    list,         // `[a, b]`
    group,        // `(a)`
    arguments,    // `(a, b)`, of a call or a definition.
    index,        // `a[b]`
    tight,        // `a.b`, `a..b` and `-a`, which have no spaces.
    binary,       // `a + b`
    conditional,  // `if a then b else c`
    other,
  };

  // It has tokens of its own, or several parts.
  struct Node {
    Kind kind = Kind::other;
    int32_t parent = -1;
    int32_t first = 0;    // Its first token.
    int32_t opener = -1;  // Its own opening bracket, whose match is its last token.

    bool operator==(const Node&) const = default;
  };

  struct Token {
    std::string_view text;  // In `source`.
    int32_t node = 0;       // The innermost that holds it.

    bool operator==(const Token&) const = default;
  };

  SourcePtr source;
  std::vector<Node> nodes;  // The first is the file.
  std::vector<Token> tokens;
};

// Throws a Diagnostic wherever parse_file would.
Outline parse_outline(const SourcePtr& source);

}  // namespace ppl

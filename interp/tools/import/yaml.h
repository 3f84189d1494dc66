#pragma once

#include <string>
#include <vector>

#include "support/source.h"

namespace ppl::yaml {

// A scalar is kept as text, so that its reader decides whether `1` is a number or a flag, and
// `3e-05` is a number whatever YAML's version.
struct Value {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  Span span;
  std::string text;
  std::vector<Value> keys;  // Of a map: a scalar for each item.
  std::vector<Value> items;
};

// One document of YAML or JSON. Throws a Diagnostic at the first mistake.
Value parse(const Span& text);

}  // namespace ppl::yaml

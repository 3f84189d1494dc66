#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "interp/language/eval/object.h"
#include "support/diagnostic.h"

namespace ppl {

// A value that was given to something, with all that a complaint about it needs.
// Each conversion throws "`dim` takes an integer, but was given a string".
struct Argument {
  Object value;
  const Span* span = nullptr;
  std::string_view name;  // Of the parameter or the setting. In a call, empty if by position.

  Diagnostic mismatch(std::string_view wanted) const;

  bool given() const { return !value.is_none(); }
  bool flag() const;
  double number() const;
  double number_at_least(double least) const;
  float fp32() const;
  // A whole float, such as `dim / heads`, counts.
  int64_t integer(int64_t least = std::numeric_limits<int64_t>::min(),
                  int64_t most = std::numeric_limits<int64_t>::max()) const;
  const std::string& text() const { return as<Text>().text; }

  // Where the string starts if it is a relative path, and the path that it then is.
  std::filesystem::path directory() const;
  std::filesystem::path path() const;

  std::vector<Argument> items() const;
  std::vector<Argument> one_or_more() const;  // A list's items, or else itself.
  Shape integers() const;

  template <typename T>
  const T& as() const {
    if (const T* found = value.as<T>()) return *found;
    throw mismatch(T::name);
  }

  template <typename T>
  const T& unwrap() const {
    return as<Opaque<T>>().value;
  }
};

using Arguments = std::vector<Argument>;

}  // namespace ppl

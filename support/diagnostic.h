#pragma once

#include <fmt/format.h>

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/source.h"

namespace ppl {

struct Label {
  Span span;
  std::string text;
};

// A user's mistake, as data. The headline stands alone, and only `advice` proposes a fix.
struct Diagnostic : std::exception {
  std::string headline;
  Label primary;
  std::vector<Label> related;
  std::vector<std::string> notes;
  std::string advice;
  std::optional<Label> fix;  // A span, and the text to put there.
  bool is_warning = false;   // The program runs, but not as its author would want.

  template <typename... Args>
  Diagnostic(Span span, fmt::format_string<Args...> format, Args&&... args)
      : headline(fmt::format(format, std::forward<Args>(args)...)), primary{std::move(span), {}} {}

  // For `throw Diagnostic(...).label(...).help(...)`.
  Diagnostic label(std::string text) &&;
  Diagnostic also(Span span, std::string text) &&;
  Diagnostic note(std::string text) &&;
  Diagnostic help(std::string text) &&;
  Diagnostic replace(Span span, std::string text) &&;  // Sets `fix`.
  Diagnostic as_warning() &&;

  // Adds "did you mean" if a candidate is near `word`, with a fix if the primary span is `word`.
  Diagnostic suggest(std::string_view word, const std::vector<std::string>& candidates) &&;

  const char* what() const noexcept override { return headline.c_str(); }
};

// The headline, the place, the source lines with carets, the notes and the help.
std::string render(const Diagnostic& diagnostic, bool color = false);

// A broken invariant: ppl's own fault, never the program's.
struct InternalError : std::logic_error {
  template <typename... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : std::logic_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace ppl

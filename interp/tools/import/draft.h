#pragma once

#include <set>
#include <string>
#include <vector>

#include "interp/tools/import/arguments.h"

namespace ppl::paddle {

// The program as it is being written, with the account of the arguments that it has named so far.
class Draft {
 public:
  using Names = std::vector<std::string_view>;

  explicit Draft(const Arguments& arguments) : arguments_(arguments) {}

  // Starts a paragraph, or a block.
  void paragraph();
  void open(std::string_view block);
  void close();

  // A line, with a comment that names those of its sources that were given. If none was, it says
  // `otherwise`.
  void code(std::string_view line, const Names& sources = {}, std::string_view otherwise = {});

  // Wrapped, and with whatever the text holds kept inside the comment.
  void comment(std::string_view text);

  // A comment, and a warning at the argument or at a part of it. The text must name the argument.
  void warn(std::string_view argument, std::string_view text);
  void warn(std::string_view argument, const Span& span, std::string_view text);

  // Lists the arguments that it has not named, and returns the formatted program.
  std::string finish();

  std::vector<Diagnostic> warnings;

 private:
  const Arguments& arguments_;
  std::string text_;
  std::set<std::string, std::less<>> named_;
};

// As the language writes them.
std::string literal(std::string_view text);
std::string literal(double number);

}  // namespace ppl::paddle

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ppl {

// Collects the lines of one entry, and knows whether more must follow. It judges nothing else: an
// entry with a mistake is complete, and the parser explains it.
class Entry {
 public:
  void add_line(std::string_view line);

  bool is_complete() const;
  const std::string& text() const { return text_; }

  // Where the last statement begins, if a `;` stands before it; otherwise 0.
  size_t last_statement() const { return last_statement_; }
  // The word before the innermost `{` that is open, if no other bracket is open inside it.
  std::string_view open_block() const;
  bool in_string() const { return in_string_; }

 private:
  struct Bracket {
    char closer;
    std::string word_before;
  };

  void add_token(std::string_view token, size_t end);

  std::string text_;
  std::vector<Bracket> brackets_;
  std::string previous_;  // The last token.
  bool awaits_more_ = false;
  int open_ifs_ = 0;  // Outside all brackets, without their `else`.
  size_t last_statement_ = 0;
  size_t last_semicolon_ = 0;
  bool in_string_ = false;
  bool broken_ = false;
};

// Of a name or a number.
inline bool is_word_byte(char c) {
  return c == '_' || (c & 0x80) != 0 || (c >= '0' && c <= '9') ||
         ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

}  // namespace ppl

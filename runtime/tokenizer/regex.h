#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct re_pattern_buffer;

namespace ppl::tokenizer {

// The bytes [begin, end) of a text.
struct Match {
  size_t begin;
  size_t end;
};

// A pattern of Oniguruma, the engine that tokenizer.json's patterns are written for.
// Any thread may use it, on valid UTF-8 only. Every failure is a RunError.
class Regex {
 public:
  enum class Syntax : uint8_t { regex, literal };

  explicit Regex(std::string_view pattern, Syntax syntax = Syntax::regex);

  // From the left, without overlaps.
  std::vector<Match> find_all(std::string_view text) const;

 private:
  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace ppl::tokenizer

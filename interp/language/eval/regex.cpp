#include "interp/language/eval/regex.h"

#include <fmt/format.h>

#include "runtime/tokenizer/regex.h"

namespace ppl {

bool matches_regex(std::string_view pattern, std::string_view text) {
  return !tokenizer::Regex(fmt::format(R"(\A(?:{})\z)", pattern)).find_all(text).empty();
}

}  // namespace ppl

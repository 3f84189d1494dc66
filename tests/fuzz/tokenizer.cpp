// A tokenizer's files, and then a text for it.

#include "runtime/tokenizer/tokenizer.h"

#include <algorithm>

#include "runtime/error.h"
#include "support/text.h"
#include "tests/fuzz/fuzz.h"

void ppl::test::fuzz(std::string_view input) {
  const std::string_view text = take_part(input);
  std::vector<int32_t> ids;
  try {
    const Tokenizer read(
        {unpack(input, {"tokenizer.json", "tokenizer_config.json", "config.json"})});
    read.encode(text.substr(0, text::valid_prefix(text)), ids);
    ids.push_back(read.end_token().id);
  } catch (const RunError&) {
    return;
  }
  require(std::ranges::min(ids) >= 0, "no id is negative");
}

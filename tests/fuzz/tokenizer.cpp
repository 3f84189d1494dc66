// A tokenizer's files, and then a text for it.

#include "runtime/tokenizer/tokenizer.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tests/fuzz/fuzz.h"

void ppl::test::fuzz(std::string_view input) {
  const std::string_view text = take_part(input);
  std::vector<MaskedId> ids;
  try {
    const Tokenizer read(
        TokenizerFiles{unpack(input, {"tokenizer.json", "tokenizer_config.json", "config.json"})});
    const std::string_view valid = text.substr(0, text::valid_prefix(text));
    size_t half = valid.size() / 2;
    while (half > 0 && text::continues_character(valid[half])) --half;
    MaskedText masked;
    masked.append(valid.substr(0, half), false);
    masked.append(valid.substr(half), true);
    read.encode(masked, ids);
    for (const int32_t id : read.closing()) ids.push_back({id, true});
  } catch (const RunError&) {
    return;
  }
  require(std::ranges::all_of(ids, [](MaskedId token) { return token.id >= 0; }),
          "no id is negative");
}

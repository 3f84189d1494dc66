#include "support/text.h"

#include "tests/catch.h"

namespace ppl {
namespace {

TEST_CASE("widths are Unicode's") {
  CHECK(text::width_of("a世") == 3);
  CHECK(text::width_of("e\u0301") == 1);
  CHECK(text::width_of("\u0E01\u0E31") == 1);  // Thai, with a vowel above.
  CHECK(text::width_of("\u2705") == 2);        // An emoji among narrow symbols.
  CHECK(text::width_of("\U00017000") == 2);    // Tangut.
}

TEST_CASE("what could drive a terminal or hide is spelled out") {
  CHECK(text::printable("é\x1b[2J\n") == R"(é\u{1b}[2J\u{a})");
  CHECK(text::printable(text::encode(0x9B) + text::encode(0x202E) + text::encode(0xE0041)) ==
        R"(\u{9b}\u{202e}\u{e0041})");
  CHECK(text::printable_lines("a\tb\r\n") == "a\tb\\u{d}\n");
  CHECK(text::printable("a\x9B") == "a\uFFFD");
}

TEST_CASE("a cut character is not part of the valid prefix") {
  CHECK(text::valid_prefix("a世") == 4);
  CHECK(text::valid_prefix("a\xE4\xB8") == 1);
  CHECK(text::valid_prefix("") == 0);
}

}  // namespace
}  // namespace ppl

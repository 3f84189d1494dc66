
#include "support/diagnostic.h"
#include "tests/catch.h"

namespace ppl {
namespace {

// The last place where `part` occurs.
Span find(const SourcePtr& source, std::string_view part) {
  const auto begin = static_cast<uint32_t>(source->text.rfind(part));
  return {source, begin, static_cast<uint32_t>(begin + part.size())};
}

// Starts with a newline, so that expected texts line up in raw strings.
std::string shown(const Diagnostic& diagnostic) { return '\n' + render(diagnostic); }

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  return Diagnostic({}, "unknown").suggest(word, candidates).advice;
}

TEST_CASE("a diagnostic shows its labels, notes, help and fix") {
  const auto source =
      make_source({"r.ppl", "recompute {\n  each decoder_layer\n  keep 2 matmul before ad\n}\n"});
  CHECK(shown(Diagnostic(find(source, "ad"), "no op named `{}`", "ad")
                  .label("unknown op")
                  .also(find(source, "decoder_layer"), "ops are looked up here")
                  .note("a note")
                  .suggest("ad", {"matmul", "add"})) == R"(
error: no op named `ad`
 --> r.ppl:3:24
  |
2 |   each decoder_layer
  |        ------------- ops are looked up here
3 |   keep 2 matmul before ad
  |                        ^^ unknown op
  |
note: a note
help: did you mean `add`?
  |
3 |   keep 2 matmul before add
  |                          +
)");
}

TEST_CASE("labels may share a line, lie far apart, or lie in other files") {
  const auto source = make_source({"a.ppl", "first\r\n\n\n\n\n\n\n\n\nf(x,\n y)\n"});
  const auto other = make_source({"b.ppl", "fn g()"});
  CHECK(shown(Diagnostic(find(source, "(x,\n y)"), "wrong")
                  .also(find(other, "g"), "defined")
                  .also(find(source, "f"), "called")
                  .also(find(source, "first"), "")
                  .also({}, "nowhere")) == R"(
error: wrong
  --> a.ppl:10:2
   |
 1 | first
   | -----
...
10 | f(x,
   | - called
   |  ^^^
   |
  ::: b.ppl:1:4
   |
 1 | fn g()
   |    - defined
)");
}

TEST_CASE("carets allow for tabs and wide characters, and control characters are not echoed") {
  const auto source = make_source({"a\x1b.ppl", "\t世é\x1b + 界x"});
  CHECK(shown(Diagnostic(find(source, "界x"), "bad \x07")) == R"(
error: bad \u{7}
 --> a\u{1b}.ppl:1:8
  |
1 |     世é� + 界x
  |            ^^^
)");
}

TEST_CASE("a long line is shown through a window") {
  const auto source = make_source({"a.ppl", std::string(5000, 'a') + "X" + std::string(5000, 'b')});
  CHECK(render(Diagnostic(find(source, "X"), "here")) ==
        "error: here\n --> a.ppl:1:5001\n  |\n1 | ..." + std::string(40, 'a') + "X" +
            std::string(79, 'b') + "...\n  | " + std::string(43, ' ') + "^\n");
}

TEST_CASE("a span with no source prints no place") {
  CHECK(render(Diagnostic({}, "lost").help("look")) == "error: lost\nhelp: look\n");
  CHECK(render(Diagnostic({}, "lost"), true) == "\x1b[1;31merror:\x1b[0m \x1b[1mlost\x1b[0m\n");
}

TEST_CASE("only a near word is suggested") {
  CHECK(suggestion("modle", {"mesh", "model"}) == "did you mean `model`?");
  CHECK(suggestion("gib", {"GB", "GiB"}) == "did you mean `GiB`?");
  CHECK(suggestion("micro_bacth", {"micro_watches", "micro_batch"}) ==
        "did you mean `micro_batch`?");
  CHECK(suggestion("x", {"y"}).empty());
  CHECK(suggestion("train", {"train", "data"}).empty());
  CHECK(suggestion(std::string(1 << 20, 'a'), {std::string(1 << 20, 'a') + "b"}).empty());
}

}  // namespace
}  // namespace ppl

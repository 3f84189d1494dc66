// A .ppl file parses or has an error that can be shown. One that parses can be formatted, for good.

#include "interp/language/format/format.h"
#include "interp/language/syntax/parse.h"
#include "support/diagnostic.h"
#include "tests/fuzz/fuzz.h"

void ppl::test::fuzz(std::string_view input) {
  SourcePtr source;
  try {
    source = make_source({"input.ppl", std::string(input)});
    parse_file(source);
  } catch (const Diagnostic& error) {
    require(render(error).find('\x1b') == std::string::npos, "an error has no escape code");
    return;
  }
  const std::string formatted = format_program(source);
  require(format_program(make_source({"formatted.ppl", formatted})) == formatted,
          "formatting twice changes nothing");
}

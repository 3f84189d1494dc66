#include "interp/tools/testing/junit.h"

#include <algorithm>

#include "interp/tools/pictures/escape.h"

namespace ppl {
namespace {

// Keeps tabs and ends of lines, which a reader would turn into spaces in an attribute.
std::string escaped(std::string_view text, bool in_attribute = true) {
  std::string xml;
  for (size_t at = 0; (at = text.find_first_of("\t\r\n")) != std::string_view::npos;) {
    xml += xml_text(text.substr(0, at));
    xml += text[at] == '\n' && !in_attribute ? "\n" : fmt::format("&#{};", int{text[at]});
    text.remove_prefix(at + 1);
  }
  return xml + xml_text(text);
}

std::string totals(std::span<const TestResult> results) {
  int failures = 0;
  int errors = 0;
  double seconds = 0;
  for (const TestResult& result : results) {
    if (result.failure) ++(result.test ? failures : errors);
    seconds += result.seconds;
  }
  return fmt::format(R"(tests="{}" failures="{}" errors="{}" time="{:.3f}")", results.size(),
                     failures, errors, seconds);
}

std::string test_case(const TestResult& result) {
  const std::string file = escaped(result.file.string());
  const std::string head =
      fmt::format(R"(    <testcase name="{0}" classname="{1}" file="{1}" time="{2:.3f}")",
                  result.test ? escaped(*result.test) : file, file, result.seconds);
  if (!result.failure) return head + "/>\n";
  return fmt::format("{0}>\n      <{1} message=\"{2}\">{3}</{1}>\n    </testcase>\n", head,
                     result.test ? "failure" : "error", escaped(result.failure->headline),
                     escaped(render(*result.failure), false));
}

}  // namespace

std::string junit_xml(std::span<const TestResult> results) {
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
  xml += fmt::format("<testsuites name=\"ppl\" {}>\n", totals(results));
  while (!results.empty()) {
    const auto end = std::ranges::find_if(
        results, [&](const TestResult& result) { return result.file != results[0].file; });
    const std::span suite(results.begin(), end);
    xml += fmt::format("  <testsuite name=\"{}\" {}>\n", escaped(suite[0].file.string()),
                       totals(suite));
    for (const TestResult& result : suite) xml += test_case(result);
    xml += "  </testsuite>\n";
    results = results.subspan(suite.size());
  }
  return xml + "</testsuites>\n";
}

}  // namespace ppl

#include "interp/testing/junit.h"

#include <algorithm>

#include "interp/syntax/unicode.h"

namespace ppl {
namespace {

// XML has no way to write most controls, and a reader turns an attribute's newline into a space.
std::string escaped(std::string_view text, bool in_attribute = true) {
  std::string xml;
  while (!text.empty()) {
    const auto [code, bytes, valid] = unicode::decode(text);
    switch (valid ? code : 0xFFFF) {
      case '<': xml += "&lt;"; break;
      case '>': xml += "&gt;"; break;
      case '&': xml += "&amp;"; break;
      case '"': xml += "&quot;"; break;
      case '\t': xml += "&#9;"; break;
      case '\r': xml += "&#13;"; break;
      case '\n': xml += in_attribute ? "&#10;" : "\n"; break;
      case 0xFFFE:
      case 0xFFFF: xml += unicode::replacement_character; break;
      default: xml += unicode::printable(text.substr(0, bytes));
    }
    text.remove_prefix(bytes);
  }
  return xml;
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

#include "support/files/json.h"

#include <cmath>

#include "support/error.h"
#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl {
namespace {

std::string refusal(const std::string& text) {
  const test::Scratch scratch;
  return scratch.failure<RunError>([&] { read_json_file(scratch.write("a.json", text)); });
}

TEST_CASE("JSON keeps its order and its kinds of number") {
  const test::Scratch scratch;
  const std::string text = R"({"z":[1,-2,3.0,null],"a":{"b":true,"c":"é"},"e":{}})";
  CHECK(read_json_file(scratch.write("a.json", "\xEF\xBB\xBF" + text + "\r\n")).dump() == text);
}

TEST_CASE("JSON may hold the numbers that Python writes") {
  const auto json = parse_json(R"([NaN,0,Infinity,{"NaN\"":-Infinity},"\\","NaN",7])", "a");
  CHECK(std::isnan(json[0].get<double>()));
  CHECK(json[2] == INFINITY);
  CHECK(json[3]["NaN\""] == -INFINITY);
  CHECK(json.dump() == R"([null,0,null,{"NaN\"":null},"\\","NaN",7])");
  CHECK(parse_json("Infinity", "a") == INFINITY);
  for (const char* text : {"[1NaN]", "[NaN5]", "[-NaN]", "{NaN: 1}", "[nan]"})
    CHECK_THAT(refusal(text), testing::contains("not JSON"));
}

TEST_CASE("bad JSON is refused with its place") {
  CHECK(refusal("{\n \"é\": 1,}") ==
        "DIR/a.json:2:9: not JSON: unexpected '}'; expected string literal");
  CHECK(refusal("[1") == "DIR/a.json:1:3: not JSON: unexpected end of input; expected ']'");
  CHECK(refusal("\xEF\xBB\xBF[x]") == "DIR/a.json:1:2: not JSON: invalid literal");
  CHECK(refusal("[1e999]") == "DIR/a.json:1:6: not JSON: a number is out of range");
  CHECK(refusal(R"({"a": 1, "a": 2})") == R"(DIR/a.json:1:12: the key "a" appears twice)");
  CHECK_THAT(
      refusal(std::string("{}\0x", 4)),
      Catch::Matchers::StartsWith("DIR/a.json:1:3: not UTF-8 text: it has a NUL byte; save"));
  CHECK_THAT(refusal("[\n\"caf\xE9\"]"),
             Catch::Matchers::StartsWith("DIR/a.json:2:5: not UTF-8 text: it has the byte 0xE9"));
  CHECK_THAT(refusal(""),
             Catch::Matchers::StartsWith("DIR/a.json:1:1: not JSON: unexpected end of input"));
}

TEST_CASE("JSON is bounded in nesting and size") {
  CHECK(refusal(std::string(100, '[') + std::string(100, ']')) == "no error");
  CHECK(refusal(std::string(100'000, '[')) == "DIR/a.json:1:101: nested more than 100 levels deep");

  const test::Scratch scratch;
  const auto file = scratch.write("a.json", "");
  std::filesystem::resize_file(file, max_json_bytes + 1);
  CHECK(scratch.failure<RunError>([&] { read_json_file(file); }) ==
        "`DIR/a.json` is too long for a JSON file: 100000001 bytes, and the limit is 100000000");
  CHECK(scratch.failure<RunError>([&] { read_json_file(scratch.path()); }) ==
        "can't read `DIR`: it is a directory");
}

}  // namespace
}  // namespace ppl

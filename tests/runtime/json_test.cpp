#include "runtime/files/json.h"

#include "runtime/error.h"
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

TEST_CASE("bad JSON is refused with its place") {
  CHECK(refusal("{\n \"é\": 1,}") ==
        "DIR/a.json:2:9: not JSON: unexpected '}'; expected string literal");
  CHECK(refusal("[1") == "DIR/a.json:1:3: not JSON: unexpected end of input; expected ']'");
  CHECK(refusal("\xEF\xBB\xBF[x]") == "DIR/a.json:1:2: not JSON: invalid literal");
  CHECK(refusal("[1e999]") == "DIR/a.json:1:6: not JSON: a number is out of range");
  CHECK(refusal(R"({"a": 1, "a": 2})") == R"(DIR/a.json:1:12: the key "a" appears twice)");
  CHECK(refusal(std::string("{}\0x", 4)) ==
        "DIR/a.json:1:3: not JSON: a NUL byte, as in a binary or UTF-16 file");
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

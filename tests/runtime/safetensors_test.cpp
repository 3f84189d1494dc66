#include "runtime/checkpoint/safetensors.h"

#include <cmath>

#include "support/error.h"
#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl {
namespace {

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, int begin,
                  int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, dtype,
                     shape, begin, end);
}

std::string file_of(const std::string& entries, const std::string& data) {
  const std::string header = "{" + entries + "}  ";
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::vector<float> floats(const StoredTensor& tensor, int64_t first = 0) {
  std::vector<float> values(count_elements(tensor.shape) - first);
  open_floats(tensor)(first, values);
  return values;
}

std::string refusal_of_file(const test::Scratch& folder) {
  return folder.failure<RunError>([&] { list_safetensors(folder.path()); });
}

// What follows the file's name in the error.
std::string refusal_of_file(const std::string& contents) {
  const test::Scratch folder;
  folder.write("model.safetensors", contents);
  const std::string message = refusal_of_file(folder);
  const std::string name = "DIR/model.safetensors";
  REQUIRE_THAT(message, testing::contains(name));
  return message.substr(message.find_first_not_of("`: ", message.find(name) + name.size()));
}

TEST_CASE("tensors of each float type are listed and read") {
  const test::Scratch folder;
  folder.write(
      "model.safetensors",
      file_of(R"("__metadata__":{"format":"pt"},)" + entry("b", "BF16", "[2]", 16, 20) + "," +
                  entry("f", "F32", "[2,2]", 0, 16) + "," + entry("empty", "F32", "[0,3]", 16, 16) +
                  "," + entry("d", "F64", "[]", 20, 28) + "," +
                  entry("mask", "BOOL", "[1]", 28, 29),
              bytes_of<float>({1, 2, 3, 4}) + bytes_of<uint16_t>({0x3FC0, 0xC000}) +
                  bytes_of<double>({0.1}) + "\1"));
  const StoredTensors tensors = list_safetensors(folder.path());
  CHECK(tensors.size() == 5);
  CHECK(tensors.at("f").shape == Shape{2, 2});
  CHECK(floats(tensors.at("f"), 1) == std::vector<float>{2, 3, 4});
  CHECK(floats(tensors.at("b")) == std::vector<float>{1.5, -2});
  CHECK(floats(tensors.at("d")) == std::vector{0.1F});
  CHECK(floats(tensors.at("empty")).empty());
  CHECK_FALSE(holds_floats(tensors.at("mask")));
  CHECK_THROWS_AS(floats(tensors.at("mask")), RunError);
  CHECK_THROWS_AS(floats(tensors.at("f"), -1), RunError);

  std::filesystem::resize_file(tensors.at("f").file, tensors.at("f").offset + 4);
  CHECK(folder.failure<RunError>([&] { floats(tensors.at("f")); }) ==
        "can't read `DIR/model.safetensors`: it has become shorter");
}

TEST_CASE("every fp16 value is widened exactly") {
  std::vector<uint16_t> all(65536);
  std::iota(all.begin(), all.end(), 0);
  const test::Scratch folder;
  folder.write("model.safetensors",
               file_of(entry("h", "F16", "[65536]", 0, 131072), bytes_of(all)));
  const std::vector<float> values = floats(list_safetensors(folder.path()).at("h"));

  CHECK(std::count_if(all.begin(), all.end(), [&](int bits) {
          const int exponent = bits >> 10 & 31;
          const int fraction = bits & 1023;
          const float value = values[bits];
          if (std::signbit(value) != (bits >= 0x8000)) return true;
          if (exponent == 31) return fraction == 0 ? !std::isinf(value) : !std::isnan(value);
          return std::abs(value) != (exponent == 0 ? std::ldexp(fraction, -24)
                                                   : std::ldexp(1024 + fraction, exponent - 25));
        }) == 0);
}

TEST_CASE("a file that is not whole safetensors is refused") {
  const std::string whole = file_of(entry("w", "U8", "[4]", 0, 4), "abcd");
  CHECK(refusal_of_file("abc") == "is damaged: it has only 3 bytes");
  CHECK(refusal_of_file("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n") ==
        "is a Git LFS pointer: run `git lfs pull` in its folder");
  CHECK(refusal_of_file("<!DOCTYPE html>") ==
        "is not a safetensors file: it doesn't start with a header");
  CHECK(refusal_of_file(bytes_of<uint64_t>({2}) + "[]") ==
        "is not a safetensors file: it doesn't start with a header");
  CHECK(refusal_of_file(whole.substr(0, 20)) == "is cut short: it ends inside its header");
  CHECK(refusal_of_file(whole.substr(0, whole.size() - 1)) ==
        "is cut short: its tensors need 4 bytes, and it holds 3");
  CHECK(refusal_of_file(whole + "ef") == "is damaged: 2 bytes follow its last tensor");
}

TEST_CASE("a header that contradicts itself is refused") {
  const auto cause = [](const std::string& entries) {
    return refusal_of_file(file_of(entries, "abcd"));
  };
  const std::string a = entry("a", "U8", "[2]", 0, 2) + ",";
  CHECK(cause(a + entry("a", "U8", "[2]", 2, 4)) == R"(1:56: the key "a" appears twice)");
  CHECK(cause(a + entry("b", "U8", "[3]", 1, 4)) == R"(is damaged: tensor "b" overlaps another)");
  CHECK(cause(a + entry("b", "U8", "[1]", 3, 4)) ==
        R"(is damaged: tensor "b" follows a gap in the data)");
  CHECK(cause(entry("w", "F32", "[2]", 0, 4)) ==
        R"(is damaged: tensor "w" needs 8 bytes, and has 4)");
  CHECK(cause(entry("w", "F32", "[4611686018427387905]", 0, 4)) ==
        R"(is damaged: tensor "w" has a shape whose size overflows)");
  CHECK(cause(entry("w", "F33", "[1]", 0, 4)) == R"(tensor "w" has the unknown dtype "F33")");
  CHECK(cause(entry("w", "U8", "[4]", 4, 0)) ==
        R"(is damaged: tensor "w" has no valid data_offsets)");
  CHECK(cause(R"("w":3)") == R"(is damaged: tensor "w" has no dtype)");
  CHECK(cause(R"("__metadata__":{"n":1})") ==
        "is damaged: its __metadata__ must map names to strings");
  for (const char* shape : {"[-4]", "[4.0]", "4", "[18446744073709551615]"}) {
    CHECK(cause(entry("w", "U8", shape, 0, 4)) == R"(is damaged: tensor "w" has no valid shape)");
  }
}

TEST_CASE("an index gathers shards") {
  const test::Scratch folder;
  folder.write("1.st", file_of(entry("a", "F32", "[]", 0, 4), bytes_of<float>({1})));
  folder.write("2.st", file_of(entry("b", "F32", "[]", 0, 4), bytes_of<float>({2})));
  const auto with_b_in = [&](const std::string& shard) {
    folder.write("model.safetensors.index.json",
                 R"({"weight_map":{"a":"1.st","b":)" + shard + "}}");
    return refusal_of_file(folder);
  };
  const std::string index = "`DIR/model.safetensors.index.json` ";
  CHECK(with_b_in(R"("3.st")") == index + R"(puts tensor "b" in "3.st", which is missing)");
  CHECK(with_b_in(R"("1.st")") == index + R"(puts tensor "b" in "1.st", which doesn't hold it)");
  CHECK(with_b_in(R"("../2.st")") ==
        index + R"(puts tensor "b" in "../2.st", which is outside the folder)");
  CHECK_THAT(with_b_in('"' + (folder.path() / "2.st").string() + '"'),
             Catch::Matchers::EndsWith("outside the folder"));
  CHECK(with_b_in("2") == index + R"(is damaged: tensor "b" has no file name)");
  REQUIRE(with_b_in(R"("2.st")") == "no error");
  CHECK(floats(list_safetensors(folder.path()).at("b")) == std::vector{2.0F});

  folder.write("model.safetensors.index.json", "[]");
  CHECK(refusal_of_file(folder) == index + "is damaged: it has no weight_map");
}

TEST_CASE("a folder without safetensors says what it has") {
  const test::Scratch folder;
  CHECK(refusal_of_file(folder) ==
        "`DIR` holds neither model.safetensors nor model.safetensors.index.json: download the "
        "weights, or start from fresh ones with `from_config`");
  folder.write("pytorch_model.bin", "");
  CHECK(refusal_of_file(folder) ==
        "`DIR` has its weights only in PyTorch's pickle format: convert them to safetensors");
  CHECK(folder.failure<RunError>([&] { list_safetensors(folder.path() / "no"); }) ==
        "can't read the folder `DIR/no`: No such file or directory");
}

}  // namespace
}  // namespace ppl

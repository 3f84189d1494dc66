#include "support/source.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "support/diagnostic.h"
#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl {
namespace {

using namespace std::string_literals;

std::string refusal(const std::string& text) {
  try {
    make_source({"t", text});
  } catch (const Diagnostic& error) {
    CHECK(render(error).size() < 500);
    return describe(error.primary.span) + ' ' + error.headline;
  }
  return "no error";
}

TEST_CASE("text that is not UTF-8 is refused with a place") {
  CHECK(refusal("a\né\xE9z") == "t:2:2 this is not UTF-8 text: it has the byte 0xE9");
  CHECK(refusal("\xC0\x80") == "t:1:1 this is not UTF-8 text: it has the byte 0xC0");
  CHECK(refusal("\xED\xA0\x80") == "t:1:1 this is not UTF-8 text: it has the byte 0xED");
  CHECK(refusal("\xF4\x90\x80\x80") == "t:1:1 this is not UTF-8 text: it has the byte 0xF4");
  CHECK(refusal("a\xE4\xB8") == "t:1:2 this is not UTF-8 text: it has the byte 0xE4");
  CHECK(refusal("\xFF\xFEl\0"s) == "t:1:1 this is not UTF-8 text: it has the byte 0xFF");
  CHECK(refusal("l\0e\0t\0"s) == "t:1:2 this is not UTF-8 text: it has a NUL byte");
}

TEST_CASE("a source holds at most 4 MiB") {
  CHECK(refusal(std::string(4 << 20, ' ')) == "no error");
  CHECK(refusal(std::string((4 << 20) + 1, ' ')) == "t:1:4194305 `t` is longer than 4 MiB");
}

TEST_CASE("a file is read without its byte-order mark") {
  const test::Scratch scratch;
  const SourcePtr source = read_source(scratch.write("a.ppl", "\xEF\xBB\xBFlet"));
  CHECK(source->text == "let");
  CHECK(source->directory == scratch.path());
}

TEST_CASE("what is not a program's file is refused at once") {
  const test::Scratch scratch;
  const auto failure = [&](const std::filesystem::path& path) {
    return scratch.failure<Diagnostic>([&] { read_source(path); });
  };
  REQUIRE(mkfifo((scratch.path() / "fifo").c_str(), 0600) == 0);
  CHECK(failure(scratch.path() / "no") == "can't read `DIR/no`: No such file or directory");
  CHECK(failure(scratch.path()) == "can't read `DIR`: it is a directory");
  CHECK(failure(scratch.path() / "fifo") ==
        "can't read `DIR/fifo`: nothing was written to this pipe");
  CHECK(failure("/dev/zero") == "`/dev/zero` is longer than 4 MiB");
}

TEST_CASE("a program may come through a pipe") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  REQUIRE(write(ends[1], "let", 3) == 3);
  close(ends[1]);
  const SourcePtr source = read_source("/dev/fd/" + std::to_string(ends[0]));
  close(ends[0]);
  CHECK(source->text == "let");
  CHECK(source->directory.empty());
}

}  // namespace
}  // namespace ppl

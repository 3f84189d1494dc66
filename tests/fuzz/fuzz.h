#pragma once

// A fuzzer defines fuzz(). Only the errors that a parser documents may be caught there: any other
// exception ends the process, and counts as a finding.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "tests/scratch.h"

namespace ppl::test {

void fuzz(std::string_view input);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this doesn't hold: %s\n", what);
  std::abort();
}

// Takes the input's next part. seeds.py joins parts in the same way.
inline std::string_view take_part(std::string_view& input) {
  constexpr std::string_view separator = "~|~|";
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(input.size(), part.size() + separator.size()));
  return part;
}

// A folder in which each of these files has a part of the input, or is absent if that is empty.
inline const std::filesystem::path& unpack(std::string_view input,
                                           std::initializer_list<const char*> names) {
  static const Scratch scratch;
  for (const char* name : names) {
    std::filesystem::remove(scratch.path() / name);
    if (const std::string_view part = take_part(input); !part.empty()) scratch.write(name, part);
  }
  return scratch.path();
}

}  // namespace ppl::test

// NOLINTNEXTLINE(misc-definitions-in-headers): each fuzzer is one source.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ppl::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

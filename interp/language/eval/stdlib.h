#pragma once

#include <span>
#include <string_view>

namespace ppl {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

// The files of stdlib/, which the build writes into the binary.
std::span<const EmbeddedFile> stdlib_files();

}  // namespace ppl

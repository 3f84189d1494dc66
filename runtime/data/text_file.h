#pragma once

#include <string>

#include "runtime/files/input_file.h"

namespace ppl {

// What the file is, and what to do with it, if it starts with the mark of something other than
// UTF-8: "in UTF-16: convert it with ...". Otherwise empty.
std::string_view kind_by_mark(const InputFile& file);

// A file of UTF-8, read from start to end, without its byte-order mark. Anything else is a
// RunError that says what the file is instead.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path);

  // Appends some whole characters, unless none are left.
  bool read_more(std::string& text);

 private:
  InputFile file_;
  int64_t offset_ = 0;
  int64_t line_ = 1;
};

}  // namespace ppl

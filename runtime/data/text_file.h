#pragma once

#include <memory>
#include <string>

#include "support/files/input_file.h"

struct archive;
struct gzFile_s;

namespace ppl {

// A file's bytes, from start to end, and unpacked if it is compressed or an archive of one file.
// Every failure is a RunError.
class UnpackedFile {
 public:
  explicit UnpackedFile(const std::filesystem::path& path);
  UnpackedFile(const UnpackedFile&) = delete;
  UnpackedFile& operator=(const UnpackedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Appends some bytes, unless none are left.
  bool read_more(std::string& bytes);

 private:
  static ssize_t read_block(archive* reader, void* file, const void** block);
  bool next_member();
  RunError damage() const;

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;
  std::string block_;  // What the one has read for the other.
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  bool open_ = false;
};

// The same as UTF-8, without its byte-order mark. Anything else is refused, with the place.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path) : file_(path) {}

  // Appends some whole characters, unless none are left.
  bool read_more(std::string& out);

 private:
  UnpackedFile file_;
  std::string unchecked_;
  int64_t offset_ = 0;
  int64_t line_ = 1;
};

}  // namespace ppl

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "support/error.h"
#include "support/files/descriptor.h"

namespace ppl {

// The system can't read a file that is there. That may pass, and says nothing of its contents.
struct ReadFault : RunError {
  using RunError::RunError;
};

// A regular file, read at any offset by any thread. Every failure is a RunError that names it.
//
// It is read, not mapped: resident memory doesn't grow with the file, and one that shrinks during
// a run gives an error where a mapping would give SIGBUS.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }  // When it was opened.

  // Fills `out`. Allocates nothing.
  void read(int64_t offset, std::span<std::byte> out) const;

  std::string read_text(int64_t offset, int64_t bytes) const;

  // Gives up the descriptor, of which a process has few. Each read then opens the file anew.
  void release() { descriptor_ = Descriptor(); }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

}  // namespace ppl

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "runtime/error.h"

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
  class Descriptor {
   public:
    Descriptor() = default;
    explicit Descriptor(const std::filesystem::path& path);
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
      std::swap(number_, other.number_);
      return *this;
    }
    ~Descriptor();

    int number() const { return number_; }

   private:
    int number_ = -1;
  };

  std::filesystem::path path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

}  // namespace ppl

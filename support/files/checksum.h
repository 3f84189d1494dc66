#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace ppl {

// XXH64, of bytes that come in parts.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  Checksum& add(std::span<const std::byte> bytes);

  // Sixteen hex digits, as `xxhsum` prints them.
  std::string text() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Its text(), for all of a file. Throws RunError.
std::string checksum_of_file(const std::filesystem::path& path);

}  // namespace ppl

#pragma once

#include <cstddef>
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

}  // namespace ppl

#include "support/files/checksum.h"

#include <fmt/format.h>

#define XXH_STATIC_LINKING_ONLY  // For the size of its state.
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "support/files/input_file.h"

namespace ppl {

struct Checksum::State : XXH64_state_t {};

Checksum::Checksum() : state_(std::make_unique<State>()) { XXH64_reset(state_.get(), 0); }

Checksum::~Checksum() = default;

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  XXH64_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Checksum::text() const { return fmt::format("{:016x}", XXH64_digest(state_.get())); }

std::string checksum_of_file(const std::filesystem::path& path) {
  const InputFile file(path);
  Checksum checksum;
  std::vector<std::byte> buffer(size_t{1} << 20);
  for (int64_t offset = 0; offset < file.size(); offset += std::ssize(buffer)) {
    buffer.resize(std::min(std::ssize(buffer), file.size() - offset));
    file.read(offset, buffer);
    checksum.add(buffer);
  }
  return checksum.text();
}

}  // namespace ppl

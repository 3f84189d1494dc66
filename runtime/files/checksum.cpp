#include "runtime/files/checksum.h"

#include <fmt/core.h>

#define XXH_STATIC_LINKING_ONLY  // For the size of its state.
#include <xxhash.h>

namespace ppl {

struct Checksum::State : XXH64_state_t {};

Checksum::Checksum() : state_(std::make_unique<State>()) { XXH64_reset(state_.get(), 0); }

Checksum::~Checksum() = default;

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  XXH64_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Checksum::text() const { return fmt::format("{:016x}", XXH64_digest(state_.get())); }

}  // namespace ppl

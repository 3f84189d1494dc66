#pragma once

#include <cstddef>

#include "runtime/device.h"

namespace ppl {

// One rank's link to the others. Each call puts its work on `stream`, and may block the host until
// the peers make the matching call.
class Transport : public Resource {
 public:
  virtual void send(Stream& stream, int peer, const std::byte* from, int64_t bytes) = 0;
  virtual void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) = 0;

  // `to` gets every rank's `bytes`, in rank order.
  virtual void all_gather(Stream& stream, const std::byte* from, std::byte* to, int64_t bytes) = 0;
};

}  // namespace ppl

#pragma once

#include <string>
#include <string_view>

#include "runtime/devices/device.h"

namespace ppl {

// Carries short messages, in order, between rank 0 and each of the other processes.
// Both calls may sleep until the peer makes the other, and throw RunError.
class Mailbox : public Resource {
 public:
  virtual void send(int peer, std::string_view message) = 0;
  virtual std::string receive(int peer) = 0;
};

}  // namespace ppl

#pragma once

// A device is memory, streams, events and kernel launches, with CUDA's semantics.

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/kernel.h"

namespace ppl {

// Something that a device made, and that only it looks into.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

// A point in a stream's order.
class Event : public Resource {};

// A kernel that is ready to launch.
class Routine : public Resource {};

class Arena : public Resource {
 public:
  virtual std::byte* base() const = 0;
};

// Runs its work in order, and in no order with other streams but what events give. Only
// synchronize() waits for the work. Nothing here allocates, and one host thread drives a stream.
class Stream : public Resource {
 public:
  virtual void launch(const Routine& routine, std::span<std::byte* const> operands,
                      std::byte* workspace, const Moment& moment) = 0;

  // Either side may be host memory, which must stay as it is until the copy has run.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  virtual void record(Event& event) = 0;

  // Waits for the event's latest record before this call.
  virtual void wait(const Event& event) = 0;

  // Throws if any of the work has failed.
  virtual void synchronize() = 0;
};

// A device outlives what it makes.
class Device : public Resource {
 public:
  // Zeroed, resident and aligned to 256 bytes. Throws RunError if it can't be had.
  virtual std::unique_ptr<Arena> allocate(int64_t bytes) = 0;

  virtual std::unique_ptr<Routine> prepare(const Kernel& kernel) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
};

}  // namespace ppl

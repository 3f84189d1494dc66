#pragma once

// A device is memory, streams, events and kernel launches, with CUDA's semantics.

#include <atomic>
#include <cstddef>
#include <functional>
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
class Event : public Resource {
 public:
  // Whether all before its latest record has run; true if there is none. Any thread may ask, also
  // during a record, and it never waits for the device. Throws if the device has failed.
  virtual bool reached() const = 0;
};

// The times at which a device's streams passed some numbered marks.
class Stopwatch : public Resource {
 public:
  // On the host's steady clock, for a mark that its stream is known to have passed. A GPU counts
  // from mark 0, so that is set first, and on an idle stream.
  virtual double seconds(size_t mark) const = 0;
};

// A kernel that is ready to launch.
class Routine : public Resource {};

class Arena : public Resource {
 public:
  virtual std::byte* base() const = 0;
};

// A way out of work that has been issued, and is no longer wanted.
struct Dropping {
  const std::atomic<bool>* when = nullptr;
  float* spoiled = nullptr;  // In the device's arena. It becomes NaN if anything is dropped.
};

// Runs its work in order, and in no order with other streams but what events give. Only
// synchronize() waits for the work. Nothing here allocates, and one host thread drives a stream.
class Stream : public Resource {
 public:
  virtual void launch(const Routine& routine, std::span<std::byte* const> operands,
                      std::byte* workspace, const LaunchContext& context) = 0;

  // Lets the stream drop the launches that follow, if `when` is set as their turn comes. Those that
  // make integers still run, since other ranks may take them as indices. Only a CPU can.
  virtual void allow_dropping(Dropping /*dropping*/) {}

  // Either side may be in a host arena, which must stay as it is until the copy has run, or in the
  // arena of another device of this kind.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  virtual void clear(std::byte* to, int64_t bytes) = 0;

  // `terms` holds `parts` packed arrays of `count` fp32 or bf16 elements. `to` gets their sum,
  // which is taken in order, in fp32, and rounded once. Both are in this device's arenas, and
  // apart.
  virtual void sum(std::byte* to, const std::byte* terms, int parts, int64_t count,
                   DType dtype) = 0;

  // They name the work between them, for a profiler. The name need not outlive the call.
  virtual void begin(const char* name) = 0;
  virtual void end() = 0;

  // Of an event or a stopwatch that this stream's device made.
  virtual void record(Event& event) = 0;
  virtual void mark(Stopwatch& stopwatch, size_t mark) = 0;

  // Waits for the event's latest record before this call. It may be another device's.
  virtual void wait(const Event& event) = 0;

  // Throws if any of the work has failed.
  virtual void synchronize() = 0;
};

// A GPU starts a communication stream's work first, since a peer is waiting for it.
enum class Purpose : uint8_t { compute, communication };

// A device outlives what it makes. Any thread may use it, one at a time.
class Device : public Resource {
 public:
  static constexpr int alignment = 256;

  // Zeroed, resident and aligned. Throws RunError if it can't be had.
  virtual std::unique_ptr<Arena> allocate(int64_t bytes) = 0;

  // Likewise, but on the host. Every device of this kind copies to and from it without waiting.
  virtual std::unique_ptr<Arena> allocate_host(int64_t bytes) = 0;

  // Each operand's address will be a multiple of its entry in `alignments`: a power of two, from
  // its element's size up to `alignment`.
  virtual std::unique_ptr<Routine> prepare(const Kernel& kernel,
                                           std::span<const int> alignments) = 0;

  // Whether a routine's first launch may wait for other streams, and so for a transfer that waits
  // for it. If so, every routine must be launched once before any communication.
  virtual bool loads_code_lazily() const = 0;

  // Makes one routine, with no operands, of all that `launches` launches on the stream, and runs
  // none of it. Each kernel keeps its addresses and its context. Null if the device has no use for
  // that. It may allocate, so it too comes before any communication.
  virtual std::unique_ptr<Routine> capture(Stream& /*stream*/,
                                           const std::function<void()>& /*launches*/) {
    return nullptr;
  }

  virtual std::unique_ptr<Stream> make_stream(Purpose purpose) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual std::unique_ptr<Stopwatch> make_stopwatch(size_t marks) = 0;
};

}  // namespace ppl

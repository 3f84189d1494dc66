#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device.h"
#include "runtime/plan.h"
#include "runtime/transport.h"

namespace ppl {

// Carries out one rank's plan. It decides nothing, and after construction allocates nothing.
class Executor {
 public:
  Executor(const RankPlan& plan, Device& device, Transport& transport);

  // Both wait for the copy.
  void write(int64_t address, std::span<const float> values);
  void read(int64_t address, std::span<float> values);

  void set_up();

  // Issues a whole step, together with the other ranks, and then waits for it.
  void step(const Batch& batch, Moment moment);

 private:
  // For each action of a body; null for an upload.
  using Routines = std::vector<std::unique_ptr<Routine>>;

  std::byte* at(int64_t address) const { return arena_->base() + address; }
  void run(const Body& body, const Routines& routines, std::span<const int64_t> slots,
           const Batch* batch, const Moment& moment);
  void start(const Transfer& transfer);

  const RankPlan& plan_;
  Transport& transport_;
  std::unique_ptr<Arena> arena_;
  Routines setup_;
  std::vector<Routines> bodies_;
  std::vector<std::unique_ptr<Event>> events_;
  std::unique_ptr<Event> issued_;
  // Streams come last, so they drain before anything that their work uses is destroyed.
  std::unique_ptr<Stream> compute_;
  // One for each peer and direction: a transfer that waits holds up no other.
  std::map<std::pair<int32_t, Transfer::Direction>, std::unique_ptr<Stream>> channels_;
};

}  // namespace ppl

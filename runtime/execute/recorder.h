#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/plan/plan.h"
#include "support/scoped.h"

namespace ppl {

// When a device really did a part of a step, in seconds of the host's steady clock.
struct Lap {
  static constexpr int32_t whole = -1;

  int32_t instruction = 0;  // In RankPlan::step.
  int32_t action = whole;   // In the body of that instruction's job.
  double start = 0;
  double end = 0;
};

// A step has no more: one for each instruction, and for each collective, wait and Repeat inside a
// job.
int64_t most_laps(const RankPlan& plan);

// Times one rank's steps. It only adds marks to the streams, so the work and its order stay as they
// are. Outside a step, and while it is switched off, it adds nothing.
class Recorder {
 public:
  // Between steps.
  void switch_on(Device& device, const RankPlan& plan);
  void switch_off() { *this = {}; }

  // They go around a step, whose compute stream starts idle.
  void start(Stream& compute);
  void stop() { running_ = false; }

  // The laps that follow are this instruction's.
  void enter(size_t instruction) { instruction_ = static_cast<int32_t>(instruction); }

  // Makes a lap of what `enqueue` puts on the stream.
  template <typename Enqueue>
  void time(Stream& stream, int64_t action, Enqueue enqueue) {
    if (!running_) return enqueue();
    const size_t lap = laps_.size();
    laps_.push_back({instruction_, static_cast<int32_t>(action)});
    stream.mark(*stopwatch_, 2 * lap + 1);
    enqueue();
    stream.mark(*stopwatch_, 2 * lap + 2);
  }

  // The same, with no laps inside it.
  template <typename Enqueue>
  void time_as_one(Stream& stream, int64_t action, Enqueue enqueue) {
    time(stream, action, [&] {
      const Scoped paused(running_, false);
      enqueue();
    });
  }

  // Of the last step, which must have ended on every stream. They are in the plan's order.
  std::vector<Lap> laps() const;

 private:
  std::unique_ptr<Stopwatch> stopwatch_;
  std::vector<Lap> laps_;  // Without their times.
  int32_t instruction_ = 0;
  bool running_ = false;
};

}  // namespace ppl

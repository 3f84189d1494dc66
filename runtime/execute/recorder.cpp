#include "runtime/execute/recorder.h"

#include <algorithm>

namespace ppl {

int64_t most_laps(const RankPlan& plan) {
  std::vector<int64_t> inside(plan.bodies.size());
  std::ranges::transform(plan.bodies, inside.begin(), [](const Body& body) {
    return std::ranges::count_if(body.actions, [](const Action& action) {
      return std::holds_alternative<Start>(action) || std::holds_alternative<Await>(action) ||
             std::holds_alternative<Repeat>(action);
    });
  });
  int64_t laps = std::ssize(plan.step);
  for (const Instruction& instruction : plan.step) {
    if (const auto* run = std::get_if<Run>(&instruction)) laps += inside[run->body];
  }
  return laps;
}

void Recorder::switch_on(Device& device, const RankPlan& plan) {
  const int64_t laps = most_laps(plan);
  laps_.reserve(laps);
  stopwatch_ = device.make_stopwatch(2 * laps + 1);
}

void Recorder::start(Stream& compute) {
  if (!stopwatch_) return;
  laps_.clear();
  compute.mark(*stopwatch_, 0);
  running_ = true;
}

std::vector<Lap> Recorder::laps() const {
  std::vector<Lap> laps = laps_;
  for (size_t lap = 0; lap < laps.size(); ++lap) {
    laps[lap].start = stopwatch_->seconds(2 * lap + 1);
    laps[lap].end = stopwatch_->seconds(2 * lap + 2);
  }
  return laps;
}

}  // namespace ppl

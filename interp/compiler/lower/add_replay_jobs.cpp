#include "interp/compiler/lower/add_replay_jobs.h"

namespace ppl {

void add_replay_jobs(RankPlan& plan) {
  std::vector<Instruction> step;
  std::vector<bool> receives(plan.events);  // Whether each event's latest use was a receive.
  for (Instruction& instruction : plan.step) {
    if (const auto* start = std::get_if<Start>(&instruction)) {
      receives[start->event] = start->transfer()->direction == Transfer::Direction::receive;
    }
    if (const auto* run = std::get_if<Run>(&instruction);
        run && plan.bodies[run->body].replay_actions > 0) {
      auto at = step.end();
      while (std::holds_alternative<Await>(at[-1]) && receives[std::get<Await>(at[-1]).event]) --at;
      Run early = *run;
      early.job.kind = JobKind::replay;
      step.emplace(at, std::move(early));
    }
    step.push_back(std::move(instruction));
  }
  plan.step = std::move(step);
}

}  // namespace ppl

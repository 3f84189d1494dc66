#include "runtime/execute/stall.h"

#include <fmt/format.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "runtime/execute/watchdog.h"
#include "runtime/links/topology.h"
#include "support/overloaded.h"

namespace ppl {
namespace {

using Direction = Transfer::Direction;

bool is_transfer(const Instruction& instruction, Direction direction, int peer) {
  const Transfer* transfer = transfer_of(instruction);
  return transfer && transfer->direction == direction && transfer->peer == peer;
}

// The last job that the sender runs before its send to `receiver` that has this number, from 0.
Job job_behind(const RankPlan& sender, int receiver, int64_t number) {
  Job last;
  for (const Instruction& instruction : sender.step) {
    const auto* run = std::get_if<Run>(&instruction);
    if (run && !runs_beside(run->job.kind)) last = run->job;
    if (is_transfer(instruction, Direction::send, receiver) && number-- == 0) break;
  }
  return last;
}

std::string describe_transfer(const Plan& plan, int rank, size_t index) {
  const RankPlan& own = plan.program_of(rank);
  const std::span step(own.step);
  const Transfer& transfer = *transfer_of(step[index]);
  const int64_t number = std::ranges::count_if(step.first(index), [&](const Instruction& earlier) {
    return is_transfer(earlier, transfer.direction, transfer.peer);
  });
  const int peer = plan.mesh.rank_at(transfer.peer, rank);
  if (transfer.direction == Direction::receive) {
    const auto pipeline_rank = static_cast<int>(plan.mesh.pipeline_axis().coordinate(rank));
    return fmt::format("{} from rank {}",
                       name_of(job_behind(plan.ranks[transfer.peer], pipeline_rank, number)), peer);
  }
  return fmt::format("an acknowledgement of {} from rank {}",
                     name_of(job_behind(own, transfer.peer, number)), peer);
}

// The other ranks of this one's groups on the axes.
std::string describe_partners(const std::set<MeshAxis>& axes, int rank) {
  constexpr size_t most_named = 8;
  std::set<int> others;
  for (const MeshAxis axis : axes) {
    for (const int member : group_of(axis, rank)) others.insert(member);
  }
  others.erase(rank);
  if (others.size() > most_named) {
    return fmt::format("{} ranks between {} and {}", others.size(), *others.begin(),
                       *others.rbegin());
  }
  return fmt::format("rank{} {}", others.size() == 1 ? "" : "s", fmt::join(others, ", "));
}

std::string describe_run(const RankPlan& plan, int rank, const Run& run) {
  const std::set<MeshAxis> axes = axes_of(plan.bodies[run.body]);
  if (axes.empty()) return fmt::format("its own job {} to end", name_of(run.job));
  if (run.job.kind == JobKind::measure_gradient)
    return "the gradient norm from " + describe_partners(axes, rank);
  return fmt::format("the collectives of job {} with {}", name_of(run.job),
                     describe_partners(axes, rank));
}

bool starts_collective(const Body& body, int32_t event) {
  return std::ranges::any_of(body.actions, [&](const Action& action) {
    const auto* call = std::get_if<Start>(&action);
    return call && call->event == event;
  });
}

std::string describe_await(const Plan& plan, int rank, size_t await, int32_t event) {
  const RankPlan& own = plan.program_of(rank);
  for (size_t index = await;; --index) {
    const auto* transfer = std::get_if<Start>(&own.step[index]);
    if (transfer && transfer->event == event) return describe_transfer(plan, rank, index);
    const auto* run = std::get_if<Run>(&own.step[index]);
    if (run && starts_collective(own.bodies[run->body], event))
      return describe_run(own, rank, *run);
  }
}

}  // namespace

std::string describe_stall(const Plan& plan, int rank, size_t instruction, std::string_view time) {
  const RankPlan& own = plan.program_of(rank);
  const std::string what = std::visit(
      Overloaded{
          [&](const Run& run) { return describe_run(own, rank, run); },
          [&](const Start&) { return describe_transfer(plan, rank, instruction); },
          [&](const Await& await) { return describe_await(plan, rank, instruction, await.event); },
      },
      own.step[instruction]);
  return Watchdog::waited(fmt::format("rank {}", rank), time, what);
}

}  // namespace ppl

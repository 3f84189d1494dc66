#include "runtime/stall.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "runtime/overloaded.h"
#include "runtime/watchdog.h"

namespace ppl {
namespace {

using Direction = Transfer::Direction;

bool is_transfer(const Instruction& instruction, Direction direction, int peer) {
  const auto* transfer = std::get_if<Transfer>(&instruction);
  return transfer && transfer->direction == direction && transfer->peer == peer;
}

// The last job that the sender runs before its send to `receiver` that has this number, from 0.
Job job_behind(const RankPlan& sender, int receiver, int64_t number) {
  Job last;
  for (const Instruction& instruction : sender.step) {
    if (const auto* run = std::get_if<Run>(&instruction)) last = run->job;
    if (is_transfer(instruction, Direction::send, receiver) && number-- == 0) break;
  }
  return last;
}

std::string describe_transfer(const Plan& plan, int rank, size_t index) {
  const std::span step(plan.ranks[rank].step);
  const auto& transfer = std::get<Transfer>(step[index]);
  const int64_t number = std::ranges::count_if(step.first(index), [&](const Instruction& earlier) {
    return is_transfer(earlier, transfer.direction, transfer.peer);
  });
  if (transfer.direction == Direction::receive) {
    return fmt::format("{} from rank {}",
                       name_of(job_behind(plan.ranks[transfer.peer], rank, number)), transfer.peer);
  }
  return fmt::format("an acknowledgement of {} from rank {}",
                     name_of(job_behind(plan.ranks[rank], transfer.peer, number)), transfer.peer);
}

size_t find_transfer(const RankPlan& plan, size_t await, int32_t event) {
  for (size_t index = await;; --index) {
    const auto* transfer = std::get_if<Transfer>(&plan.step[index]);
    if (transfer && transfer->event == event) return index;
  }
}

}  // namespace

std::string describe_stall(const Plan& plan, int rank, size_t instruction, std::string_view time) {
  const std::string what = std::visit(
      Overloaded{
          [&](const Run& run) { return fmt::format("its own job {} to end", name_of(run.job)); },
          [&](const Transfer&) { return describe_transfer(plan, rank, instruction); },
          [&](const Await& await) {
            return describe_transfer(plan, rank,
                                     find_transfer(plan.ranks[rank], instruction, await.event));
          },
          [&](const AllGather&) {
            return plan.ranks.size() == 2 ? fmt::format("the gradient norm from rank {}", 1 - rank)
                                          : "the gradient norm from the other ranks";
          },
      },
      plan.ranks[rank].step[instruction]);
  return Watchdog::waited(fmt::format("rank {}", rank), time, what);
}

}  // namespace ppl

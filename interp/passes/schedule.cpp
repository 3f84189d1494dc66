#include "interp/passes/schedule.h"

#include <algorithm>

#include "interp/passes/estimate_step.h"
#include "interp/schedule/place_weight_jobs.h"

namespace ppl {
namespace {

bool is_split(const Order& order) {
  return std::ranges::none_of(order, [](const std::vector<Job>& jobs) {
    return std::ranges::count(jobs, JobKind::backward, &Job::kind) > 0;
  });
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Costs& costs, const Strategy& strategy, const Rates& rates,
            const Machine& machine)
      : graph_(graph), costs_(costs), strategy_(strategy), rates_(rates), machine_(machine) {}

  Assembly as_listed() const { return build(strategy_.pipeline.order); }

  Assembly split() {
    std::vector<Allowance> allowances(strategy_.pipeline.ranks());
    Assembly best = place(allowances);
    if (!fits(best)) best = squeeze(allowances);
    // A schedule that places its own W jobs may have done better.
    if (is_split(strategy_.pipeline.order)) {
      Assembly listed = as_listed();
      if (fits(listed) && seconds(listed) < seconds(best)) return listed;
    }
    return best;
  }

 private:
  bool fits(const Assembly& assembly) const { return assembly.fits(strategy_.memory_bytes); }

  double seconds(const Assembly& assembly) const {
    return estimate_step(graph_, assembly, costs_, rates_).seconds;
  }

  int64_t room(const Assembly& assembly, size_t rank) const {
    return strategy_.memory_bytes - assembly.ranks[rank].memory.peak();
  }

  Assembly build(Order order) const {
    const Pipeline& listed = strategy_.pipeline;
    return assemble(graph_, {std::move(order), listed.chunks, listed.microbatches}, costs_,
                    strategy_, machine_);
  }

  Assembly place(const std::vector<Allowance>& allowances) {
    Placement placement = place_weight_jobs(strategy_.pipeline, costs_, allowances);
    held_bytes_ = std::move(placement.peak_bytes);
    return build(std::move(placement.order));
  }

  // The placer counts only what the stages hold. The arena also has messages and idle slots, so
  // each attempt is assembled, and its allowances are corrected by what that shows.
  Assembly squeeze(std::vector<Allowance> allowances) {
    for (Allowance& allowance : allowances) allowance.bytes = 0;
    Assembly lean = place(allowances);
    if (!fits(lean)) {
      for (size_t rank = 0; rank < allowances.size(); ++rank) {
        allowances[rank].split = room(lean, rank) >= 0;
      }
      Assembly mixed = place(allowances);
      if (!fits(mixed)) {
        Assembly listed = as_listed();
        return fits(listed) ? std::move(listed) : std::move(lean);
      }
      lean = std::move(mixed);
    }

    for (size_t rank = 0; rank < allowances.size(); ++rank) {
      allowances[rank].bytes = held_bytes_[rank] + room(lean, rank);
    }
    constexpr int attempts = 6;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      Assembly roomier = place(allowances);
      if (fits(roomier)) return roomier;
      for (size_t rank = 0; rank < allowances.size(); ++rank) {
        if (room(roomier, rank) >= 0) continue;
        allowances[rank].bytes = std::max<int64_t>(held_bytes_[rank] + room(roomier, rank), 0);
      }
    }
    return lean;
  }

  const Graph& graph_;
  const Costs& costs_;
  const Strategy& strategy_;
  const Rates& rates_;
  const Machine& machine_;
  std::vector<int64_t> held_bytes_;  // By the placer's count, in its latest placement.
};

}  // namespace

Assembly schedule(const Graph& graph, const Costs& costs, const Strategy& strategy,
                  const Rates& rates, const Machine& machine) {
  Scheduler scheduler(graph, costs, strategy, rates, machine);
  return strategy.split_backward ? scheduler.split() : scheduler.as_listed();
}

}  // namespace ppl

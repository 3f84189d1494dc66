#include "interp/compiler/search/choose_order.h"

#include <algorithm>
#include <numeric>

#include "interp/compiler/cost/estimate_step.h"
#include "interp/compiler/schedule/schedule_weight_jobs.h"
#include "interp/compiler/search/orders/search.h"
#include "interp/compiler/search/score.h"

namespace ppl {
namespace {

bool is_split(const Order& order) {
  return std::ranges::none_of(order, [](const std::vector<Job>& jobs) {
    return std::ranges::count(jobs, JobKind::backward, &Job::kind) > 0;
  });
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Costs& costs, const Request& request, const Rates& rates,
            const Machine& machine)
      : graph_(graph),
        costs_(costs),
        request_(request),
        strategy_(request.strategy),
        rates_(rates),
        machine_(machine) {}

  Assembly as_listed() const { return build(strategy_.pipeline.order); }

  Assembly split() {
    std::vector<Allowance> allowances(strategy_.pipeline.ranks());
    Assembly best = defer(allowances);
    if (!fits(best)) best = defer_within_memory(allowances);
    // A schedule that lists its own W jobs may have done better.
    if (is_split(strategy_.pipeline.order)) {
      Assembly listed = as_listed();
      if (fits(listed) && seconds(listed) < seconds(best)) return listed;
    }
    return best;
  }

  // The search counts only what the stages hold. A rank's real memory also has messages,
  // temporaries and idle slots, so each order is assembled, and the limits are corrected by the
  // gap.
  Assembly search() {
    Assembly best = request_.split_backward ? split() : as_listed();
    SearchLimits limits = search_limits(best.pipeline.order);
    Costs plain{costs_.stages, costs_.latency_seconds};
    for (StageCost& stage : plain.stages) stage.replay_seconds = 0;

    constexpr int attempts = 5;
    std::optional<double> lower_bound;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      limits.effort = request_.search_effort / (attempt == 0 ? 16 : 3);
      SearchResult found = search_schedule(plain, limits);
      if (!lower_bound) lower_bound = found.lower_bound;
      limits.starts.push_back(found.order);
      Assembly assembly = build(std::move(found.order));
      for (size_t rank = 0; rank < limits.memory_bytes.size(); ++rank) {
        const int64_t allowed = std::max<int64_t>(found.peak_bytes[rank] + room(assembly, rank), 0);
        limits.memory_bytes[rank] =
            attempt == 0 ? allowed : std::min(limits.memory_bytes[rank], allowed);
      }
      const bool done = attempt > 0 && fits(assembly);  // The first attempt only finds the limits.
      if (score(assembly) < score(best)) best = std::move(assembly);
      if (done) break;
    }
    best.lower_bound_seconds = std::min(*lower_bound, best.timeline.makespan);
    return best;
  }

 private:
  SearchLimits search_limits(const Order& best_so_far) const {
    const Pipeline& listed = strategy_.pipeline;
    SearchLimits limits{listed.ranks(), listed.chunks, listed.microbatches,
                        std::vector(listed.ranks(), strategy_.memory_bytes)};
    // With a rank for each stage, the state's bytes are known stage by stage.
    std::vector<int> apart(listed.stages());
    std::iota(apart.begin(), apart.end(), 0);
    for (const RankState& stage : place_state(graph_, apart, listed.stages()).ranks)
      limits.resident_bytes.push_back(stage.bytes);
    // Rules that name ranks have been matched with the stages where they are.
    if (std::ranges::count(strategy_.recompute, true, &EachRule::asks_rank) > 0)
      limits.placement = ranks_of_stages(listed);
    limits.split_backward = request_.split_backward;
    limits.starts = request_.patterns;
    limits.starts.push_back(best_so_far);
    return limits;
  }

  Score score(const Assembly& assembly) const {
    return Score::of(seconds(assembly), assembly.peak_bytes(), strategy_.memory_bytes);
  }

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

  Assembly defer(const std::vector<Allowance>& allowances) {
    SplitOrder split = schedule_weight_jobs(strategy_.pipeline, costs_, allowances);
    held_bytes_ = std::move(split.peak_bytes);
    return build(std::move(split.order));
  }

  // An allowance counts only what the stages hold. The arena also has messages and idle slots, so
  // each attempt is assembled, and its allowances are corrected by what that shows.
  Assembly defer_within_memory(std::vector<Allowance> allowances) {
    for (Allowance& allowance : allowances) allowance.bytes = 0;
    Assembly lean = defer(allowances);
    if (!fits(lean)) {
      for (size_t rank = 0; rank < allowances.size(); ++rank) {
        allowances[rank].split = room(lean, rank) >= 0;
      }
      Assembly mixed = defer(allowances);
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
      Assembly roomier = defer(allowances);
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
  const Request& request_;
  const Strategy& strategy_;
  const Rates& rates_;
  const Machine& machine_;
  std::vector<int64_t> held_bytes_;  // By each rank's stages, in the latest deferred order.
};

}  // namespace

Assembly choose_order(const Graph& graph, const Costs& costs, const Request& request,
                      const Rates& rates, const Machine& machine) {
  Scheduler scheduler(graph, costs, request, rates, machine);
  if (request.searches_order() && request.strategy.pipeline.ranks() > 1) return scheduler.search();
  return request.split_backward ? scheduler.split() : scheduler.as_listed();
}

}  // namespace ppl

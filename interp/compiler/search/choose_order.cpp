#include "interp/compiler/search/choose_order.h"

#include <algorithm>
#include <numeric>

#include "interp/compiler/cost/estimate_step.h"
#include "interp/compiler/schedule/schedule_weight_jobs.h"
#include "interp/compiler/schedule/score.h"
#include "interp/compiler/search/orders/search.h"

namespace ppl {
namespace {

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

  Assembly choose() && {
    if (!request_.split_backward && !request_.searches_order())
      return build(strategy_.pipeline.order);
    offer(build(strategy_.pipeline.order));
    if (request_.split_backward) split();
    if (request_.searches_order() && strategy_.pipeline.ranks() > 1) search();
    return std::move(finalists_.front());
  }

 private:
  // The first finalist is the one to beat, and only those that are as good can replace it.
  Outcome offer(Assembly assembly) {
    const Outcome outcome{estimate_step(graph_, assembly, costs_, rates_).seconds,
                          assembly.peak_bytes()};
    if (outcomes_.empty() || outcome.is_as_good_as(outcomes_.front(), strategy_.memory_bytes)) {
      finalists_.push_back(std::move(assembly));
      outcomes_.push_back(outcome);
    }
    return outcome;
  }

  void keep_best() {
    // Of equals, the later has what the program asked for.
    std::ranges::reverse(finalists_);
    std::ranges::reverse(outcomes_);
    const size_t best = choose_outcome(outcomes_, strategy_.memory_bytes);
    std::swap(finalists_.front(), finalists_[best]);
    finalists_.resize(1);
    outcomes_ = {outcomes_[best]};
  }

  // Most of a gain may need little of the memory that the fastest order takes. So `try_within` gets
  // the least that is worth trying, and if that is much less, a limit in between.
  void try_less_memory(const Outcome& fastest, int64_t least_bytes, auto try_within) {
    const Outcome to_beat = outcomes_.front();
    if (fastest.peak_bytes > strategy_.memory_bytes || fastest.peak_bytes <= least_bytes) return;
    if (to_beat.peak_bytes <= strategy_.memory_bytes && fastest.seconds >= to_beat.seconds) return;
    try_within(least_bytes);
    if (fastest.peak_bytes > least_bytes + least_bytes / 5)
      try_within(std::midpoint(least_bytes, fastest.peak_bytes));
  }

  void split() {
    const auto try_within = [&](int64_t limit) { return offer(defer_within(limit)); };
    const int64_t listed_bytes = outcomes_.front().peak_bytes;
    try_less_memory(try_within(strategy_.memory_bytes), listed_bytes, try_within);
    keep_best();
  }

  // The search counts only what the stages hold. A rank's real memory also has messages,
  // temporaries and idle slots, so each order is assembled, and the limits are corrected by the
  // gap.
  void search() {
    SearchLimits limits = search_limits(finalists_.front().pipeline.order);
    Costs plain{costs_.stages, costs_.latency_seconds};
    for (StageCost& stage : plain.stages) stage.replay_seconds = 0;
    std::vector<int64_t> gaps(limits.ranks);
    std::optional<double> lower_bound;
    const auto try_within = [&](int64_t limit, int64_t effort) {
      for (int rank = 0; rank < limits.ranks; ++rank)
        limits.memory_bytes[rank] = std::max<int64_t>(limit - gaps[rank], 0);
      limits.effort = effort;
      SearchResult found = search_schedule(plain, limits);
      if (!lower_bound) lower_bound = found.lower_bound;
      limits.starts.push_back(found.order);
      Assembly assembly = build(std::move(found.order));
      for (int rank = 0; rank < limits.ranks; ++rank) {
        const int64_t gap = assembly.ranks[rank].memory.peak() - found.peak_bytes[rank];
        gaps[rank] = std::max(gaps[rank], gap);
      }
      return offer(std::move(assembly));
    };

    const int64_t effort = request_.search_effort;
    Outcome fastest = try_within(strategy_.memory_bytes, effort / 16);  // It only finds the gaps.
    for (int attempt = 0; attempt < 4; ++attempt) {
      fastest = try_within(strategy_.memory_bytes, effort / 3);
      if (fastest.peak_bytes <= strategy_.memory_bytes) break;
    }
    const int64_t least_bytes =
        std::min(outcomes_.front().peak_bytes, a_tenth_less(fastest.peak_bytes));
    try_less_memory(fastest, least_bytes, [&](int64_t limit) { try_within(limit, effort / 10); });
    keep_best();
    Assembly& best = finalists_.front();
    best.lower_bound_seconds = std::min(*lower_bound, best.timeline.makespan);
  }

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

  Assembly build(Order order) const {
    const Pipeline& listed = strategy_.pipeline;
    return assemble(graph_, {std::move(order), listed.chunks, listed.microbatches}, costs_,
                    strategy_, machine_);
  }

  // An allowance counts only what the stages hold. The arena also has messages and idle slots, so
  // each attempt is assembled, and its allowances are corrected by what that shows.
  Assembly defer_within(int64_t limit) const {
    std::vector<Allowance> allowances(strategy_.pipeline.ranks());
    std::vector<int64_t> held_bytes;  // By each rank's stages, in the latest attempt.
    const auto defer = [&] {
      SplitOrder split = schedule_weight_jobs(strategy_.pipeline, costs_, allowances);
      held_bytes = std::move(split.peak_bytes);
      return build(std::move(split.order));
    };
    const auto room = [&](const Assembly& assembly, size_t rank) {
      return limit - assembly.ranks[rank].memory.peak();
    };
    if (limit == strategy_.memory_bytes) {
      if (Assembly unlimited = defer(); unlimited.fits(limit)) return unlimited;
    }

    for (Allowance& allowance : allowances) allowance.bytes = 0;
    Assembly lean = defer();
    if (!lean.fits(limit)) {
      for (size_t rank = 0; rank < allowances.size(); ++rank)
        allowances[rank].split = room(lean, rank) >= 0;
      Assembly mixed = defer();
      if (!mixed.fits(limit)) return lean;
      lean = std::move(mixed);
    }

    for (size_t rank = 0; rank < allowances.size(); ++rank)
      allowances[rank].bytes = held_bytes[rank] + room(lean, rank);
    constexpr int attempts = 6;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      Assembly roomier = defer();
      if (roomier.fits(limit)) return roomier;
      for (size_t rank = 0; rank < allowances.size(); ++rank) {
        if (room(roomier, rank) >= 0) continue;
        allowances[rank].bytes = std::max<int64_t>(held_bytes[rank] + room(roomier, rank), 0);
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
  std::vector<Assembly> finalists_;
  std::vector<Outcome> outcomes_;  // Of those.
};

}  // namespace

Assembly choose_order(const Graph& graph, const Costs& costs, const Request& request,
                      const Rates& rates, const Machine& machine) {
  return Scheduler(graph, costs, request, rates, machine).choose();
}

}  // namespace ppl

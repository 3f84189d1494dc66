#include "interp/compiler/search/balance_layers.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "interp/compiler/cost/estimate_costs.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/jobs/replay.h"
#include "interp/compiler/schedule/schedule_weight_jobs.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// An uneven cut must gain more than the estimates can be trusted for.
constexpr double least_gain = 0.005;

// The jobs that a search may simulate, which keeps it to a fraction of a second.
constexpr int64_t full_effort = 4'000'000;

// The times of what precedes the layers, of each layer or each sublayer, and of what follows them.
// A cut is then in the same unit.
using Times = std::vector<StageCost>;

void add_seconds(StageCost& sum, const StageCost& more) {
  sum.forward_seconds += more.forward_seconds;
  sum.input_seconds += more.input_seconds;
  sum.weight_seconds += more.weight_seconds;
  sum.overlap_seconds += more.overlap_seconds;
}

Costs price(const Times& times, const StageSizes& sizes) {
  Costs costs{.stages = std::vector<StageCost>(sizes.size())};
  auto next = times.begin();
  add_seconds(costs.stages.front(), *next++);
  for (size_t stage = 0; stage < sizes.size(); ++stage) {
    for (int i = 0; i < sizes[stage]; ++i) add_seconds(costs.stages[stage], *next++);
  }
  add_seconds(costs.stages.back(), *next);
  // No stage waits for the first one's gradients, so its backward pass is all W.
  StageCost& first = costs.stages.front();
  first.weight_seconds +=
      std::exchange(first.input_seconds, 0) - std::exchange(first.overlap_seconds, 0);
  return costs;
}

double total(const StageCost& cost) {
  return cost.seconds(JobKind::forward) + cost.seconds(JobKind::backward);
}

// The cut whose slowest stage is fastest: bisects the most that a stage may take.
StageSizes level_stages(const Times& times, int stages) {
  const auto pack = [&](double most) -> std::optional<StageSizes> {
    StageSizes sizes(stages);
    size_t unplaced = times.size() - 2;
    for (int stage = stages; stage-- > 0;) {
      double load =
          (stage == 0 ? total(times.front()) : 0) + (stage == stages - 1 ? total(times.back()) : 0);
      for (; unplaced > 0 && load + total(times[unplaced]) <= most; --unplaced) {
        load += total(times[unplaced]);
        ++sizes[stage];
      }
    }
    return unplaced == 0 ? std::optional(sizes) : std::nullopt;
  };
  double low = 0;
  double high = 1;
  for (const StageCost& cost : times) high += total(cost);
  for (int round = 0; round < 60; ++round) {
    const double middle = (low + high) / 2;
    (pack(middle) ? high : low) = middle;
  }
  return pack(high).value();
}

// A lower bound of the makespan, which spares most simulations. Each rank waits for its first
// activation, does all its work, and unless W jobs can fill that time, its last gradient then goes
// back to the first stage.
class BusiestRank {
 public:
  BusiestRank(const Pipeline& pipeline, bool splits)
      : pipeline_(pipeline), rank_of_(ranks_of_stages(pipeline)) {
    for (const std::vector<Job>& jobs : pipeline.order)
      drains_ &= !splits && std::ranges::count(jobs, JobKind::input, &Job::kind) == 0;
  }

  double seconds(const Costs& costs) const {
    std::vector<double> ends(pipeline_.ranks());
    double fill = 0;
    double drain = 0;
    for (int stage = 0; stage < pipeline_.stages(); ++stage) {
      const StageCost& cost = costs.stages[stage];
      const double whole = cost.seconds(JobKind::backward);
      const double split = cost.input_seconds + cost.weight_seconds;
      const std::vector<Job>& jobs = pipeline_.order[rank_of_[stage]];
      double& end = ends[rank_of_[stage]];
      end += pipeline_.microbatches * (cost.forward_seconds + std::min(whole, split));
      if (jobs.front().stage == stage) end += fill;
      if (jobs.back().stage == stage && drains_) end += drain;
      fill += cost.forward_seconds;
      drain += whole;
    }
    return std::ranges::max(ends) * (1 - 1e-9);  // Rounding must not lift it above the makespan.
  }

 private:
  const Pipeline& pipeline_;
  std::vector<int> rank_of_;
  bool drains_ = true;
};

struct Climb {
  int64_t effort = 0;  // In jobs simulated.
  double gain = 0;     // That the result must have over the first start, or that one is returned.
  // Offers what a stage gives up to the last stages first. A short move cuts through few layers.
  bool backwards = false;
};

// Climbs from the fastest of `starts`, of which the earlier win ties. `seconds` simulates `jobs`.
template <typename Seconds>
StageSizes climb(const Times& times, const BusiestRank& bound,
                 const std::vector<StageSizes>& starts, int64_t jobs, const Climb& how,
                 Seconds seconds) {
  StageSizes best;
  double best_seconds = std::numeric_limits<double>::infinity();
  int64_t spent = 0;
  const auto adopt = [&](const StageSizes& sizes) {
    check_interrupt();
    spent += jobs;
    const Costs costs = price(times, sizes);
    const double goal = best_seconds * (1 - least_gain);
    if (bound.seconds(costs) >= goal) return false;
    const double candidate = seconds(costs);
    if (candidate >= goal) return false;
    best = sizes;
    best_seconds = candidate;
    return true;
  };
  adopt(starts.front());
  const double needed_seconds = best_seconds * (1 - how.gain);
  std::for_each(starts.begin() + 1, starts.end(), adopt);

  // A rank's stages share its time, which levelling the stages overlooks. So move one layer or
  // sublayer at a time, from the last stages first: the head is there.
  for (bool improved = true; improved;) {
    improved = false;
    for (size_t from = best.size(); from-- > 0 && spent < how.effort;) {
      for (size_t i = 0; i < best.size() && best[from] > 0 && spent < how.effort; ++i) {
        const size_t to = how.backwards ? best.size() - 1 - i : i;
        StageSizes sizes = best;
        --sizes[from];
        ++sizes[to];
        improved |= to != from && adopt(sizes);
      }
    }
  }
  return best_seconds <= needed_seconds ? best : starts.front();
}

// The fastest cut that it reaches from `starts` or from level stages. Under `split_backward`, the
// fastest with whole backward jobs follows, which takes less memory.
std::vector<StageSizes> balance(const Times& times, const Request& request,
                                std::vector<StageSizes> starts, const Climb& how) {
  const Pipeline& pipeline = request.strategy.pipeline;
  const int64_t jobs = int64_t{2} * pipeline.stages() * pipeline.microbatches + std::ssize(times);
  starts.push_back(level_stages(times, pipeline.stages()));
  const auto simulate_listed = [&](const Costs& costs) {
    return estimate_makespan(pipeline, costs, false);
  };
  const StageSizes unsplit = climb(times, {pipeline, false}, starts, jobs, how, simulate_listed);
  if (!request.split_backward) return {unsplit};

  // The cut that suits whole backward jobs can leave W jobs few gaps to fill.
  constexpr int64_t splitting_effort = 8;  // As a multiple of simulating.
  const auto simulate_split = [&](const Costs& costs) {
    return estimate_makespan(pipeline, costs, true);
  };
  starts.push_back(unsplit);
  return {climb(times, {pipeline, true}, starts, splitting_effort * jobs, how, simulate_split),
          unsplit};
}

}  // namespace

Balancer::Balancer(const Graph& graph, const std::vector<EachRule>& rules, const Request& request,
                   const CompileOptions& options)
    : graph_(graph),
      request_(request),
      guesses_(options.thoroughness == Thoroughness::guess),
      plain_(size_stages(graph, request.strategy)) {
  if (!request.balance) return;
  // The replays are those of the even cut.
  Graph jobs = cut_stages(graph, plain_);
  const auto marks = match_rules(jobs, rules, ranks_of_stages(request.strategy.pipeline));
  jobs = replay(std::move(jobs), marks);
  // Each layer divides into I and W as it would on any stage but the first.
  jobs = divide_jobs(cut_stages(std::move(jobs), {0, graph.layers * sublayers_per_layer}));
  layers_ = estimate_layers(jobs, options.rates);
  if (!guesses_) sublayers_ = estimate_sublayers(jobs, options.rates);
}

std::vector<StageSizes> Balancer::by_layers() const {
  if (!request_.balance) return {plain_};
  const StageSizes even = share_evenly(graph_.layers, request_.strategy.pipeline.stages());
  std::vector<StageSizes> cuts =
      balance(layers_, request_, {even}, {guesses_ ? full_effort / 16 : full_effort});
  cuts.push_back(even);
  cuts.erase(std::ranges::find(cuts, even) + 1, cuts.end());
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  for (StageSizes& sizes : cuts) {
    for (int& size : sizes) size *= sublayers_per_layer;
  }
  return cuts;
}

double Balancer::seconds(const StageSizes& sizes) const {
  return estimate_makespan(request_.strategy.pipeline, price(sublayers_, sizes),
                           request_.split_backward);
}

std::vector<StageSizes> Balancer::by_sublayers(const StageSizes& known, bool fits) const {
  if (!request_.balance || guesses_) return {};
  const StageSizes even =
      share_evenly(graph_.layers * sublayers_per_layer, request_.strategy.pipeline.stages());
  std::vector<StageSizes> cuts =
      balance(sublayers_, request_, {known, even},
              {.effort = full_effort / 8, .gain = least_gain_inside_a_layer, .backwards = true});
  if (!fits) cuts.push_back(even);
  for (StageSizes& sizes : cuts) sizes = skip_missing_middles(graph_, std::move(sizes));
  std::erase(cuts, known);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return cuts;
}

}  // namespace ppl

#include "interp/compiler/search/balance_layers.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/schedule/place_weight_jobs.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// An uneven cut must gain more than the estimates can be trusted for.
constexpr double least_gain = 0.005;

void add_seconds(StageCost& sum, const StageCost& more) {
  sum.forward_seconds += more.forward_seconds;
  sum.input_seconds += more.input_seconds;
  sum.weight_seconds += more.weight_seconds;
  sum.overlap_seconds += more.overlap_seconds;
}

Costs price(const std::vector<StageCost>& pieces, const LayerCounts& counts) {
  Costs costs{.stages = std::vector<StageCost>(counts.size())};
  const std::vector<int> stage_of = stages_of_pieces(counts);
  for (size_t piece = 0; piece < pieces.size(); ++piece)
    add_seconds(costs.stages[stage_of[piece]], pieces[piece]);
  // Nobody waits for the first stage's gradients.
  StageCost& first = costs.stages.front();
  first.weight_seconds +=
      std::exchange(first.input_seconds, 0) - std::exchange(first.overlap_seconds, 0);
  return costs;
}

double total(const StageCost& cost) {
  return cost.seconds(JobKind::forward) + cost.seconds(JobKind::backward);
}

// The cut whose slowest stage is fastest: bisects the most that a stage may take.
LayerCounts level_stages(const std::vector<StageCost>& pieces, int stages) {
  const size_t layers = pieces.size() - 2;
  const auto pack = [&](double most) -> std::optional<LayerCounts> {
    LayerCounts counts(stages);
    size_t unplaced = layers;
    for (int stage = stages; stage-- > 0;) {
      double load = (stage == 0 ? total(pieces.front()) : 0) +
                    (stage == stages - 1 ? total(pieces.back()) : 0);
      for (; unplaced > 0 && load + total(pieces[unplaced]) <= most; --unplaced) {
        load += total(pieces[unplaced]);
        ++counts[stage];
      }
    }
    return unplaced == 0 ? std::optional(counts) : std::nullopt;
  };
  double low = 0;
  double high = 1;
  for (const StageCost& piece : pieces) high += total(piece);
  for (int round = 0; round < 60; ++round) {
    const double middle = (low + high) / 2;
    (pack(middle) ? high : low) = middle;
  }
  return pack(high).value();
}

// A lower bound of the makespan: each rank waits for its first activation, does all its work, and
// unless W jobs can fill that time, its last gradient then goes back to the first stage.
class BusiestRank {
 public:
  BusiestRank(const Pipeline& pipeline, bool splits)
      : pipeline_(pipeline), rank_of_(ranks_of_stages(pipeline)), splits_(splits) {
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
      end += pipeline_.microbatches *
             (cost.forward_seconds + (splits_ ? split : std::min(whole, split)));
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
  bool splits_;
  bool drains_ = true;
};

// Climbs from the fastest of `starts`, of which the earlier win ties. `seconds` simulates `jobs`.
template <typename Seconds>
LayerCounts climb(const std::vector<StageCost>& pieces, const BusiestRank& bound,
                  const std::vector<LayerCounts>& starts, int64_t jobs, int64_t effort,
                  Seconds seconds) {
  LayerCounts best;
  double best_seconds = std::numeric_limits<double>::infinity();
  int64_t spent = 0;
  const auto adopt = [&](const LayerCounts& counts) {
    check_interrupt();
    spent += jobs;
    const Costs costs = price(pieces, counts);
    const double goal = best_seconds * (1 - least_gain);
    if (bound.seconds(costs) >= goal) return false;
    const double candidate = seconds(costs);
    if (candidate >= goal) return false;
    best = counts;
    best_seconds = candidate;
    return true;
  };
  std::ranges::for_each(starts, adopt);

  // A rank's stages share its time, which levelling the stages overlooks. So move single layers,
  // from the last stages first: the head is there.
  for (bool improved = true; improved;) {
    improved = false;
    for (size_t from = best.size(); from-- > 0 && spent < effort;) {
      for (size_t to = 0; to < best.size() && best[from] > 0 && spent < effort; ++to) {
        LayerCounts counts = best;
        --counts[from];
        ++counts[to];
        improved |= to != from && adopt(counts);
      }
    }
  }
  return best;
}

// `known` cuts are tried first, and so win ties.
std::vector<LayerCounts> balance(const std::vector<StageCost>& pieces, const Pipeline& pipeline,
                                 bool split_backward, int64_t effort,
                                 const std::vector<LayerCounts>& known) {
  const int stages = pipeline.stages();
  const int64_t jobs = int64_t{2} * stages * pipeline.microbatches + std::ssize(pieces);
  const LayerCounts even = even_layers(static_cast<int>(pieces.size()) - 2, stages);
  std::vector<LayerCounts> starts = known;
  starts.insert(starts.end(), {even, level_stages(pieces, stages)});
  const auto simulate_listed = [&](const Costs& costs) {
    Clock clock(pipeline, costs);
    clock.run(pipeline.order, [](int, const Job&) {});
    return clock.makespan();
  };
  std::vector<LayerCounts> cuts{
      climb(pieces, {pipeline, false}, starts, jobs, effort, simulate_listed)};
  if (split_backward) {
    // The cut that suits whole backward jobs can leave W jobs few gaps to fill.
    constexpr int64_t placing_effort = 8;  // As a multiple of simulating.
    const auto simulate_split = [&](const Costs& costs) {
      return estimate_split_makespan(pipeline, costs);
    };
    starts.push_back(cuts.front());
    cuts.insert(cuts.begin(), climb(pieces, {pipeline, true}, starts, placing_effort * jobs, effort,
                                    simulate_split));
  }
  cuts.insert(cuts.end(), known.begin(), known.end());
  cuts.push_back(even);
  cuts.erase(std::ranges::find(cuts, even) + 1, cuts.end());
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return cuts;
}

}  // namespace

std::vector<LayerCounts> balance_layers(const std::vector<StageCost>& pieces,
                                        const Pipeline& pipeline, bool split_backward,
                                        int64_t effort) {
  return balance(pieces, pipeline, split_backward, effort, {});
}

std::vector<LayerCounts> balance_halves(const std::vector<StageCost>& pieces,
                                        const Pipeline& pipeline, bool split_backward,
                                        int64_t effort) {
  std::vector<StageCost> whole(pieces.size() / 2 + 1);
  for (size_t piece = 0; piece < pieces.size(); ++piece)
    add_seconds(whole[(piece + 1) / 2], pieces[piece]);
  std::vector<LayerCounts> known = balance_layers(whole, pipeline, split_backward, effort);
  for (LayerCounts& counts : known) {
    for (int& count : counts) count *= 2;
  }
  return balance(pieces, pipeline, split_backward, effort, known);
}

}  // namespace ppl

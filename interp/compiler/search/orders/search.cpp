// The search draws list-scheduling policies for many placements, breeds the best of them, adds the
// caller's orders, and anneals the orders. Drawing and annealing go in rounds, after each of which
// the slower half of the candidates drops out.

#include "interp/compiler/search/orders/search.h"

#include <array>
#include <bit>
#include <limits>
#include <optional>

#include "interp/compiler/search/orders/annealer.h"
#include "interp/compiler/search/orders/join_backward.h"
#include "interp/compiler/search/orders/lower_bound.h"
#include "interp/compiler/search/orders/placements.h"
#include "interp/compiler/search/orders/policies.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// The effort that each job takes in a list schedule and in a sweep, and each stage in a placement.
constexpr int64_t list_steps = 14;
constexpr int64_t sweep_steps = 6;
constexpr int64_t stage_steps = 3;

// The shares of the effort at which the phases end. Annealing has the rest, or if breeding
// stalls early, as much as has been spent by then.
constexpr double least_drawn_share = 0.03;
constexpr double most_drawn_share = 0.25;
constexpr double bred_share = 0.75;

// A schedule is evaluated after a few sweeps, which repair its chance mistakes. They seldom gain
// more than this share, and each less than the one before, so one that is further behind gets none.
constexpr int trial_sweeps = 3;
constexpr double most_repaired = 0.04;

// The population is as wide as the effort allows, with about this many trials for each member.
// Drawing takes as many in all.
constexpr double trials_per_member = 160;

struct Candidate {
  std::optional<ListPolicy> policy;  // None unless it is a list schedule.
  Sequence sequence;
  double makespan = std::numeric_limits<double>::infinity();
};

void keep_fastest(std::vector<Candidate>& population, size_t count) {
  std::ranges::stable_sort(population, {}, &Candidate::makespan);
  population.resize(std::min(population.size(), count));
}

std::vector<int64_t> peak_bytes(const Problem& problem, const Sequence& sequence) {
  std::vector<int64_t> held(problem.limits.ranks);
  for (int stage = 0; stage < problem.stages(); ++stage) {
    held[sequence.rank_of[stage]] += problem.resident_bytes(stage);
  }
  std::vector<int64_t> peaks = held;
  for (const Job& job : sequence.jobs) {
    const int rank = sequence.rank_of[job.stage];
    held[rank] += growth_bytes(problem.costs.stages[job.stage], job.kind);
    peaks[rank] = std::max(peaks[rank], held[rank]);
  }
  return peaks;
}

bool keeps_to_limits(const Problem& problem, const Sequence& sequence) {
  const SearchLimits& limits = problem.limits;
  if (!limits.placement.empty() && limits.placement != sequence.rank_of) return false;
  constexpr std::array kinds{JobKind::forward, JobKind::input, JobKind::weight};
  std::vector<std::array<int, kinds.size()>> due(problem.stages());
  for (const auto& [kind, stage, microbatch] : sequence.jobs) {
    if (kind == JobKind::input && !limits.split_backward) return false;
    for (size_t i = 0; i < kinds.size(); ++i) {
      if (covers(kind, kinds[i]) && microbatch != due[stage][i]++) return false;
    }
  }
  return std::ranges::equal(peak_bytes(problem, sequence), limits.memory_bytes, std::less_equal());
}

// One microbatch at a time, which holds least.
Sequence leanest_sequence(const Problem& problem, const StageRanks& rank_of) {
  Sequence sequence{rank_of, {}};
  for (int microbatch = 0; microbatch < problem.limits.microbatches; ++microbatch) {
    for (int stage = 0; stage < problem.stages(); ++stage) {
      sequence.jobs.push_back({JobKind::forward, stage, microbatch});
    }
    for (int stage = problem.stages() - 1; stage >= 0; --stage) {
      sequence.jobs.push_back({JobKind::backward, stage, microbatch});
    }
  }
  return sequence;
}

class Search {
 public:
  explicit Search(const Problem& problem)
      : problem_(problem),
        limits_(problem.limits),
        jobs_(int64_t{limits_.split_backward ? 3 : 2} * problem.stages() * limits_.microbatches),
        bound_(bound_makespan(problem)) {
    // A small problem has few orders, and is done sooner.
    const auto jobs = static_cast<double>(jobs_);
    effort_ = std::min(static_cast<double>(limits_.effort), 5000 * jobs * jobs);
    for (int stage = 0; stage < problem.stages(); ++stage) {
      job_seconds_ += problem.work_seconds(stage) * limits_.microbatches / jobs;
    }
  }

  SearchResult find() {
    std::vector<StageRanks> placements = list_placements();
    const auto missing = [&](const StageRanks& rank_of) {
      return missing_bytes(problem_, rank_of);
    };
    const StageRanks leanest = std::ranges::min(placements, {}, missing);
    if (missing(leanest) > 0) return describe(leanest_sequence(problem_, leanest));
    std::erase_if(placements, [&](const StageRanks& rank_of) { return missing(rank_of) > 0; });

    std::vector<Candidate> starts = time_starts();
    const double members = effort_ / static_cast<double>(trial_steps()) / trials_per_member;
    const auto width = static_cast<size_t>(std::clamp(members, 3.0, 40.0));
    std::vector<Candidate> population =
        draw(placements, width, std::clamp(1 / members, least_drawn_share, most_drawn_share));
    breed(population, width);

    // The caller's orders gain more from annealing, so their best go on even if they are slower.
    std::ranges::move(starts, std::back_inserter(population));
    const double bred = spent_;
    const double rest = std::min((1 - bred_share) * effort_, bred);
    narrow(population, 1, bred + rest / 2,
           [&](Candidate& candidate, double until) { anneal(candidate, 1, until); });
    anneal(population.front(), 0.5, bred + rest * 3 / 4);
    anneal(population.front(), 0.15, bred + rest);
    return describe(population.front().sequence);
  }

 private:
  bool goes_on(double until) const {
    check_interrupt();
    return spent_ < until && fastest_ > bound_ * (1 + 1e-9);
  }

  int64_t trial_steps() const {
    return jobs_ * (list_steps + limits_.chunks + trial_sweeps * sweep_steps) + 200;
  }

  void spend(int64_t steps) { spent_ += static_cast<double>(steps); }

  std::vector<StageRanks> list_placements() {
    if (!limits_.placement.empty()) return {limits_.placement};
    std::vector<StageRanks> placements = regular_placements(limits_.ranks, limits_.chunks);
    const auto add = [&](StageRanks rank_of) {
      if (std::ranges::count(placements, rank_of) == 0) placements.push_back(std::move(rank_of));
    };
    for (const Order& order : limits_.starts) {
      add(ranks_of_stages({order, limits_.chunks, limits_.microbatches}));
    }
    if (!problem_.has_choice_of_placement()) return placements;
    for (const StageRanks& rank_of : std::vector(placements))
      add(fit_placement(problem_, rank_of, random_));
    return placements;
  }

  // The fastest of the caller's orders that keep to the limits.
  std::vector<Candidate> time_starts() {
    std::vector<Candidate> starts;
    for (const Order& order : limits_.starts) {
      const Pipeline pipeline{order, limits_.chunks, limits_.microbatches};
      Sequence sequence{ranks_of_stages(pipeline), {}};
      Clock(pipeline, problem_.costs).run(order, [&](int, const Job& job) {
        sequence.jobs.push_back(job);
      });
      if (keeps_to_limits(problem_, sequence)) starts.push_back(evaluate(sequence));
      keep_fastest(starts, 2);
    }
    return starts;
  }

  // It gives up early on a sequence that won't reach `goal`.
  Candidate evaluate(const Sequence& sequence,
                     double goal = std::numeric_limits<double>::infinity()) {
    Annealer annealer(problem_, sequence);
    spend(trial_steps() - jobs_ * trial_sweeps * sweep_steps);
    for (int i = 0;
         i < trial_sweeps && annealer.best_makespan() <= goal * (1 + most_repaired / (1 + 2 * i));
         ++i) {
      annealer.sweep(0, random_);
      spend(jobs_ * sweep_steps);
    }
    if (annealer.best_makespan() > goal) return {};
    fastest_ = std::min(fastest_, annealer.best_makespan());
    return {.sequence = annealer.best(), .makespan = annealer.best_makespan()};
  }

  // Replaces the candidate if the policy does no worse.
  void challenge(Candidate& candidate, ListPolicy policy) {
    spend(stage_steps * (problem_.stages() + 10));
    if (missing_bytes(problem_, policy.rank_of) > 0) return;
    if (busiest_rank_seconds(problem_, policy.rank_of) > candidate.makespan) return;
    Candidate rival = evaluate(list_schedule(problem_, policy), candidate.makespan);
    if (rival.makespan > candidate.makespan) return;
    candidate = std::move(rival);
    candidate.policy = std::move(policy);
  }

  // The best policies drawn. If there are few placements, each gets several candidates.
  std::vector<Candidate> draw(const std::vector<StageRanks>& placements, size_t width,
                              double share) {
    std::vector<Candidate> population;
    for (const StageRanks& rank_of : placements) {
      if (!population.empty() && !goes_on(bred_share * effort_)) break;
      if (!population.empty() && busiest_rank_seconds(problem_, rank_of) > fastest_) continue;
      challenge(population.emplace_back(), plain_policy(problem_, rank_of));
    }
    keep_fastest(population, population.size());
    for (size_t i = 0; population.size() < width; ++i) {
      population.push_back({.sequence = {population[i].sequence.rank_of}});
    }
    narrow(population, width, share * effort_, [&](Candidate& candidate, double until) {
      while (goes_on(until)) {
        challenge(candidate, random_policy(problem_, candidate.sequence.rank_of, random_));
      }
    });
    std::erase_if(population, [](const Candidate& candidate) { return !candidate.policy; });
    return population;
  }

  // How long breeding goes on without a gain. Placements are found by luck, so it waits the longer
  // the more there may be to gain. Caps and priorities alone are soon settled.
  double patience() const {
    return effort_ * (problem_.has_choice_of_placement() ? 6 * (fastest_ / bound_ - 1) : 0.1);
  }

  // At first all candidates have children alike, and later the faster have more. Some children have
  // another's caps and priorities. A child competes with those of its own placement, or else with
  // the slowest, so the population stays varied.
  void breed(std::vector<Candidate>& population, size_t most) {
    double record = fastest_;
    double gained_at = spent_;
    while (goes_on(std::min(bred_share * effort_, gained_at + patience()))) {
      const auto size = static_cast<int>(population.size());
      int parent = random_.below(size);
      for (int draws = 1; draws < 2.5 * spent_ / effort_; ++draws)
        parent = random_.below(parent + 1);
      ListPolicy child =
          population[random_.below(5) == 0 ? random_.below(size) : parent].policy.value();
      child.rank_of = population[parent].sequence.rank_of;
      do {
        child = mutate_policy(problem_, std::move(child), random_);
      } while (random_.below(3) == 0);

      const auto is_alike = [&](const Candidate& other) {
        return are_alike(problem_, other.sequence.rank_of, child.rank_of);
      };
      auto rival = is_alike(population[parent]) ? population.begin() + parent
                                                : std::ranges::find_if(population, is_alike);
      if (rival == population.end()) {
        if (population.size() < most) population.push_back(population.back());
        rival = population.end() - 1;
      }
      challenge(*rival, std::move(child));
      keep_fastest(population, population.size());
      if (fastest_ < record * (1 - 2e-4)) {
        record = fastest_;
        gained_at = spent_;
      }
    }
  }

  // Cools to 0 from `heat` times the time of a mean job.
  void anneal(Candidate& candidate, double heat, double until) {
    if (!goes_on(until)) return;
    Annealer annealer(problem_, candidate.sequence);
    const double start = spent_;
    while (goes_on(until)) {
      const double left = (until - spent_) / (until - start);
      annealer.sweep(heat * job_seconds_ * left * left, random_);
      spend(jobs_ * sweep_steps + 20);
      fastest_ = std::min(fastest_, annealer.best_makespan());
    }
    candidate.sequence = join_backward(problem_, annealer.best(), annealer.best_makespan());
    candidate.makespan = Annealer(problem_, candidate.sequence).best_makespan();
    spend(jobs_ * list_steps);
  }

  // Halves the population until `count` are left. The rounds get equal shares of the effort up to
  // `end`, and `improve(candidate, until)` spends a candidate's share of one round.
  template <typename Improve>
  void narrow(std::vector<Candidate>& population, size_t count, double end, Improve improve) {
    int rounds = std::max(static_cast<int>(std::bit_width((population.size() - 1) / count)), 1);
    for (; rounds > 0; --rounds) {
      const double start = spent_;
      const double each = (end - start) / rounds / static_cast<double>(population.size());
      keep_fastest(population, population.size());
      for (size_t i = 0; i < population.size(); ++i) {
        improve(population[i], start + each * static_cast<double>(i + 1));
      }
      keep_fastest(population, std::max((population.size() + 1) / 2, count));
    }
  }

  SearchResult describe(const Sequence& sequence) const {
    Pipeline pipeline = problem_.pipeline(sequence);
    const double makespan = simulate(pipeline, problem_.costs).makespan;
    return {.fits = keeps_to_limits(problem_, sequence),
            .order = std::move(pipeline.order),
            .makespan = makespan,
            .peak_bytes = peak_bytes(problem_, sequence),
            .lower_bound = std::min(bound_, makespan)};
  }

  const Problem& problem_;
  const SearchLimits& limits_;
  int64_t jobs_;
  double bound_;
  double job_seconds_ = 0;
  double effort_ = 0;
  double spent_ = 0;
  double fastest_ = std::numeric_limits<double>::infinity();
  Random random_;
};

}  // namespace

SearchResult search_schedule(const Costs& costs, const SearchLimits& limits) {
  const Problem problem{costs, limits};
  return Search(problem).find();
}

}  // namespace ppl

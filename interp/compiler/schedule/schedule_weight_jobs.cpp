// One pass of list scheduling orders all W jobs: a rank runs them in the gaps before its other
// jobs, or when it must to stay within its allowance. A search then varies each rank's allowance,
// its threshold, and how many of its backward jobs it splits. It is bounded by effort, not by the
// clock, so that every run finds the same plan.

#include "interp/compiler/schedule/schedule_weight_jobs.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "interp/compiler/schedule/score.h"

namespace ppl {
namespace {

// The share of a W job that must fit in a gap for it to run there. One that overruns the gap
// delays the next job, but a gap left empty leaves more for the end.
constexpr std::array thresholds{1.0, 0.5, 1e-6};

// Trimming spends all the time that it is given, also on ranks that aren't the fullest.
constexpr double tolerance = least_gain_for_memory / 4;

// Jobs simulated by one search, which keeps it to a fraction of a second.
constexpr int64_t effort = 6'000'000;

struct Policy {
  std::vector<Allowance> allowances;
  std::vector<double> thresholds;
  // How many microbatches each rank splits, on the stages where a B beats an I and a W. They are
  // the last: a B must follow its stage's earlier W jobs, so only those can wait for the step's
  // end.
  std::vector<int> tails;
};

bool is_faster_whole(const StageCost& cost) {
  return cost.overlap_seconds > 1e-9 * cost.seconds(JobKind::backward);
}

// One rank's W jobs that wait, and what its stages hold.
class Backlog {
 public:
  Backlog(const Costs& costs, Clock& clock, std::vector<Job>& jobs, int64_t& peak_bytes)
      : costs_(costs), clock_(clock), jobs_(jobs), peak_bytes_(peak_bytes) {}

  // Runs the W jobs that belong before `job`, and lists it.
  void precede(const Job& job, int rank, int64_t allowed_bytes, double threshold) {
    const StageCost& cost = costs_.stages[job.stage];
    const int64_t growth = job.kind == JobKind::forward ? cost.forward_bytes
                           : job.kind == JobKind::input ? cost.weight_bytes - cost.forward_bytes
                                                        : -cost.forward_bytes;
    while (!waiting_.empty() && (allowed_bytes == 0 || held_bytes_ + growth > allowed_bytes)) {
      run(waiting_.begin());
    }
    // A stage's jobs cost alike, so the oldest that fits is the next of its stage.
    const double arrival = clock_.arrival(job).value();
    while (clock_.now(rank) < arrival) {
      const auto last = waiting_.begin() + std::min(std::ssize(waiting_), lookahead);
      const auto fitting = std::find_if(waiting_.begin(), last, [&](const Job& weight) {
        return threshold * costs_.stages[weight.stage].weight_seconds <=
               (arrival - clock_.now(rank)) * (1 + 1e-9);
      });
      if (fitting == last) break;
      run(fitting);
    }

    jobs_.push_back(job);
    held_bytes_ += growth;
    peak_bytes_ = std::max(peak_bytes_, held_bytes_);
    if (job.kind == JobKind::input)
      waiting_.push_back({JobKind::weight, job.stage, job.microbatch});
  }

  void drain() {
    while (!waiting_.empty()) run(waiting_.begin());
  }

 private:
  static constexpr std::ptrdiff_t lookahead = 16;

  void run(const std::deque<Job>::iterator& weight) {
    clock_.advance(*weight);
    jobs_.push_back(*weight);
    held_bytes_ -= costs_.stages[weight->stage].weight_bytes;
    waiting_.erase(weight);
  }

  const Costs& costs_;
  Clock& clock_;
  std::vector<Job>& jobs_;
  int64_t& peak_bytes_;
  std::deque<Job> waiting_;
  int64_t held_bytes_ = 0;
};

class WeightJobSearch {
 public:
  WeightJobSearch(const Pipeline& pipeline, const Costs& costs, std::vector<Allowance> allowances)
      : without_w_(pipeline), costs_(costs), policy_{std::move(allowances)} {
    for (std::vector<Job>& jobs : without_w_.order) drop_weight_jobs(jobs, JobKind::input);
    policy_.thresholds.assign(pipeline.ranks(), thresholds[0]);
    policy_.tails.assign(pipeline.ranks(), pipeline.microbatches);
  }

  double estimate() {
    best_ = play(policy_);
    try_tails(0, without_w_.ranks() - 1, {0, 1, without_w_.ranks()});
    try_thresholds(0, without_w_.ranks() - 1);
    return best_.makespan;
  }

  SplitOrder find() {
    Policy eager = policy_;
    for (Allowance& allowance : eager.allowances) allowance.bytes = 0;
    const SplitOrder all_split = play(eager);
    estimate();
    const int ranks = without_w_.ranks();
    try_tails(0, ranks - 1, {2, ranks / 2, 2 * ranks});
    for (int rank = 0; rank < ranks && spent_ < effort / 3; ++rank) {
      const int tail = policy_.tails[rank];
      try_tails(rank, rank, {0, tail / 2, tail - 1, tail + 1, rank + 1, without_w_.microbatches});
      try_thresholds(rank, rank);
    }
    eager.tails = policy_.tails;
    SplitOrder least = play(eager);
    if (all_split.makespan < least.makespan) least = all_split;
    if (least.makespan <= best_.makespan * (1 + tolerance)) return least;
    trim_memory(least.peak_bytes);
    return best_;
  }

 private:
  SplitOrder play(const Policy& policy) {
    const int ranks = without_w_.ranks();
    spent_ += int64_t{3} * without_w_.stages() * without_w_.microbatches;
    SplitOrder split{.order = Order(ranks), .peak_bytes = std::vector<int64_t>(ranks)};
    for (int rank = 0; rank < ranks; ++rank) {
      const int first_split = without_w_.microbatches - policy.tails[rank];
      for (Job& job : without_w_.order[rank]) {
        if (job.kind == JobKind::forward) continue;
        const bool whole =
            !policy.allowances[rank].split ||
            (job.microbatch < first_split && is_faster_whole(costs_.stages[job.stage]));
        job.kind = whole ? JobKind::backward : JobKind::input;
      }
    }
    Clock clock(without_w_, costs_);
    std::vector<Backlog> backlogs;
    backlogs.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      backlogs.emplace_back(costs_, clock, split.order[rank], split.peak_bytes[rank]);
    }
    clock.run(without_w_.order, [&](int rank, const Job& job) {
      backlogs[rank].precede(job, rank, policy.allowances[rank].bytes, policy.thresholds[rank]);
    });
    for (Backlog& backlog : backlogs) backlog.drain();
    split.makespan = clock.makespan();
    return split;
  }

  bool adopt(const Policy& policy, double below_seconds) {
    SplitOrder split = play(policy);
    if (split.makespan >= below_seconds) return false;
    best_ = std::move(split);
    policy_ = policy;
    return true;
  }

  void try_thresholds(int first, int last) {
    for (const double threshold : thresholds) {
      Policy policy = policy_;
      std::fill(&policy.thresholds[first], &policy.thresholds[last] + 1, threshold);
      if (policy.thresholds != policy_.thresholds) adopt(policy, best_.makespan);
    }
  }

  void try_tails(int first, int last, const std::set<int>& tails) {
    if (std::ranges::none_of(costs_.stages, is_faster_whole)) return;
    for (const int tail : tails) {
      Policy policy = policy_;
      std::fill(&policy.tails[first], &policy.tails[last] + 1,
                std::clamp(tail, 0, without_w_.microbatches));
      if (policy.tails != policy_.tails) adopt(policy, best_.makespan);
    }
  }

  // Takes away the memory that gains no time. It bisects the bytes that ranks may hold beyond
  // `least`: for all ranks at once, and then for each alone.
  void trim_memory(const std::vector<int64_t>& least) {
    const double goal_seconds = best_.makespan * (1 + tolerance);
    int64_t grain = 1;
    for (const StageCost& cost : costs_.stages) grain = std::max(grain, cost.weight_bytes / 16);

    const auto bisect = [&](int first, int last) {
      const auto surplus = [&] {
        int64_t most = 0;
        for (int rank = first; rank <= last; ++rank) {
          most = std::max(most, best_.peak_bytes[rank] - least[rank]);
        }
        return most;
      };
      for (int64_t low = 0, high = surplus(), extra = 0; low < high; extra = (low + high) / 2) {
        Policy policy = policy_;
        for (int rank = 0; rank < without_w_.ranks(); ++rank) {
          int64_t& bytes = policy.allowances[rank].bytes;
          bytes = std::min(bytes, best_.peak_bytes[rank]);
          if (rank >= first && rank <= last) bytes = std::min(bytes, least[rank] + extra);
        }
        if (adopt(policy, goal_seconds)) {
          high = std::min(extra, surplus());
        } else {
          low = extra + grain;
        }
      }
    };
    bisect(0, without_w_.ranks() - 1);
    for (int rank = 0; rank < without_w_.ranks() && spent_ < effort; ++rank) bisect(rank, rank);
  }

  Pipeline without_w_;  // Each play decides anew which of its backward jobs are whole.
  const Costs& costs_;
  Policy policy_;  // That gave `best_`.
  SplitOrder best_;
  int64_t spent_ = 0;
};

}  // namespace

SplitOrder schedule_weight_jobs(const Pipeline& pipeline, const Costs& costs,
                                std::vector<Allowance> allowances) {
  return WeightJobSearch(pipeline, costs, std::move(allowances)).find();
}

double estimate_makespan(const Pipeline& pipeline, const Costs& costs, bool split) {
  if (split)
    return WeightJobSearch(pipeline, costs, std::vector<Allowance>(pipeline.ranks())).estimate();
  Clock clock(pipeline, costs);
  clock.run(pipeline.order, [](int, const Job&) {});
  return clock.makespan();
}

}  // namespace ppl

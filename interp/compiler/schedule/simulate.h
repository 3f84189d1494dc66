#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "interp/compiler/schedule/order.h"

namespace ppl {

// A stage's times and bytes, for one microbatch.
struct StageCost {
  double forward_seconds = 0;
  double input_seconds = 0;
  double weight_seconds = 0;
  int64_t forward_bytes = 0;   // Held from F to I or B.
  int64_t weight_bytes = 0;    // Held from I to W.
  double overlap_seconds = 0;  // By which B beats I plus W, since W's work hides I's collectives.

  // The start of I or B that only recomputes, and so may run before the gradient arrives.
  double replay_seconds = 0;

  double seconds(JobKind kind) const {
    return (covers(kind, JobKind::forward) ? forward_seconds : 0) +
           (covers(kind, JobKind::input) ? input_seconds : 0) +
           (covers(kind, JobKind::weight) ? weight_seconds : 0) -
           (kind == JobKind::backward ? overlap_seconds : 0);
  }
};

struct Costs {
  std::vector<StageCost> stages;
  double latency_seconds = 0;  // Between dependent jobs on different ranks.

  // If microbatches differ, `stages` has their means, and each has the costs of its variant.
  std::vector<int32_t> variant_of;
  std::vector<std::vector<StageCost>> variants;

  // For each node of the graph, by how much each of its blocks lengthens its job. Likewise for the
  // update's graph.
  std::vector<double> node_seconds;
  std::vector<double> update_seconds;
  // For pairs of jobs: what each of a node's blocks would take by itself, and the share of compute
  // that an all-to-all takes. The list is empty unless compute can hide one.
  std::vector<double> own_seconds;
  double expert_contention = 1;
  double contention = 1;  // The share of a rank's compute that the replicas' collectives take.
  // Whether a message or a collective starts only once all the rank's earlier ones have, on any
  // link. NCCL's do.
  bool starts_in_order = false;

  const StageCost& of(const Job& job) const {
    return (variant_of.empty() ? stages : variants[variant_of[job.microbatch]])[job.stage];
  }
};

// When work that would take `seconds` alone ends, if a collective runs beside it until
// `busy_until`.
inline double after_computing(double now, double seconds, double busy_until, double contention) {
  const double beside = std::max(busy_until - now, 0.0);
  const double done_by_then = beside * (1 - contention);
  return now +
         (seconds < done_by_then ? seconds / (1 - contention) : beside + seconds - done_by_then);
}

// A step in simulated time. Each job starts as soon as its rank is free and its input has arrived.
class Clock {
 public:
  Clock(const Pipeline& pipeline, const Costs& costs);

  double now(int rank) const { return now_[rank]; }
  double makespan() const;

  // The earliest start that the job's input allows, which is its arrival less any early replay. It
  // is unknown until the job that makes the input has run.
  std::optional<double> arrival(const Job& job) const;

  // Keeps a rank from its next job until then.
  void hold(int rank, double until) { now_[rank] = std::max(now_[rank], until); }

  // Runs a job whose arrival is known.
  void advance(const Job& job) { advance(job, arrival(job).value()); }

  // The same for two jobs that run as a pair. Neither starts before its whole input is there, and
  // both end together.
  std::optional<double> arrival_of_pair(const Job& first, const Job& second) const;
  void advance_pair(const Job& first, const Job& second, double seconds);

  // Runs an order in some sequence that respects all dependencies, and returns how far each rank
  // got. `before(rank, job)` may run other jobs first, and returns nothing.
  template <typename Before>
  std::vector<size_t> run(const Order& order, Before before) {
    std::vector<size_t> next(order.size());
    std::vector<int> awake(order.size());
    for (size_t rank = 0; rank < order.size(); ++rank) awake[rank] = static_cast<int>(rank);
    while (!awake.empty()) {
      const int rank = awake.back();
      awake.pop_back();
      for (size_t& i = next[rank]; i < order[rank].size(); ++i) {
        const Job& job = order[rank][i];
        const std::optional<double> arrives = arrival(job);
        if (!arrives) break;
        before(rank, job);
        advance(job, *arrives);
        const int reader = job.stage + (job.kind == JobKind::forward ? 1 : -1);
        if (reader >= 0 && reader < std::ssize(rank_of_)) awake.push_back(rank_of_[reader]);
      }
    }
    return next;
  }

 private:
  size_t index(const Job& job) const;
  std::optional<double> arrival(const Job& job, double head_start) const;
  void advance(const Job& job, double arrives);

  const Costs& costs_;
  std::vector<int> rank_of_;
  int microbatches_;
  std::vector<double> now_;
  std::vector<double> ends_;  // Of forward and input jobs; negative until they have run.
};

// The searches spend most of their time in these.
inline size_t Clock::index(const Job& job) const {
  const size_t row = 2 * static_cast<size_t>(job.stage) + (job.kind == JobKind::forward ? 0 : 1);
  return row * microbatches_ + job.microbatch;
}

inline std::optional<double> Clock::arrival(const Job& job, double head_start) const {
  const std::optional<Job> need = dependency(job, static_cast<int>(rank_of_.size()));
  if (!need) return 0;
  const double end = ends_[index(*need)];
  if (end < 0) return std::nullopt;
  const bool local = rank_of_[need->stage] == rank_of_[job.stage];
  return end + (local ? 0 : costs_.latency_seconds - head_start);
}

inline std::optional<double> Clock::arrival(const Job& job) const {
  if (!covers(job.kind, JobKind::input)) return arrival(job, 0);
  const StageCost& cost = costs_.of(job);
  return arrival(job, std::min(cost.replay_seconds, cost.seconds(job.kind)));
}

inline void Clock::advance(const Job& job, double arrives) {
  double& now = now_[rank_of_[job.stage]];
  now = std::max(now, arrives) + costs_.of(job).seconds(job.kind);
  if (job.kind != JobKind::weight) ends_[index(job)] = now;
}

struct Interval {
  double start = 0;
  double end = 0;
  int64_t sequence = 0;  // Greater than that of every job that this one follows.
  bool paired = false;   // With the rank's next job. Each of the two shows its share of their time.
};

struct Timeline {
  std::vector<std::vector<Interval>> ranks;  // Job by job, as in the order.
  double makespan = 0;
};

// For a pipeline that check_pipeline() has passed.
Timeline simulate(const Pipeline& pipeline, const Costs& costs);

}  // namespace ppl

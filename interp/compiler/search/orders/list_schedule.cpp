#include "interp/compiler/search/orders/list_schedule.h"

#include <bit>
#include <limits>

namespace ppl {
namespace {

// When each rank next decides, as a tournament tree whose root is the earliest.
class Alarms {
 public:
  explicit Alarms(int ranks)
      : leaves_(std::bit_ceil(static_cast<size_t>(ranks))),
        times_(leaves_, never),
        winners_(2 * leaves_) {
    for (size_t rank = 0; rank < leaves_; ++rank) winners_[leaves_ + rank] = static_cast<int>(rank);
    for (size_t node = leaves_ - 1; node > 0; --node) winners_[node] = winners_[2 * node];
  }

  int first() const { return winners_[1]; }
  double time(int rank) const { return times_[rank]; }

  void set(int rank, double time) {
    times_[rank] = time;
    for (size_t node = (leaves_ + rank) / 2; node > 0; node /= 2) {
      const bool right = times_[winners_[2 * node + 1]] < times_[winners_[2 * node]];
      winners_[node] = winners_[2 * node + (right ? 1 : 0)];
    }
  }

 private:
  size_t leaves_;
  std::vector<double> times_;
  std::vector<int> winners_;
};

class ListScheduler {
 public:
  ListScheduler(const Problem& problem, const ListPolicy& policy)
      : problem_(problem),
        policy_(policy),
        microbatches_(problem.limits.microbatches),
        stages_(problem.stages()),
        ranks_(problem.limits.ranks),
        alarms_(problem.limits.ranks),
        arrivals_(2 * stages_.size() * (microbatches_ + 1), never) {
    const std::vector<int64_t> room = problem.room_bytes(policy.rank_of);
    for (int stage = 0; stage < problem.stages(); ++stage) {
      Rank& rank = ranks_[policy.rank_of[stage]];
      rank.stages.push_back(stage);
      rank.room_bytes = room[policy.rank_of[stage]];
      const double cap = std::clamp<double>(policy.caps[stage], 1, microbatches_);
      stages_[stage] = {.cap = static_cast<int>(cap), .lead = policy.lead * cap / 2};
    }
    for (int microbatch = 0; microbatch < microbatches_; ++microbatch) {
      deliver({JobKind::forward, 0, microbatch}, 0, 0);
    }
  }

  std::vector<Job> play() && {
    jobs_.reserve(3 * stages_.size() * microbatches_);
    while (alarms_.time(alarms_.first()) != never) decide(alarms_.first());
    return std::move(jobs_);
  }

 private:
  struct Stage {
    int cap = 1;
    double lead = 0;
    int forwards = 0;  // That have run.
    int inputs = 0;
  };

  struct Rank {
    std::vector<int> stages;
    double free_at = 0;
    int64_t room_bytes = 0;
    int64_t held_bytes = 0;
    std::vector<Job> weights;  // Those from `next_weight` on are waiting.
    size_t next_weight = 0;
  };

  const StageCost& cost(int stage) const { return problem_.costs.stages[stage]; }

  // A row ends with a job past the last microbatch, which never arrives.
  double& arrival(const Job& job) {
    const size_t row = 2 * static_cast<size_t>(job.stage) + (job.kind == JobKind::forward ? 0 : 1);
    return arrivals_[row * (microbatches_ + 1) + job.microbatch];
  }

  // Whether the stage's next F fits once the waiting W jobs have run. It must also leave room for
  // the oldest microbatch with F jobs left on this rank, which can then always finish: no deadlock.
  bool admits(const Rank& rank, int stage) const {
    const int oldest = stages_[rank.stages.back()].forwards;
    int64_t now_bytes = 0;
    int64_t later_bytes = 0;
    for (const int other : rank.stages) {
      const int forwards = stages_[other].forwards + (other == stage ? 1 : 0);
      now_bytes += cost(other).forward_bytes * (forwards - stages_[other].inputs);
      later_bytes += cost(other).forward_bytes * std::max(forwards - oldest, 1);
    }
    return std::max(now_bytes, later_bytes) <= rank.room_bytes;
  }

  // The job that arrives first, or the most urgent of those that are there by `now`.
  std::pair<Job, double> choose(const Rank& rank, double now) {
    Job best;
    std::pair<double, double> least{never, -never};
    for (const int stage : rank.stages) {
      const auto& [cap, lead, forwards, inputs] = stages_[stage];
      const Job input{JobKind::input, stage, inputs};
      if (const std::pair key{std::max(now, arrival(input)), inputs + lead}; key < least) {
        best = input;
        least = key;
      }
      const Job forward{JobKind::forward, stage, forwards};
      const std::pair key{std::max(now, arrival(forward)), forwards - lead - policy_.forward_bias};
      if (forwards - inputs < cap && key < least && admits(rank, stage)) {
        best = forward;
        least = key;
      }
    }
    return {best, least.first};
  }

  void decide(int index) {
    Rank& rank = ranks_[index];
    const double now = alarms_.time(index);
    auto [job, start] = choose(rank, now);
    if (job.kind == JobKind::input && job.microbatch < policy_.whole[job.stage]) {
      job.kind = JobKind::backward;
    }
    const bool fits = rank.held_bytes + growth_bytes(cost(job.stage), job.kind) <= rank.room_bytes;

    if (rank.next_weight < rank.weights.size()) {
      const Job weight = rank.weights[rank.next_weight];
      if (!fits || start - now > policy_.patience * cost(weight.stage).weight_seconds) {
        ++rank.next_weight;
        run(weight, index, now);
        return;
      }
    }
    if (start > now) {
      alarms_.set(index, start);
      return;
    }
    // Only an I that holds more than its F can still be too large.
    if (!fits) job.kind = JobKind::backward;
    run(job, index, now);
  }

  void run(const Job& job, int index, double start) {
    const auto [kind, stage, microbatch] = job;
    Rank& rank = ranks_[index];
    jobs_.push_back(job);
    rank.held_bytes += growth_bytes(cost(stage), kind);
    rank.free_at = start + cost(stage).seconds(kind);
    alarms_.set(index, rank.free_at);
    if (kind == JobKind::forward) {
      ++stages_[stage].forwards;
      const bool last = stage + 1 == problem_.stages();
      deliver({last ? JobKind::input : kind, last ? stage : stage + 1, microbatch}, stage,
              rank.free_at);
    } else if (kind != JobKind::weight) {
      ++stages_[stage].inputs;
      if (kind == JobKind::input) rank.weights.push_back({JobKind::weight, stage, microbatch});
      if (stage > 0) deliver({JobKind::input, stage - 1, microbatch}, stage, rank.free_at);
    }
  }

  void deliver(const Job& job, int from_stage, double time) {
    const int reader = policy_.rank_of[job.stage];
    if (reader != policy_.rank_of[from_stage]) time += problem_.costs.latency_seconds;
    arrival(job) = time;
    time = std::max(time, ranks_[reader].free_at);
    if (time < alarms_.time(reader)) alarms_.set(reader, time);
  }

  const Problem& problem_;
  const ListPolicy& policy_;
  int microbatches_;
  std::vector<Stage> stages_;
  std::vector<Rank> ranks_;
  Alarms alarms_;
  std::vector<double> arrivals_;
  std::vector<Job> jobs_;
};

}  // namespace

Sequence list_schedule(const Problem& problem, const ListPolicy& policy) {
  return {policy.rank_of, ListScheduler(problem, policy).play()};
}

}  // namespace ppl

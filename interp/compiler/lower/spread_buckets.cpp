#include "interp/compiler/lower/spread_buckets.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "interp/compiler/graph/model_state.h"

namespace ppl {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

bool gathers(const Bucket& bucket) { return bucket.job.kind == JobKind::gather_weights; }

// Follows one rank's jobs, and its link to the replicas beside them.
class Spreader {
 public:
  Spreader(const Graph& graph, const Costs& costs, const Handoffs& handoffs, const Bodies& bodies,
           const std::vector<Job>& jobs, std::vector<Bucket>& buckets)
      : costs_(costs), bodies_(bodies), buckets_(buckets) {
    if (buckets.empty()) return;
    const auto calls = [](const Footprint& body) { return !body.calls.empty(); };
    in_order_ = costs.starts_in_order &&
                (graph.mesh.pp > 1 || std::ranges::any_of(bodies.footprints, calls));
    for (const Job& job : jobs) body_of_.push_back(bodies.index.at(handoffs.type_of(job)));
    find_uses(graph.state->update);
    // Until a reduction has its real start, that field says when it may start.
    std::ranges::stable_sort(buckets, {}, [](const Bucket& bucket) {
      return std::pair(!gathers(bucket), gathers(bucket) ? bucket.awaited : bucket.started);
    });
  }

  // The rank is free from `now` on. Returns the job's start, and by how much the buckets lengthen
  // it.
  std::pair<double, double> run(int32_t job, double now, double arrives, double seconds) {
    const double ready = std::max(now, arrives);
    if (buckets_.empty()) return {ready, 0};
    start_before(job, now, arrives);
    now = ready;
    const bool has_news = (started_ < buckets_.size() && is_ready(started_, {job + 1})) ||
                          (is_gather(awaited_) && buckets_[awaited_].awaited.job == job);
    if (!has_news && link_ <= now) return {now, 0};

    const Footprint& body = bodies_.footprints[body_of_[job]];
    const std::vector<double> progress = progress_of(body, costs_);
    double start = now;
    for (int32_t i = 0; i < std::ssize(body.nodes); ++i) {
      if (!body.can_pause_at(i)) continue;
      await_weights({job, i}, now);
      if (progress[i] == 0) start = now;
      const auto call = std::ranges::lower_bound(body.calls, i);
      const double ahead = (call == body.calls.end() ? 1 : progress[*call]) - progress[i];
      start_buckets({job, i}, now, in_order_ ? now + seconds * ahead : never);
      if (progress[i + 1] == progress[i]) continue;
      now =
          after_computing(now, seconds * (progress[i + 1] - progress[i]), link_, costs_.contention);
    }
    return {start, std::max(now - start - seconds, 0.0)};
  }

  // The same for the pair that this job starts.
  std::pair<double, double> run_pair(int32_t job, double now, double arrives, double seconds) {
    start_before(job, now, arrives);
    now = std::max(now, arrives);
    for (size_t i = awaited_; is_gather(i) && buckets_[i].awaited.job <= job + 1; ++i)
      buckets_[i].awaited = {job, 0};
    await_weights({job, 0}, now);
    return {now, after_computing(now, seconds, link_, costs_.contention) - now - seconds};
  }

  void finish(double now) {
    if (!buckets_.empty()) start_buckets(end(), now, never);
  }

 private:
  StepPoint end() const { return {static_cast<int32_t>(body_of_.size())}; }

  void find_uses(const Graph& update) {
    std::unordered_map<VariableId, Bucket*> bucket_of;
    for (Bucket& bucket : buckets_) {
      bucket.awaited = end();
      const Node& node = update.nodes[bucket.node];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Node& holder = gathers(bucket) ? node : update.nodes[node.inputs[i].node];
        bucket_of[holder.variable_of(gathers(bucket) ? i : 0)] = &bucket;
      }
    }
    std::vector<int32_t> firsts(bodies_.list.size(), end().job);
    std::vector<int32_t> lasts(bodies_.list.size());
    for (int32_t job = 0; job < end().job; ++job) {
      firsts[body_of_[job]] = std::min(firsts[body_of_[job]], job);
      lasts[body_of_[job]] = job;
    }
    for (size_t body = 0; body < firsts.size(); ++body) {
      for (const auto& [action, variable] : bodies_.footprints[body].variables) {
        const auto found = bucket_of.find(variable);
        if (found == bucket_of.end()) continue;
        Bucket& bucket = *found->second;
        if (gathers(bucket)) {
          bucket.awaited = std::min(bucket.awaited, {firsts[body], action});
        } else {
          bucket.started = std::max(bucket.started, {lasts[body], action + 1});
        }
      }
    }
  }

  bool is_gather(size_t index) const { return index < buckets_.size() && gathers(buckets_[index]); }
  bool is_ready(size_t index, StepPoint point) const { return buckets_[index].started <= point; }

  void start_next(StepPoint point, double now) {
    Bucket& bucket = buckets_[started_++];
    bucket.started = point;
    bucket.time.start = std::max(link_, now);
    bucket.time.end = link_ = bucket.time.start + costs_.update_seconds[bucket.node];
  }

  // The rank makes its next call of another kind at `deadline`.
  void start_buckets(StepPoint point, double now, double deadline) {
    while (started_ < buckets_.size() && is_ready(started_, point) && link_ <= deadline)
      start_next(point, now);
  }

  // The job's receives are posted next.
  void start_before(int32_t job, double now, double arrives) {
    start_buckets({job}, now, in_order_ ? std::max(now, arrives - costs_.latency_seconds) : never);
  }

  void await_weights(StepPoint point, double& now) {
    for (; is_gather(awaited_) && buckets_[awaited_].awaited <= point; ++awaited_) {
      if (started_ == awaited_) start_next(point, now);
      const double end = buckets_[awaited_].time.end;
      if (end <= now) continue;
      // The next one starts as this ends, and so holds nothing up.
      start_buckets(point, now, end);
      now = end;
    }
  }

  const Costs& costs_;
  const Bodies& bodies_;
  std::vector<Bucket>& buckets_;
  bool in_order_ = false;  // Whether the rank has other calls, which a queued bucket holds up.
  std::vector<int32_t> body_of_;  // Each job.
  size_t started_ = 0;            // Both count buckets.
  size_t awaited_ = 0;
  double link_ = 0;  // When it is free.
};

}  // namespace

std::vector<double> progress_of(const Footprint& footprint, const Costs& costs) {
  std::vector<double> progress{0};
  for (const NodeId node : footprint.nodes)
    progress.push_back(progress.back() + (node == no_id ? 0 : costs.node_seconds[node]));
  if (const double total = progress.back(); total > 0) {
    for (double& share : progress) share /= total;
  }
  return progress;
}

Timeline spread_buckets(const Graph& graph, const Pipeline& pipeline,
                        const std::vector<Turn>& turns, const Costs& costs,
                        const Handoffs& handoffs, const std::vector<Bodies>& bodies,
                        std::vector<std::vector<Bucket>>& buckets) {
  std::vector<Spreader> ranks;
  ranks.reserve(pipeline.ranks());
  for (int rank = 0; rank < pipeline.ranks(); ++rank)
    ranks.emplace_back(graph, costs, handoffs, bodies[rank], pipeline.order[rank], buckets[rank]);

  Timeline timeline{.ranks = std::vector<std::vector<Interval>>(pipeline.ranks())};
  Clock clock(pipeline, costs);
  int64_t sequence = 0;
  const auto before = [&](int rank, const Job& job) {
    std::vector<Interval>& times = timeline.ranks[rank];
    const double seconds = costs.of(job).seconds(job.kind);
    const auto [start, delay] = ranks[rank].run(static_cast<int32_t>(times.size()), clock.now(rank),
                                                clock.arrival(job).value(), seconds);
    clock.hold(rank, start + delay);
    times.push_back({start, clock.now(rank) + seconds, sequence++});
  };
  if (turns.empty()) clock.run(pipeline.order, before);
  for (const auto& [rank, index, seconds] : turns) {
    const Job& job = pipeline.order[rank][index];
    if (seconds == 0) {
      before(rank, job);
      clock.advance(job);
      continue;
    }
    const Job& second = pipeline.order[rank][index + 1];
    const auto [start, delay] = ranks[rank].run_pair(
        index, clock.now(rank), clock.arrival_of_pair(job, second).value(), seconds);
    clock.hold(rank, start + delay);
    clock.advance_pair(job, second, seconds);
    const double own = costs.of(job).seconds(job.kind);
    const double middle =
        std::lerp(start, clock.now(rank), own / (own + costs.of(second).seconds(second.kind)));
    timeline.ranks[rank].push_back({start, middle, sequence++, true});
    timeline.ranks[rank].push_back({middle, clock.now(rank), sequence++});
  }
  for (int rank = 0; rank < pipeline.ranks(); ++rank) ranks[rank].finish(clock.now(rank));
  timeline.makespan = clock.makespan();
  return timeline;
}

}  // namespace ppl

#include "interp/tools/report/timeline.h"

#include <algorithm>
#include <map>

#include "interp/compiler/compiled.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// Works in simulated time, and moves to the step's own clock at the end.
class Predictor {
 public:
  explicit Predictor(const Compiled& compiled)
      : compiled_(compiled),
        assembly_(compiled.assembly),
        pipeline_(assembly_.pipeline),
        costs_(compiled.costs),
        ending_(assembly_, assembly_.timeline, costs_, *compiled.rates),
        jobs_by_work_(size_t{3} * pipeline_.stages() * pipeline_.microbatches) {}

  StepTimeline predict() {
    timeline_ = {.ranks = std::vector<RankTimeline>(pipeline_.ranks()),
                 .seconds = compiled_.step.seconds,
                 .bubble = compiled_.step.bubble,
                 .memory_limit = compiled_.memory_bytes};
    for (int rank = 0; rank < pipeline_.ranks(); ++rank) {
      add_buckets(rank, JobKind::gather_weights);
      add_scheduled(rank);
      add_buckets(rank, JobKind::reduce_gradients);
    }
    for (int rank = 0; rank < pipeline_.ranks(); ++rank) {
      for (int32_t i = 0; i < std::ssize(pipeline_.order[rank]); ++i) find_cause(rank, i);
      find_causes_of_buckets(rank);
    }
    add_updates();
    add_transfers();
    crowd();
    for (int rank = 0; rank < pipeline_.ranks(); ++rank) add_memory(rank);
    return std::move(timeline_);
  }

 private:
  TimedJob& at(JobRef ref) { return timeline_.ranks[ref.rank].jobs[ref.index]; }
  JobRef scheduled(int rank, int32_t index) const { return {rank, firsts_[rank] + index}; }
  JobRef last_scheduled(int rank) const {
    return scheduled(rank, static_cast<int32_t>(pipeline_.order[rank].size()) - 1);
  }

  // The job that does this part of the work.
  JobRef& job_doing(JobKind part, int32_t stage, int32_t microbatch) {
    const size_t row = part == JobKind::forward ? 0 : part == JobKind::input ? 1 : 2;
    return jobs_by_work_[(row * pipeline_.stages() + stage) * pipeline_.microbatches + microbatch];
  }

  JobRef add(int rank, const Job& job, const Interval& time, Cause cause = Cause::start,
             std::optional<JobRef> waits_for = {}) {
    std::vector<TimedJob>& jobs = timeline_.ranks[rank].jobs;
    jobs.push_back({job, time.start, time.end, time.start, 0, cause, waits_for});
    return {rank, static_cast<int32_t>(jobs.size()) - 1};
  }

  void add_buckets(int rank, JobKind kind) {
    for (const Bucket& bucket : assembly_.ranks[rank].buckets) {
      if (bucket.job.kind == kind) add(rank, bucket.job, bucket.time);
    }
  }

  // The gathers come first in a rank's list, as they do among its buckets.
  JobRef bucket_at(int rank, int32_t index) const {
    const auto jobs = static_cast<int32_t>(pipeline_.order[rank].size());
    return {rank, index < firsts_[rank] ? index : index + jobs};
  }

  void add_scheduled(int rank) {
    firsts_.push_back(static_cast<int32_t>(timeline_.ranks[rank].jobs.size()));
    for (size_t i = 0; i < pipeline_.order[rank].size(); ++i) {
      const Job& job = pipeline_.order[rank][i];
      const JobRef ref = add(rank, job, assembly_.timeline.ranks[rank][i]);
      at(ref).replay_end += replay_seconds(job);
      for (const JobKind part : {JobKind::forward, JobKind::input, JobKind::weight}) {
        if (covers(job.kind, part)) job_doing(part, job.stage, job.microbatch) = ref;
      }
    }
  }

  double replay_seconds(const Job& job) const {
    const StageCost& cost = costs_.of(job);
    return covers(job.kind, JobKind::input) ? std::min(cost.replay_seconds, cost.seconds(job.kind))
                                            : 0;
  }

  // The latest of what the job waits for. Of equals, the first.
  void find_cause(int rank, int32_t index) {
    TimedJob& timed = at(scheduled(rank, index));
    double latest = -1;
    const auto consider = [&](double ready, Cause cause, JobRef other) {
      if (ready <= latest) return;
      latest = ready;
      timed.cause = cause;
      timed.waits_for = other;
    };
    if (index > 0)
      consider(at(scheduled(rank, index - 1)).end, Cause::turn, scheduled(rank, index - 1));
    if (const std::optional<Job> need = dependency(timed.job, pipeline_.stages())) {
      const JobRef input = job_doing(need->kind, need->stage, need->microbatch);
      const bool local = input.rank == rank;
      const double lead = local ? 0 : costs_.latency_seconds - replay_seconds(timed.job);
      timed.input = input;
      timed.input_at = at(input).end + (local ? 0 : costs_.latency_seconds);
      consider(at(input).end + lead, Cause::input, input);
    }
    // Those that it waits for later, in its middle, only make it longer.
    for (int32_t i = 0; i < firsts_[rank]; ++i) {
      const Bucket& gather = assembly_.ranks[rank].buckets[i];
      if (gather.awaited.job == index && gather.time.end <= timed.start)
        consider(gather.time.end, Cause::weights, {rank, i});
    }
  }

  void find_causes_of_buckets(int rank) {
    const std::vector<Bucket>& buckets = assembly_.ranks[rank].buckets;
    for (int32_t i = 0; i < std::ssize(buckets); ++i) {
      TimedJob& timed = at(bucket_at(rank, i));
      const auto [job, action] = buckets[i].started;
      const bool follows = i > 0 && timed.start == buckets[i - 1].time.end;
      if (follows || (action != StepPoint::gap && timed.start < at(scheduled(rank, job)).start)) {
        timed.cause = Cause::turn;
        timed.waits_for = bucket_at(rank, i - 1);
      } else if (timed.start > 0) {
        timed.cause = i < firsts_[rank] ? Cause::turn : Cause::gradients;
        timed.waits_for = scheduled(rank, action == StepPoint::gap ? job - 1 : job);
      }
    }
  }

  // Clipping needs the norm of all the gradients.
  void add_updates() {
    std::vector<JobRef> finals;
    for (int rank = 0; rank < pipeline_.ranks(); ++rank) {
      const JobRef listed{rank, static_cast<int32_t>(timeline_.ranks[rank].jobs.size()) - 1};
      finals.push_back(at(listed).end > at(last_scheduled(rank)).end ? listed
                                                                     : last_scheduled(rank));
    }
    const JobRef latest = std::ranges::max(finals, {}, [&](JobRef ref) { return at(ref).end; });
    for (int rank = 0; rank < pipeline_.ranks(); ++rank) {
      const JobRef cause = at(finals[rank]).end == at(latest).end ? finals[rank] : latest;
      add(rank, {JobKind::update}, ending_.updates[rank],
          cause == last_scheduled(rank) ? Cause::turn : Cause::gradients, cause);
    }
  }

  // A tensor goes once to each rank that reads it.
  void add_transfers() {
    const std::vector<int> rank_of = ranks_of_stages(pipeline_);
    std::map<std::pair<JobType, JobType>, int64_t> routes;
    for (const Handoff& handoff : assembly_.handoffs) {
      std::map<int, JobType> first_readers;
      for (const JobType& reader : handoff.readers)
        first_readers.emplace(rank_of[reader.stage], reader);
      first_readers.erase(rank_of[handoff.writer.stage]);
      for (const auto& entry : first_readers)
        routes[{handoff.writer, entry.second}] += handoff.bytes;
    }
    std::map<std::tuple<int, double, int, int, int>, TimedTransfer> transfers;
    for (const auto& [route, bytes] : routes) {
      const auto& [writer, reader] = route;
      for (int32_t microbatch = 0; microbatch < pipeline_.microbatches; ++microbatch) {
        if (variant_of(compiled_, {.microbatch = microbatch}) != writer.variant) continue;
        const JobRef from = job_doing(writer.kind, writer.stage, microbatch);
        const JobRef to = job_doing(reader.kind, reader.stage, microbatch);
        const double start = at(from).end;
        TimedTransfer& transfer = transfers[{to.rank, start, to.index, from.rank, from.index}];
        transfer = {from, to, start, start + costs_.latency_seconds, transfer.bytes + bytes};
      }
    }
    for (const auto& entry : transfers) timeline_.transfers.push_back(entry.second);
  }

  void crowd() {
    for (RankTimeline& rank : timeline_.ranks) {
      double now = 0;
      for (TimedJob& timed : rank.jobs) {
        for (double* time : {&timed.start, &timed.end, &timed.replay_end, &timed.input_at})
          *time = ending_.crowded(*time);
        if (runs_beside(timed.job.kind)) continue;
        timed.idle_seconds = timed.start - std::exchange(now, timed.end);
        rank.idle_seconds += timed.idle_seconds;
      }
      rank.idle_seconds += timeline_.seconds - now;
    }
    for (TimedTransfer& transfer : timeline_.transfers) {
      for (double* time : {&transfer.start, &transfer.end}) *time = ending_.crowded(*time);
    }
  }

  void add_memory(int pipeline_rank) {
    RankTimeline& rank = timeline_.ranks[pipeline_rank];
    const RankUsage& usage = assembly_.ranks[pipeline_rank];
    rank.peak_bytes = usage.memory.peak();
    rank.resident_bytes = rank.peak_bytes - usage.memory.activations;
    rank.peak_job = scheduled(pipeline_rank, usage.occupancy.peak_job).index;
    for (TimedJob& timed : rank.jobs) timed.peak_bytes = rank.resident_bytes;

    const auto add_point = [&](double seconds, int64_t bytes) {
      if (!rank.memory.empty() && rank.memory.back().seconds == seconds) rank.memory.pop_back();
      if (rank.memory.empty() || rank.memory.back().bytes != bytes)
        rank.memory.push_back({seconds, bytes});
    };
    double now = 0;
    for (int32_t i = 0; i < std::ssize(usage.occupancy.jobs); ++i) {
      const auto [body, before_bytes, most_bytes] = usage.occupancy.jobs[i];
      TimedJob& timed = at(scheduled(pipeline_rank, i));
      timed.peak_bytes += most_bytes + usage.footprints[body].temporary_bytes;
      add_point(std::exchange(now, timed.end), rank.resident_bytes + before_bytes);
      add_point(timed.start, timed.peak_bytes);
    }
    add_point(now, rank.resident_bytes);
  }

  const Compiled& compiled_;
  const Assembly& assembly_;
  const Pipeline& pipeline_;
  const Costs& costs_;
  const StepEnding ending_;

  StepTimeline timeline_;
  std::vector<int32_t> firsts_;  // Each rank's first scheduled job.
  std::vector<JobRef> jobs_by_work_;
};

}  // namespace

StepTimeline predict_timeline(const Compiled& compiled) { return Predictor(compiled).predict(); }

std::string explain_start(const StepTimeline& timeline, JobRef job) {
  const TimedJob& timed = timeline[job];
  if (!timed.waits_for) return "The step starts with it.";
  const std::string name = name_of(timeline[*timed.waits_for].job);
  const std::string other = timed.waits_for->rank == job.rank
                                ? name
                                : fmt::format("{} on rank {}", name, timed.waits_for->rank);
  if (runs_beside(timed.job.kind)) {
    return runs_beside(timeline[*timed.waits_for].job.kind)
               ? fmt::format("The link is busy with {} until then.", other)
               : fmt::format("The rank starts it {} {}.",
                             timed.start < timeline[*timed.waits_for].end ? "during" : "after",
                             other);
  }
  if (timed.cause == Cause::turn) return fmt::format("The rank is busy with {} until then.", other);
  const std::string idle = "The rank idles for " + format_seconds(timed.idle_seconds);
  if (timed.cause == Cause::weights)
    return fmt::format("{}, until {} has brought its first weights.", idle, other);
  if (timed.cause == Cause::gradients) {
    return fmt::format("{}, since the norm needs all gradients, and the last come from {}.", idle,
                       other);
  }
  const std::string_view what = timed.job.kind == JobKind::forward ? "activation" : "gradient";
  if (timed.replay_end == timed.start)
    return fmt::format("{}, until the {} from {} is here.", idle, what, other);
  return fmt::format("{}, and then replays for {}, until the {} from {} is here.", idle,
                     format_seconds(timed.replay_end - timed.start), what, other);
}

std::vector<JobRef> chain_of_causes(const StepTimeline& timeline, JobRef job) {
  std::vector<JobRef> chain{job};
  while (const std::optional<JobRef> cause = timeline[chain.back()].waits_for)
    chain.push_back(*cause);
  std::ranges::reverse(chain);
  return chain;
}

std::vector<JobRef> critical_path(const StepTimeline& timeline) {
  const auto last = std::ranges::max_element(
      timeline.ranks, {}, [](const RankTimeline& rank) { return rank.jobs.back().end; });
  return chain_of_causes(timeline, {static_cast<int32_t>(last - timeline.ranks.begin()),
                                    static_cast<int32_t>(last->jobs.size()) - 1});
}

int32_t variant_of(const Compiled& compiled, const Job& job) {
  const std::vector<int32_t>& variants = compiled.costs.variant_of;
  return variants.empty() ? 0 : variants[job.microbatch];
}

}  // namespace ppl

#include "interp/compiler/schedule/order.h"

#include <algorithm>
#include <array>

#include "interp/compiler/schedule/simulate.h"
#include "support/diagnostic.h"

namespace ppl {
namespace {

// Each stage must do all three for each microbatch. A B job does the last two.
constexpr std::array kinds{JobKind::forward, JobKind::input, JobKind::weight};

void check_placement(const Pipeline& pipeline, const Span& span) {
  std::vector<int> rank_of(pipeline.stages(), -1);
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    for (const Job& job : pipeline.order[rank]) {
      if (job.stage >= pipeline.stages()) {
        throw Diagnostic(span, "rank {} lists {}, but the last stage is {}", rank, name_of(job),
                         pipeline.stages() - 1)
            .note(fmt::format("`mesh.pp` is {} and `pipeline.chunks` is {}", pipeline.ranks(),
                              pipeline.chunks));
      }
      if (job.microbatch >= pipeline.microbatches) {
        throw Diagnostic(span, "rank {} lists {}, but the last microbatch is {}", rank,
                         name_of(job), pipeline.microbatches - 1)
            .note("there are `train.global_batch / train.micro_batch` microbatches");
      }
      if (rank_of[job.stage] != -1 && rank_of[job.stage] != rank) {
        throw Diagnostic(span, "stage {} is listed by both rank {} and rank {}", job.stage,
                         rank_of[job.stage], rank);
      }
      rank_of[job.stage] = rank;
    }
  }
  if (const auto lost = std::ranges::find(rank_of, -1); lost != rank_of.end()) {
    throw Diagnostic(span, "no rank lists stage {}", lost - rank_of.begin())
        .note(fmt::format("`mesh.pp` is {} and `pipeline.chunks` is {}, so there are {} stages",
                          pipeline.ranks(), pipeline.chunks, pipeline.stages()));
  }
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    if (const auto held = std::ranges::count(rank_of, rank); held != pipeline.chunks) {
      throw Diagnostic(span, "`pipeline.chunks` is {}, but the count of stages on rank {} is {}",
                       pipeline.chunks, rank, held);
    }
  }
}

void check_completeness(const Pipeline& pipeline, const Span& span) {
  std::vector<bool> listed(kinds.size() * pipeline.stages() * pipeline.microbatches);
  const auto flag = [&](size_t kind, int stage, int microbatch) {
    return listed[(kind * pipeline.stages() + stage) * pipeline.microbatches + microbatch];
  };
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    for (const Job& job : pipeline.order[rank]) {
      for (size_t kind = 0; kind < kinds.size(); ++kind) {
        if (!covers(job.kind, kinds[kind])) continue;
        if (flag(kind, job.stage, job.microbatch)) {
          throw Diagnostic(span, "rank {} lists {}, which repeats the work of an earlier job", rank,
                           name_of(job));
        }
        flag(kind, job.stage, job.microbatch) = true;
      }
    }
  }
  for (int stage = 0; stage < pipeline.stages(); ++stage) {
    for (int microbatch = 0; microbatch < pipeline.microbatches; ++microbatch) {
      for (size_t kind = 0; kind < kinds.size(); ++kind) {
        if (flag(kind, stage, microbatch)) continue;
        const bool whole = kinds[kind] == JobKind::input && !flag(kind + 1, stage, microbatch);
        throw Diagnostic(span, "the schedule is missing {}",
                         name_of(Job{whole ? JobKind::backward : kinds[kind], stage, microbatch}));
      }
    }
  }
}

// `next` is where each rank is stuck. Following the waits from any stuck rank leads into a cycle.
Diagnostic deadlock(const Pipeline& pipeline, const std::vector<size_t>& next, const Span& span) {
  const Order& order = pipeline.order;
  const std::vector<int> rank_of = ranks_of_stages(pipeline);
  const auto needed_by = [&](int rank) {
    const Job need = dependency(order[rank][next[rank]], pipeline.stages()).value();
    return *std::ranges::find_if(order[rank_of[need.stage]], [&](const Job& job) {
      return job.stage == need.stage && job.microbatch == need.microbatch &&
             covers(job.kind, need.kind);
    });
  };
  int start = 0;
  while (next[start] == order[start].size()) ++start;
  for (int hop = 0; hop < pipeline.ranks(); ++hop) start = rank_of[needed_by(start).stage];

  std::string cycle = name_of(order[start][next[start]]);
  std::vector<std::string> notes;
  int rank = start;
  do {
    const Job need = needed_by(rank);
    const int other = rank_of[need.stage];
    const Job blocker = order[other][next[other]];
    std::string note = fmt::format("rank {} waits at {} for {}", rank,
                                   name_of(order[rank][next[rank]]), name_of(need));
    cycle += " -> " + name_of(need);
    if (blocker != need) {
      note += fmt::format(", which rank {} runs only after {}", other, name_of(blocker));
      cycle += " -> " + name_of(blocker);
    }
    notes.push_back(std::move(note));
    rank = other;
  } while (rank != start);

  Diagnostic diagnostic(span, "the schedule deadlocks, in the cycle {}", cycle);
  diagnostic.notes = std::move(notes);
  return diagnostic;
}

void check_ascending(const Pipeline& pipeline, const Span& span) {
  for (const JobKind kind : {JobKind::input, JobKind::weight}) {
    std::vector<int> due(pipeline.stages());
    for (const std::vector<Job>& jobs : pipeline.order) {
      for (const Job& job : jobs) {
        if (!covers(job.kind, kind)) continue;
        if (job.microbatch != due[job.stage]) {
          throw Diagnostic(span, "the schedule runs {} before microbatch {}, out of order",
                           name_of(job), due[job.stage])
              .note(
                  "gradients are added in microbatch order, so that every schedule gives the "
                  "same bits")
              .help("`train { deterministic = false }` allows any order");
        }
        ++due[job.stage];
      }
    }
  }
}

}  // namespace

void drop_weight_jobs(std::vector<Job>& jobs, JobKind backward) {
  std::erase_if(jobs, [](const Job& job) { return job.kind == JobKind::weight; });
  for (Job& job : jobs) {
    if (job.kind != JobKind::forward) job.kind = backward;
  }
}

int64_t count_split_jobs(const Pipeline& pipeline) {
  int64_t count = 0;
  for (const std::vector<Job>& jobs : pipeline.order)
    count += std::ranges::count(jobs, JobKind::input, &Job::kind);
  return count;
}

std::vector<int> ranks_of_stages(const Pipeline& pipeline) {
  std::vector<int> rank_of(pipeline.stages());
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    for (const Job& job : pipeline.order[rank]) rank_of[job.stage] = rank;
  }
  return rank_of;
}

void check_pipeline(const Pipeline& pipeline, bool deterministic, const Span& span) {
  check_placement(pipeline, span);
  check_completeness(pipeline, span);

  const Costs free{.stages = std::vector<StageCost>(pipeline.stages())};
  const std::vector<size_t> next =
      Clock(pipeline, free).run(pipeline.order, [](int, const Job&) {});
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    if (next[rank] < pipeline.order[rank].size()) throw deadlock(pipeline, next, span);
  }
  if (deterministic) check_ascending(pipeline, span);
}

}  // namespace ppl

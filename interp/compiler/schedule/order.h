#pragma once

#include <optional>
#include <vector>

#include "runtime/plan/job.h"
#include "support/source.h"

namespace ppl {

// Each rank's jobs, as it runs them.
using Order = std::vector<std::vector<Job>>;

// A schedule, worked out for a step. Each rank has `chunks` stages (Megatron's model chunks).
struct Pipeline {
  Order order;
  int chunks = 1;
  int microbatches = 1;

  int ranks() const { return static_cast<int>(order.size()); }
  int stages() const { return ranks() * chunks; }
};

// The job whose result this one needs, as a forward or an input job.
inline std::optional<Job> dependency(const Job& job, int stages) {
  const auto [kind, stage, microbatch] = job;
  if (kind == JobKind::weight) return Job{JobKind::input, stage, microbatch};
  if (kind == JobKind::forward) {
    return stage == 0 ? std::nullopt : std::optional(Job{JobKind::forward, stage - 1, microbatch});
  }
  return stage + 1 == stages ? Job{JobKind::forward, stage, microbatch}
                             : Job{JobKind::input, stage + 1, microbatch};
}

// Leaves a rank's F jobs, and for each backward pass one job of kind `backward`: I or B.
void drop_weight_jobs(std::vector<Job>& jobs, JobKind backward);

// Its backward jobs that are an I and a W.
int64_t count_split_jobs(const Pipeline& pipeline);

// The rank of each stage, for an order that check_pipeline() has passed.
std::vector<int> ranks_of_stages(const Pipeline& pipeline);

// Throws a Diagnostic at `span` unless every job is listed once, every rank has its share of the
// stages, and no ranks wait for each other. If `deterministic`, each stage must also run its
// backward jobs in ascending order, since that is the order in which gradients are added.
void check_pipeline(const Pipeline& pipeline, bool deterministic, const Span& span);

}  // namespace ppl

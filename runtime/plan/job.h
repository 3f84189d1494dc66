#pragma once

#include <cstdint>
#include <string>

namespace ppl {

// The letters are those of PyTorch's schedule files.
enum class JobKind : char {
  forward = 'F',
  backward = 'B',          // `input` and `weight` as one job.
  input = 'I',             // The gradients that earlier stages wait for.
  weight = 'W',            // The rest of the backward pass.
  replay = 'R',            // The start of an I, W or B job, which needs no gradient.
  gather_weights = 'G',    // Starts to gather a bucket of weights from the replicas' shards.
  reduce_gradients = 'S',  // Starts to sum a bucket of gradients over the replicas.
  finish_gradients = 'T',  // Sums gradients over the other ranks that share them, such as `tp`'s.
  measure_gradient = 'N',  // The ranks agree on the gradient norm and the loss.
  update = 'U',            // Clipping and the optimizer.
};

struct Job {
  JobKind kind = JobKind::forward;
  int32_t stage = 0;
  int32_t microbatch = 0;  // For G and S, which of the stage's buckets, in the model's order.

  bool operator==(const Job&) const = default;
};

// Whether a schedule lists it. The planner adds the other jobs.
constexpr bool is_scheduled(JobKind kind) {
  return kind == JobKind::forward || kind == JobKind::backward || kind == JobKind::input ||
         kind == JobKind::weight;
}

// Whether a job of this kind runs on the rank's links, beside its other jobs.
constexpr bool runs_beside(JobKind kind) {
  return kind == JobKind::gather_weights || kind == JobKind::reduce_gradients;
}

// Whether a job of this kind does the work of `part`, which is forward, input or weight.
constexpr bool covers(JobKind kind, JobKind part) {
  return kind == part || (kind == JobKind::backward && part != JobKind::forward);
}

// "5F3" is stage 5's forward pass of microbatch 3. Its buckets are "5", "5.1", "5.2" and so on.
inline std::string name_of(const Job& job) {
  const std::string stage = std::to_string(job.stage);
  const auto bucket = [&] {
    return job.microbatch == 0 ? stage : stage + '.' + std::to_string(job.microbatch);
  };
  switch (job.kind) {
    case JobKind::gather_weights: return "gather " + bucket();
    case JobKind::reduce_gradients: return "reduce " + bucket();
    case JobKind::finish_gradients: return "shared sums";
    case JobKind::measure_gradient: return "gradient norm";
    case JobKind::update: return "update";
    default: return stage + static_cast<char>(job.kind) + std::to_string(job.microbatch);
  }
}

}  // namespace ppl

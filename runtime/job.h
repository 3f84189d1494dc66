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
  measure_gradient = 'N',  // A rank's share of the gradient norm.
  update = 'U',            // Clipping and the optimizer.
};

struct Job {
  JobKind kind = JobKind::forward;
  int32_t stage = 0;
  int32_t microbatch = 0;

  bool operator==(const Job&) const = default;
};

// Whether a schedule lists it. The other jobs run once, at the end of the step.
constexpr bool is_scheduled(JobKind kind) {
  return kind != JobKind::measure_gradient && kind != JobKind::update;
}

// Whether a job of this kind does the work of `part`, which is forward, input or weight.
constexpr bool covers(JobKind kind, JobKind part) {
  return kind == part || (kind == JobKind::backward && part != JobKind::forward);
}

// "5F3" is stage 5's forward pass of microbatch 3.
inline std::string name_of(const Job& job) {
  if (!is_scheduled(job.kind)) return job.kind == JobKind::update ? "update" : "gradient norm";
  return std::to_string(job.stage) + static_cast<char>(job.kind) + std::to_string(job.microbatch);
}

}  // namespace ppl

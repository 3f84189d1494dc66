#pragma once

// The predicted step, as plain data for the views and the pictures. A rank is a
// pipeline rank. Times are seconds from the step's start, and sizes are bytes on one device.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/plan/job.h"

namespace ppl {

struct Compiled;

// `ranks[rank].jobs[index]`
struct JobRef {
  int32_t rank = 0;
  int32_t index = 0;

  bool operator==(const JobRef&) const = default;
};

// Why a job starts no earlier than it does.
enum class Cause : uint8_t {
  start,      // The step starts with it.
  turn,       // Its rank, or its rank's link, is busy with the job before.
  input,      // It needs an activation or a gradient.
  weights,    // It needs its stage's weights, which are being gathered.
  gradients,  // It needs a stage's gradients, or for the update, those of all ranks.
};

struct TimedJob {
  Job job;  // `update` stands for the gradient norm too.
  double start = 0;
  double end = 0;
  double replay_end = 0;    // From `start` until then runs its R, which needs no gradient.
  double idle_seconds = 0;  // Of its rank, just before it. 0 for a job that runs beside.

  Cause cause = Cause::start;
  std::optional<JobRef> waits_for;  // The job that is the cause.
  std::optional<JobRef> input;      // The job whose result it needs, early or late.
  double input_at = 0;              // When that result is on this rank.

  int64_t peak_bytes = 0;  // The most that the rank has in use while it runs.
};

// An activation or a gradient on its way to another rank.
struct TimedTransfer {
  JobRef from;
  JobRef to;
  double start = 0;
  double end = 0;
  int64_t bytes = 0;
};

// The rank has `bytes` in use from then until the next point.
struct MemoryPoint {
  double seconds = 0;
  int64_t bytes = 0;
};

struct RankTimeline {
  // Its gathers, its scheduled jobs, its reductions and the update, each group in order of time.
  std::vector<TimedJob> jobs;
  double idle_seconds = 0;

  std::vector<MemoryPoint> memory;  // From 0 on.
  int64_t resident_bytes = 0;       // In use all the time: weights, their state, and workspace.
  int64_t peak_bytes = 0;           // The plan's figure: the arena, with its idle bytes.
  int32_t peak_job = 0;             // Into `jobs`.
};

struct StepTimeline {
  std::vector<RankTimeline> ranks;
  std::vector<TimedTransfer> transfers;  // By the receiving rank, and then by time.
  double seconds = 0;                    // The plan's `step_seconds`, at which the last job ends.
  double bubble = 0;
  int64_t memory_limit = 0;

  const TimedJob& operator[](JobRef ref) const { return ranks[ref.rank].jobs[ref.index]; }
};

StepTimeline predict_timeline(const Compiled& compiled);

// One sentence: "The rank idles for 3.10 ms, until the gradient from 3I0 on rank 1 is here."
std::string explain_start(const StepTimeline& timeline, JobRef job);

// The chain of causes that leads to the job, first job first. To the job that ends last, that is
// the critical path.
std::vector<JobRef> chain_of_causes(const StepTimeline& timeline, JobRef job);
std::vector<JobRef> critical_path(const StepTimeline& timeline);

// One kernel or collective of a job.
struct JobOp {
  std::string name;    // "model.layers.0.mlp.up_proj:matmul"
  std::string shapes;  // "bf16 [8192, 1024], bf16 [1024, 512] -> bf16 [8192, 512]"
  double seconds = 0;
  bool replay = false;
};

// In order. Jobs of one stage, kind and `variant_of` have the same; only scheduled jobs have any.
std::vector<JobOp> ops_of(const Compiled& compiled, const Job& job);
int32_t variant_of(const Compiled& compiled, const Job& job);

}  // namespace ppl

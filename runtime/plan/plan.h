#pragma once

// A plan is plain data: every job, message and byte of one training step.
// It has one program for each place in the pipeline, which all the ranks there run (see Mesh).
// An address is an offset into a rank's arena.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/map.h"
#include "runtime/plan/batch_shape.h"
#include "runtime/plan/job.h"
#include "runtime/plan/mesh.h"

namespace ppl {

// Where an operand lies: at a fixed address, or in a slot that each run of the body places anew.
struct Ref {
  static constexpr int32_t fixed = -1;

  int32_t slot = fixed;
  int64_t offset = 0;
  int64_t per_replica = 0;  // Times the rank's coordinate on dp: to its own shard of an array.
};

struct Launch {
  Kernel kernel;
  std::vector<Ref> operands;
  std::optional<int32_t> updates{};  // The weight whose step it takes, if any.
};

// Copies one microbatch's rows of a field from the host.
struct Upload {
  BatchField field;
  Ref to;
};

// Starts a collective, after all that the rank has run so far and beside what follows.
struct Communicate {
  Collective collective;
  Ref from;
  Ref to;
  int64_t count = 0;  // As Transport counts.
  DType dtype = DType::f32;
  int32_t event = 0;  // Marks its end, and that of all before it on its axis.
};

// What follows starts after the transfer or collective with this event has ended.
struct Await {
  int32_t event = 0;
};

using Action = std::variant<Launch, Upload, Communicate, Await>;

// What a job does, stored once for all its microbatches.
struct Body {
  std::vector<Action> actions;
  int32_t replay_actions =
      0;  // The first so many are an R job's, which comes right before the rest.
};

struct Run {
  Job job;
  int32_t body = 0;
  std::vector<int64_t> slots;  // The address of each.
};

// Starts a send or a receive, after all that the rank has run so far and beside what follows.
// Between two ranks, sends and receives pair up in order.
struct Transfer {
  enum class Direction : uint8_t { send, receive };

  Direction direction = Direction::send;
  int32_t peer =
      0;  // A place in the pipeline. The rank there has this one's dp and tp coordinates.
  int64_t address = 0;
  int64_t bytes = 0;
  int32_t event = 0;        // Marks its end, and is not used again before its Await.
  int64_t per_replica = 0;  // As in Ref.
};

// Along the pipeline, every rank's `bytes` at `from` go to every rank's `to`, in order.
struct AllGather {
  int64_t from = 0;
  int64_t to = 0;
  int64_t bytes = 0;
};

using Instruction = std::variant<Run, Transfer, Await, AllGather>;

// A rank's portion of a weight and of AdamW's moments, all in fp32. A frozen weight has no moments.
struct HeldWeight {
  Ref values;
  std::optional<Ref> mean;
  std::optional<Ref> variance;
};

struct RankPlan {
  // Both run once, on a zeroed arena into which any stored weights have been read.
  Body initialize;  // Draws the other weights. A run that resumes leaves it out.
  Body setup;
  std::vector<Body> bodies;
  std::vector<Instruction> step;
  int32_t events = 0;

  int64_t arena_bytes = 0;
  int64_t workspace = 0;  // The kernels' scratch.
  // After a step, in fp32: each weight's squared gradient norm, the loss, the sum of all the ranks'
  // flags, the gradient norm.
  int64_t totals = 0;
  int64_t flag = 0;  // A float that only the host writes, for all the ranks to see after the step.
  std::vector<std::optional<HeldWeight>> weights;  // For each of the plan's, if this rank holds it.
};

struct PlannedWeight {
  std::string path;
  Shape shape;
  bool stored = false;  // Read from a file, not drawn by `initialize`.
  Portion portion;
  int64_t portion_elements = 0;
};

struct Plan {
  Mesh mesh;
  BatchShape batch;
  int threads = 1;  // For each rank. The workspace is sized for them.
  std::vector<PlannedWeight> weights;
  std::vector<RankPlan> ranks;  // For each place in the pipeline.
  // If the run evaluates: a step of forward jobs alone and without dropout, which leaves the
  // batch's loss in `totals`. It runs in this plan's arenas, and changes none of their state.
  std::shared_ptr<const Plan> evaluation;

  const RankPlan& program_of(int rank) const {
    return ranks[mesh.pipeline_axis().coordinate(rank)];
  }
};

}  // namespace ppl

#pragma once

// A plan is plain data: every job, message and byte of one training step.
// It has one program for each pipeline rank, which all the ranks there run (see Mesh).
// An address is an offset into a rank's arena, or from `host_start` on, into its arena on the host.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/map.h"
#include "runtime/plan/batch_shape.h"
#include "runtime/plan/job.h"
#include "runtime/plan/mesh.h"

namespace ppl {

inline constexpr int64_t host_start = int64_t{1} << 62;

// Where an operand lies: at a fixed address, or in a slot that each run of the body places anew.
struct Ref {
  static constexpr int32_t fixed = -1;

  int32_t slot = fixed;
  int64_t offset = 0;
  int64_t per_replica = 0;  // Times the rank's place among these replicas: to its own shard.
  MeshAxis replicas;
};

struct Launch {
  Kernel kernel;
  std::vector<Ref> operands;
  int32_t route = no_route;  // Whose groups of rows it works on, if it is a grouped product.
};

// Copies one microbatch's rows of a field from the host, in turn with the kernels.
struct Upload {
  BatchField field;
  Ref to;
};

// One end of a message. Between two ranks, sends and receives pair up in order.
struct Transfer {
  enum class Direction : uint8_t { send, receive };

  Direction direction = Direction::send;
  int32_t peer = 0;  // A pipeline rank. The rank there has this one's other coordinates.

  auto operator<=>(const Transfer&) const = default;
};

// One tensor of a transfer, a collective or a copy.
struct Buffers {
  Ref from;  // For a transfer, both are the same.
  Ref to;
  // Of a collective, those of one member's part, as Transport counts. Of an all-to-all, a row's.
  int64_t bytes = 0;
};

// Starts a transfer, a collective or a copy, after all that the rank has run so far and beside what
// follows.
struct Start {
  std::variant<Transfer, Collective, HostCopy> what;
  std::vector<Buffers> tensors;  // A transfer has one, and the others any number.
  int32_t event = 0;             // Marks its end, and that of all before it on the same link.
  DType dtype = DType::f32;
  int32_t route = no_route;  // Of an all-to-all.

  const Transfer* transfer() const { return std::get_if<Transfer>(&what); }
  const Collective* collective() const { return std::get_if<Collective>(&what); }
  const HostCopy* host_copy() const { return std::get_if<HostCopy>(&what); }
};

// What follows runs after the Start with this event has ended.
struct Await {
  int32_t event = 0;
};

// The host waits for all that the rank has run so far, and reads a route's counts: those of each
// member for each expert. They serve all the jobs of the microbatch.
struct ReadCounts {
  Ref from;
  Route route;
};

// The actions from the next one to before `end` run once for each of the route's rounds but the
// first, which is mostly not at all. All the members of its group agree on that number.
struct Repeat {
  int32_t route = no_route;
  int32_t end = 0;
};

using Action = std::variant<Launch, Upload, Start, Await, ReadCounts, Repeat>;

// What a job does, stored once for all its microbatches.
struct Body {
  std::vector<Action> actions;
};

// Runs the actions [first, end) of a body. Where the step does something else in the middle of a
// job, such as to wait for a layer's weights, the job takes several of these.
struct Run {
  Job job;
  int32_t body = 0;
  std::vector<int64_t> slots;  // The address of each.
  int32_t first = 0;
  int32_t end = 0;
};

// Bodies start the collectives and copies, and the step itself the transfers.
using Instruction = std::variant<Run, Start, Await>;

// Null for another instruction.
inline const Transfer* transfer_of(const Instruction& instruction) {
  const auto* start = std::get_if<Start>(&instruction);
  return start ? start->transfer() : nullptr;
}

// Indices of the fp32 numbers that the host gives a step. Its optimizers' follow these.
namespace step_input {
inline constexpr int64_t flag = 0;   // For all the ranks to see after the step.
inline constexpr int64_t abort = 1;  // NaN on any rank holds back the update on all.
inline constexpr int64_t count = 2;
}  // namespace step_input

// Indices of the fp32 numbers that a step leaves, alike on all ranks. The plan's means follow
// these, and then the squared norm of each weight's gradient.
namespace step_output {
inline constexpr int64_t grad_norm = 0;
inline constexpr int64_t grad_scale = 1;  // That clips the gradient. NaN if there is no update.
inline constexpr int64_t flag = 2;        // These two are sums of all the ranks' inputs.
inline constexpr int64_t abort = 3;
inline constexpr int64_t count = 4;
}  // namespace step_output

// A mean over the global batch. Those of one name add up, and the first is the loss.
struct PlannedMean {
  std::string name;
  bool per_sample = false;  // Otherwise it is over the targets that count.
  bool is_loss = false;     // If so, it must be finite.
  int64_t width = 1;        // Its numbers.
  // If so, those are a route's rows for each expert and then the rows past the ranks' room, all
  // times one factor.
  bool counts_rows = false;
};

// A variable that a checkpoint saves: a weight, or a tensor of its optimizer's state.
struct SavedVariable {
  enum class Kind : uint8_t { trained, unused, frozen, state };

  std::string name;  // A weight's path, or "PATH:NAME".
  Kind kind = Kind::trained;
  int32_t weight = 0;   // Its own index, or its weight's.
  bool stored = false;  // Read from a file, not drawn by `initialize`.
  DType dtype = DType::f32;
  Shape shape;
  TensorShard shard;
  int64_t elements = 0;  // Of the shard.
};

struct RankPlan {
  // Both run once, on a zeroed arena into which any stored weights have been read.
  Body initialize;  // Draws the other weights. A run that resumes leaves it out.
  Body setup;       // Fills in all else, and starts the optimizer's state.
  std::vector<Body> bodies;
  std::vector<Instruction> step;
  int32_t events = 0;

  int64_t arena_bytes = 0;
  int64_t host_arena_bytes = 0;
  int64_t workspace = 0;  // The kernels' scratch.
  int64_t inputs = 0;
  int64_t outputs = 0;
  std::vector<std::optional<Ref>> variables;  // For each of the plan's, if this rank holds it.
};

struct Plan {
  Mesh mesh;
  BatchShape batch;
  int threads = 1;  // For each rank. The workspace is sized for them.
  int64_t input_count = 0;
  int64_t weight_count = 0;
  std::vector<PlannedMean> means;
  std::vector<SavedVariable> variables;  // The weights come first.
  std::vector<RankPlan> ranks;           // For each pipeline rank.
  // A second entry, which runs in this plan's arenas and has the same outputs. In training it is
  // the evaluation: forward jobs alone and without dropout, which change no state. In generation,
  // where a step decodes one token, it is the prefill, which only fills the caches for many.
  std::shared_ptr<const Plan> second_entry;
  bool takes_turns = false;  // See LaunchContext::rank.

  int64_t mean_count() const {
    int64_t count = 0;
    for (const PlannedMean& mean : means) count += mean.width;
    return count;
  }
  int64_t output_count() const { return step_output::count + mean_count() + weight_count; }
  std::span<const SavedVariable> weights() const {
    return std::span(variables).first(weight_count);
  }

  const RankPlan& program_of(int rank) const {
    return ranks[mesh.pipeline_axis().coordinate(rank)];
  }
};

}  // namespace ppl

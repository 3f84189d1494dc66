#include "runtime/execute/captures.h"

#include <map>
#include <tuple>

namespace ppl {
namespace {

// Launching a graph costs the host about as much as two kernels.
constexpr int64_t fewest_captured = 4;
// A kernel with more bytes of operands lasts over 100 us, beside which a launch is nothing.
constexpr int64_t most_mean_bytes = int64_t{256} << 20;
// Each captured kernel takes a few KiB of the GPU, out of what is reserved for the context.
constexpr int64_t most_captured = 8192;

// A capture would freeze its context. Dropout's mask follows the step and the microbatch, and the
// kernels that take a slice of the tokens follow the turn.
bool follows_context(const Kernel& kernel, bool takes_turns) {
  if (takes_turns && std::holds_alternative<kernel::Reslice>(kernel.operation)) return true;
  return std::visit(
      [](const auto& operation) {
        if constexpr (requires { operation.mask; }) return operation.mask.rate > 0;
        if constexpr (requires { operation.by.mask; }) return operation.by.mask.rate > 0;
        return false;
      },
      kernel.operation);
}

// Attention over many keys, or over others' keys, may be hundreds of kernels. With a cache, it also
// follows the turn.
bool is_wide_attention(const Kernel& kernel) {
  constexpr int64_t many_keys = 4096;
  const bool is_gradient = std::holds_alternative<kernel::AttentionGrad>(kernel.operation);
  if (!is_gradient && !std::holds_alternative<kernel::Attention>(kernel.operation)) return false;
  const int64_t keys = kernel.operands[2].shape[1];  // Of v, or in a gradient of k.
  return keys >= many_keys || keys != kernel.operands[0].shape[1];
}

// The stretches of a body that are worth capturing, without their routines.
std::vector<Capture> find_stretches(const Body& body, int64_t first, int64_t end,
                                    bool takes_turns) {
  std::vector<Capture> stretches;
  int64_t bytes = 0;
  for (int64_t i = first; i <= end; ++i) {
    const auto* launch = i < end ? std::get_if<Launch>(&body.actions[i]) : nullptr;
    if (launch && launch->route == no_route && !follows_context(launch->kernel, takes_turns) &&
        !is_wide_attention(launch->kernel)) {
      for (const Tensor& operand : launch->kernel.operands) bytes += operand.bytes();
      continue;
    }
    const int64_t count = i - first;
    if (count >= fewest_captured && bytes <= count * most_mean_bytes)
      stretches.push_back({first, i});
    const auto* repeat = i < end ? std::get_if<Repeat>(&body.actions[i]) : nullptr;
    if (repeat) i = repeat->end - 1;
    first = i + 1;
    bytes = 0;
  }
  return stretches;
}

// Where the stretch's operands that are in slots lie, in this run of its body.
std::vector<int64_t> slots_of(const Capture& stretch, const Body& body, const Run& job) {
  std::vector<int64_t> addresses;
  for (int64_t i = stretch.first; i < stretch.end; ++i) {
    for (const Ref& ref : std::get<Launch>(body.actions[i]).operands) {
      if (ref.slot != Ref::fixed) addresses.push_back(job.slots[ref.slot]);
    }
  }
  return addresses;
}

}  // namespace

std::vector<std::vector<Capture>> capture_jobs(const RankPlan& program, bool takes_turns,
                                               Device& device, Stream& stream,
                                               const LaunchAction& launch) {
  std::vector<std::vector<Capture>> captures(program.step.size());
  using Key = std::tuple<int32_t, int64_t, int64_t, std::vector<int64_t>>;
  std::map<Key, std::shared_ptr<const Routine>> made;
  int64_t room = most_captured;
  for (size_t instruction = 0; instruction < program.step.size(); ++instruction) {
    const auto* job = std::get_if<Run>(&program.step[instruction]);
    if (!job) continue;
    const Body& body = program.bodies[job->body];
    for (const Capture& stretch : find_stretches(body, job->first, job->end, takes_turns)) {
      auto& routine = made[{job->body, stretch.first, stretch.end, slots_of(stretch, body, *job)}];
      if (!routine && stretch.end - stretch.first <= room) {
        routine = device.capture(stream, [&] {
          for (int64_t i = stretch.first; i < stretch.end; ++i) launch(*job, i);
        });
        if (!routine) return captures;
        room -= stretch.end - stretch.first;
      }
      if (routine) captures[instruction].push_back({stretch.first, stretch.end, routine});
    }
  }
  return captures;
}

}  // namespace ppl

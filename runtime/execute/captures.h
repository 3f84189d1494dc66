#pragma once

// Which of a step's launches a device issues as one: on a GPU, as a CUDA graph.
//
// A capture holds consecutive kernels of one job. Messages and collectives stay outside, since a
// captured NCCL call may have to wait for the end of the one before, and not only for its start.

#include <functional>
#include <memory>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/plan/plan.h"

namespace ppl {

// Stands for the actions of a body from `first` up to `end`.
struct Capture {
  int64_t first = 0;
  int64_t end = 0;
  std::shared_ptr<const Routine> routine;  // Runs whose kernels get the same addresses share it.
};

// Puts the kernel of one action of a job on the stream.
using LaunchAction = std::function<void(const Run& job, int64_t action)>;

// For each instruction of the step, its captures in order.
std::vector<std::vector<Capture>> capture_jobs(const RankPlan& program, bool takes_turns,
                                               Device& device, Stream& stream,
                                               const LaunchAction& launch);

}  // namespace ppl

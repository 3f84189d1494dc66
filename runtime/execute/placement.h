#pragma once

// Which device each rank gets, and which transport links them.

#include <memory>
#include <span>
#include <vector>

#include "runtime/devices/rank_threads.h"
#include "runtime/links/transport.h"
#include "runtime/plan/machine.h"
#include "runtime/plan/plan.h"
#include "runtime/processes/processes.h"

namespace ppl {

// The ordinal of a launched process's GPU. A launcher may show it all the node's, or only its own.
int gpu_of(const Launcher& launcher);

// All the plan's ranks, or under a launcher this process's one.
std::vector<int> own_ranks(const Plan& plan, const Processes& processes);

// The coordinate on dp of this process's rank; none if it has all the ranks.
std::optional<int64_t> own_replica(const Plan& plan, const Processes& processes);

std::unique_ptr<Device> make_device(const Plan& plan, int rank, const Machine& machine,
                                    const Processes& processes);

// A transport for each of own_ranks(), whose devices and threads these are.
// All processes call it at once.
std::vector<std::unique_ptr<Transport>> connect(const Topology& topology,
                                                std::span<const std::unique_ptr<Device>> devices,
                                                const Machine& machine, Processes& processes,
                                                RankThreads& threads);

}  // namespace ppl

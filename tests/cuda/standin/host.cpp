#include "tests/cuda/standin/host.h"

#include <fmt/format.h>

#include <cstdlib>
#include <utility>

#include "tests/cuda/standin/settings.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {

Host& Host::current() {
  thread_local Host host;
  return host;
}

std::string Host::in_range(const std::string& name) const {
  return ranges.empty() ? name : name + " of " + ranges.back();
}

void Host::enqueued() { drives_ = enqueued_since_wait_ = true; }

void Host::waited() {
  const bool is_for_a_route = !ranges.empty() && ranges.back() == "wait for the counts";
  step_.waits += std::exchange(enqueued_since_wait_, false) && !is_for_a_route;
}

void Host::allocated(const char* call) {
  if (capturing) violation(fmt::format("{} during a capture", call));
  step_.allocation = call;
}

void Host::launched(int64_t step) {
  ++step_.launches;
  if (step == step_.number) return;
  const Step ended = std::exchange(step_, {step});
  if (ended.number < 2 || step != ended.number + 1) return;
  if (ended.allocation) violation(fmt::format("{} in step {}", ended.allocation, ended.number));
  if (ended.launches > settings().most_launches) {
    violation(fmt::format("the host makes {} launches in step {}", ended.launches, ended.number));
  }
  if (ended.waits > 1 && !std::getenv("PPL_CUDA_DEBUG")) {
    violation(fmt::format("the host waits {} times in step {}", ended.waits, ended.number));
  }
}

int current_gpu() {
  const std::optional<int> gpu = Host::current().gpu;
  if (!gpu) violation("a thread uses CUDA before cudaSetDevice, and would get a context on GPU 0");
  return *gpu;
}

}  // namespace ppl::standin

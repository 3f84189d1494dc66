// The driver and NCCL take most of their settings only from the environment, and read it once.

#include "runtime/devices/cuda/environment.h"

#include <fmt/format.h>
#include <strings.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "runtime/devices/cuda/caller.h"
#include "runtime/devices/cuda/gpus.h"

namespace ppl {
namespace {

constexpr const char* tuning_switch = "PPL_NCCL_TUNING";

struct Variable {
  const char* name;
  const char* value;  // An empty one is NCCL's default, and keeps /etc/nccl.conf from setting it.
};

// What nccl_budget.h, the plan's times and the same bits rely on.
constexpr auto planned_variables = std::to_array<Variable>({
    // The algorithm and the protocol decide the order of a sum. NCCL would choose them by the
    // links' speeds, and a sum in a switch may differ from call to call.
    {"NCCL_ALGO", "Ring"},
    {"NCCL_PROTO", "Simple"},
    // Even unused, these take memory, and the few multicast objects of an NVSwitch.
    {"NCCL_NVLS_ENABLE", "0"},
    {"NCCL_COLLNET_ENABLE", "0"},
    // Only rings get buffers, at the first call.
    {"NCCL_RUNTIME_CONNECT", "1"},
    // Each of these outranks a communicator's own limit on its blocks.
    {"NCCL_MIN_NCHANNELS", "1"},
    {"NCCL_MIN_P2P_NCHANNELS", "1"},
    {"NCCL_MIN_CTAS", "1"},
    {"NCCL_MAX_CTAS", ""},
    // Kernels of different communicators start in the order of the calls, which the plan has
    // verified.
    {"NCCL_LAUNCH_ORDER_IMPLICIT", "1"},
});

// These two outrank what each communicator is configured with.
constexpr auto required_variables = std::to_array<Variable>({
    {"NCCL_COMM_BLOCKING", "1"},
    {"NCCL_COMM_SPLIT_SHARE_RESOURCES", "0"},
});

std::vector<std::string> set_variables() {
  std::vector<std::string> replaced;
  const auto replace = [&](const Variable& variable) {
    const char* old = std::getenv(variable.name);
    if (old && *old != 0 && strcasecmp(old, variable.value) != 0) {
      replaced.push_back(fmt::format("{}={}", variable.name, old));
    }
    setenv(variable.name, variable.value, 1);
  };
  // Streams that share a hardware queue hold each other up, and there are 8 queues by default.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  for (const Variable& variable : required_variables) replace(variable);
  if (const char* tuning = std::getenv(tuning_switch); tuning && std::string_view(tuning) == "1") {
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    // NCCL picks an algorithm by the message's size, and would connect it in the middle of a step.
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  } else {
    for (const Variable& variable : planned_variables) replace(variable);
  }
  return replaced;
}

}  // namespace

const std::vector<std::string>& cuda::replaced_variables() {
  static const std::vector<std::string> replaced = set_variables();
  return replaced;
}

void set_gpu_environment() { cuda::replaced_variables(); }

bool nccl_tunes_itself() { return cuda::is_switched_on(tuning_switch); }

}  // namespace ppl

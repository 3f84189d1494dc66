#include "runtime/devices/cuda/caller.h"

#include <cstdlib>

#include "kernels/notices.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

// Whether the GPU refuses all further work, as it does after a kernel's fault and not after a
// call's own failure. Only a call that uses the context can tell.
bool is_poisoned() {
  size_t free = 0;
  size_t total = 0;
  const cudaError_t status = cudaMemGetInfo(&free, &total);
  return status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure;
}

}  // namespace

bool is_switched_on(const char* variable, bool if_empty) {
  const char* found = std::getenv(variable);
  const std::string_view value = found ? found : "";
  if (value.empty()) return if_empty;
  if (value == "0" || value == "1") return value == "1";
  throw RunError("{} is `{}`, and must be 0 or 1", variable, value);
}

Caller::Caller(int ordinal) : ordinal_(ordinal), debugging_(is_switched_on("PPL_CUDA_DEBUG")) {}

void Caller::set_job(std::string_view name) {
  const std::lock_guard lock(mutex_);
  job_ = name;
}

void Caller::fail(const char* cause) const {
  failed_ = true;
  const std::lock_guard lock(mutex_);
  if (!job_.empty()) throw RunError("GPU {}, in job {}: {}", ordinal_, job_, cause);
  throw RunError("GPU {}: {}{}", ordinal_, cause,
                 !debugging_ && is_poisoned() ? "; PPL_CUDA_DEBUG=1 finds the job at fault" : "");
}

void Caller::warn(const char* message) { give_notice(fmt::format("warning: {}\n", message)); }

}  // namespace ppl::cuda

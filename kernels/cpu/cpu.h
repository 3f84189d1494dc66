#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "kernels/cpu/workers.h"
#include "kernels/kernel.h"

namespace ppl::cpu {

// What one launch of a kernel works on.
struct Launch {
  std::span<std::byte* const> operands;
  std::byte* workspace;  // workspace_bytes() of scratch, aligned to 64 bytes.
  Workers& workers;
  Moment moment;
};

// A kernel that is ready to launch, from any thread, one launch at a time.
using Routine = std::function<void(const Launch&)>;

// Does all that is slow or allocates, once. Kernels of equal shapes share generated code.
Routine prepare(const Kernel& kernel);

// The scratch that a launch on this many threads needs. It is arithmetic on shapes, cheap enough
// to ask of every kernel of a model that would never fit this machine.
int64_t workspace_bytes(const Kernel& kernel, int threads);

// What one core of this machine nominally does, from its instruction set and clock.
struct Core {
  std::string instructions;  // "AVX-512", "AVX2"...
  double fp32_flops;         // Sustained by a large product, each second.
  double bf16_flops;
};

Core describe_core();

}  // namespace ppl::cpu

#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "kernels/cpu/workers.h"
#include "kernels/kernel.h"

namespace ppl::cpu {

// What one launch of a kernel works on.
struct Launch {
  std::span<std::byte* const> operands;
  std::byte* workspace;  // workspace_bytes() of scratch, aligned to 64 bytes.
  Workers& workers;
  LaunchContext context;
};

// A kernel that is ready to launch, from any thread, one launch at a time.
using Routine = std::function<void(const Launch&)>;

// Does all that is slow or allocates, once. Kernels of equal shapes share generated code.
Routine prepare(const Kernel& kernel);

// The scratch that a launch on this many threads needs. It is arithmetic on shapes, cheap enough
// to ask of every kernel of a model that would never fit this machine.
int64_t workspace_bytes(const Kernel& kernel, int threads);

// The best that the kernels use here: "AVX-512", "AVX2"...
const char* name_instructions();

}  // namespace ppl::cpu

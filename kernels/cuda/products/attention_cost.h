#pragma once

// What attention costs on a GPU, by the path that it takes there. It needs no toolkit.

#include "kernels/kernel.h"

namespace ppl::cuda {

struct AttentionCost {
  int64_t launches = 1;
  double flops = 0;          // Of its products, with those that it repeats, pads or masks.
  double relative_rate = 1;  // At which those run, as a share of the rate of cuDNN's attention.
  double scalar_flops = 0;   // What dropout and a soft cap take of the GPU's peak in fp32.
  double scratch_bytes = 0;  // That it moves, beside its operands.
};

// Of an Attention or an AttentionGrad. `capability` is the GPU's compute capability, as in sm_90.
// How long isolated documents are is not known before the run, so a sample counts as one.
AttentionCost attention_cost(const Kernel& kernel, int capability);

}  // namespace ppl::cuda

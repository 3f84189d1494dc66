#pragma once

namespace ppl::cuda {

// Loads every kernel of the .cu files onto the current GPU. CUDA would otherwise load each at its
// first launch, which may wait for a running collective, and so for a peer that waits for us.
void load_kernels();

// Adds a __global__ function to those. launch() sees to it, before main starts.
bool enlist_kernel(const void* kernel);

}  // namespace ppl::cuda

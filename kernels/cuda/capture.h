#pragma once

#include <functional>

#include "kernels/cuda/cuda.h"

namespace ppl::cuda {

// Makes one CUDA graph of the kernels that `launches` puts on the stream, and runs none of them.
// The routine takes no operands: the kernels keep the addresses and numbers that they were given.
// Each must have run before, and no communication may be in flight, since this allocates.
Routine capture(cudaStream_t stream, const std::function<void()>& launches);

}  // namespace ppl::cuda

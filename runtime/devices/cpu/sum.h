#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace ppl {

// Stream::sum, on the calling thread.
void sum_on_host(std::byte* to, const std::byte* terms, int parts, int64_t count, DType dtype);

}  // namespace ppl

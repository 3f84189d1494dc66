#pragma once

// Weights that a Hugging Face folder stores as several tensors.

#include <cstdint>
#include <vector>

#include "runtime/checkpoint/safetensors.h"

namespace ppl {

struct Quantization {
  enum class Method : uint8_t {
    // NAME is a matrix in F8_E4M3, and NAME_scale_inv has a factor for each block of it.
    fp8,
    // NAME_blocks [..., n, k / 32, 16] has two E2M1 numbers in a byte, and NAME_scales a power of
    // two for each 32 of them. The weight is their transpose, [..., k, n].
    mxfp4,
  };
  Method method = Method::fp8;
  int64_t block_rows = 0;  // Both are 0 if a matrix has one factor.
  int64_t block_columns = 0;
};

// Replaces each quantized weight's tensors by one that reads as floats. Throws RunError.
void widen(StoredTensors& tensors, const Quantization& quantization);

// The parts have one shape, and follow each other along a new first axis.
StoredTensor stack(std::vector<StoredTensor> parts);

}  // namespace ppl

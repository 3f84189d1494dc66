#pragma once

// The kernels that need no library: one `routine` for each Operation but the three products.

#include <span>
#include <vector>

#include "kernels/cuda/cuda.h"

namespace ppl::cuda {

using Operands = std::vector<Tensor>;
using Alignments = std::span<const int>;

// Adds up `parts` arrays of `count` fp32 or bf16 elements, which follow one another in `terms`: in
// their order, in fp32, rounding once. `to` lies apart from them. It only enqueues.
void sum_parts(cudaStream_t stream, std::byte* to, const std::byte* terms, int parts, int64_t count,
               DType dtype);

// What Dropout becomes where the runs of its slice lie apart in the whole tensor.
Routine sliced_dropout(const kernel::Mask&, const Operands&, Alignments);

Routine routine(const kernel::Fill&, const Operands&, Alignments);
Routine routine(const kernel::Copy&, const Operands&, Alignments);
Routine routine(const kernel::Concat&, const Operands&, Alignments);
Routine routine(const kernel::Reslice&, const Operands&, Alignments);
Routine routine(const kernel::Scale&, const Operands&, Alignments);
Routine routine(const kernel::Binary&, const Operands&, Alignments);
Routine routine(const kernel::Unary&, const Operands&, Alignments);
Routine routine(const kernel::UnaryGrad&, const Operands&, Alignments);
Routine routine(const kernel::Swiglu&, const Operands&, Alignments);
Routine routine(const kernel::SwigluGrad&, const Operands&, Alignments);
Routine routine(const kernel::Dropout&, const Operands&, Alignments);
Routine routine(const kernel::Sum&, const Operands&, Alignments);
Routine routine(const kernel::Softmax&, const Operands&, Alignments);
Routine routine(const kernel::SoftmaxGrad&, const Operands&, Alignments);
Routine routine(const kernel::LogSumExp&, const Operands&, Alignments);
Routine routine(const kernel::Norm&, const Operands&, Alignments);
Routine routine(const kernel::NormInputGrad&, const Operands&, Alignments);
Routine routine(const kernel::NormWeightGrad&, const Operands&, Alignments);
Routine routine(const kernel::Embedding&, const Operands&, Alignments);
Routine routine(const kernel::EmbeddingGrad&, const Operands&, Alignments);
Routine routine(const kernel::RopeTable&, const Operands&, Alignments);
Routine routine(const kernel::Rope&, const Operands&, Alignments);
Routine routine(const kernel::CausalMask&, const Operands&, Alignments);
Routine routine(const kernel::CrossEntropy&, const Operands&, Alignments);
Routine routine(const kernel::CrossEntropyGrad&, const Operands&, Alignments);
Routine routine(const kernel::RandomNormal&, const Operands&, Alignments);
Routine routine(const kernel::SumSquares&, const Operands&, Alignments);
Routine routine(const kernel::RootOfSum&, const Operands&, Alignments);
Routine routine(const kernel::AdamW&, const Operands&, Alignments);

}  // namespace ppl::cuda

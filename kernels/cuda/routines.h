#pragma once

// The kernels that need no library: one `routine` for each Operation but the products.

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

Routine routine(const kernel::Map&, const Operands&, Alignments);
Routine routine(const kernel::Concat&, const Operands&, Alignments);
Routine routine(const kernel::Reslice&, const Operands&, Alignments);
Routine routine(const kernel::TopK&, const Operands&, Alignments);
Routine routine(const kernel::Take&, const Operands&, Alignments);
Routine routine(const kernel::TakeGrad&, const Operands&, Alignments);
Routine routine(const kernel::GroupRows&, const Operands&, Alignments);
Routine routine(const kernel::Dispatch&, const Operands&, Alignments);
Routine routine(const kernel::Combine&, const Operands&, Alignments);
Routine routine(const kernel::GateGrad&, const Operands&, Alignments);
Routine routine(const kernel::Sum&, const Operands&, Alignments);
Routine routine(const kernel::Softmax&, const Operands&, Alignments);
Routine routine(const kernel::SoftmaxGrad&, const Operands&, Alignments);
Routine routine(const kernel::LogSumExp&, const Operands&, Alignments);
Routine routine(const kernel::Norm&, const Operands&, Alignments);
Routine routine(const kernel::NormGrad&, const Operands&, Alignments);
Routine routine(const kernel::Embedding&, const Operands&, Alignments);
Routine routine(const kernel::EmbeddingGrad&, const Operands&, Alignments);
Routine routine(const kernel::RopeTable&, const Operands&, Alignments);
Routine routine(const kernel::Rope&, const Operands&, Alignments);
Routine routine(const kernel::CrossEntropy&, const Operands&, Alignments);
Routine routine(const kernel::CrossEntropyGrad&, const Operands&, Alignments);
Routine routine(const kernel::RandomNormal&, const Operands&, Alignments);
Routine routine(const kernel::SumSquares&, const Operands&, Alignments);
Routine routine(const kernel::GradientNorm&, const Operands&, Alignments);
Routine routine(const kernel::AdamW&, const Operands&, Alignments);

}  // namespace ppl::cuda

#include "kernels/cuda/products/products.h"

#include <fmt/core.h>

#include "kernels/cuda/check.h"
#include "kernels/cuda/products/blocked_attention.h"
#include "kernels/cuda/products/matmul.h"

namespace ppl::cuda::products {
namespace {

int generation_of_gpu() {
  int gpu = 0;
  int major = 0;
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu),
        "cudaDeviceGetAttribute");
  return major;
}

}  // namespace

Products::Products(std::function<void(const std::string&)> report, const Budget& budget)
    : report_(std::move(report)), budget_(budget), blas_(cublaslt()) {}

Routine Products::prepare(const Kernel& kernel, std::span<const int> alignments) {
  if (std::holds_alternative<kernel::Matmul>(kernel.operation)) {
    return prepare_matmul(blas_, kernel, alignments, budget_);
  }
  const AttentionProblem problem(kernel);
  const auto explain = [&](const std::exception& reason) {
    report_(fmt::format(
        "attention over {} positions, with heads of {}, takes the slower, unfused path: {}",
        problem.seq, problem.d, reason.what()));
  };
  if (problem.dtype == DType::bf16) {
    try {
      return prepare_fused(problem, alignments);
    } catch (const Unsupported& reason) {
      explain(reason);
    } catch (const MissingLibrary& reason) {
      explain(reason);
    }
  }
  return prepare_blocked_attention(blas_, problem, budget_);
}

Routine Products::prepare_fused(const AttentionProblem& problem, std::span<const int> alignments) {
  const std::string obstacle = obstacle_to_fusing(problem, budget_);
  if (!obstacle.empty()) throw Unsupported(obstacle);
  if (!fused_) fused_.emplace(cudnn(), generation_of_gpu());
  return fused_->prepare(problem, alignments, budget_);
}

}  // namespace ppl::cuda::products

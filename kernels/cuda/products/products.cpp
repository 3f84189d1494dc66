#include "kernels/cuda/products/products.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "kernels/cuda/check.h"
#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/cuda/products/grouped_matmul.h"
#include "kernels/cuda/products/matmul.h"
#include "kernels/cuda/products/matmul_sizes.h"
#include "kernels/cuda/products/own_attention.h"
#include "kernels/cuda/products/tiled_attention.h"

namespace ppl::cuda::products {
namespace {

int attribute_of_gpu(cudaDeviceAttr attribute) {
  int gpu = 0;
  int value = 0;
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&value, attribute, gpu), "cudaDeviceGetAttribute");
  return value;
}

int generation_of_gpu() { return attribute_of_gpu(cudaDevAttrComputeCapabilityMajor); }

int capability_of_gpu() {
  return 10 * generation_of_gpu() + attribute_of_gpu(cudaDevAttrComputeCapabilityMinor);
}

// From Hopper on, a product may have one block for each SM, and so take twice as long if a waiting
// transfer holds any. The count can change the algorithm, so it is the same on every mesh.
int sms_for_products() {
  const int all = attribute_of_gpu(cudaDevAttrMultiProcessorCount);
  int spare = generation_of_gpu() >= 9 ? 4 : 0;
  const char* found = std::getenv("PPL_CUDA_SPARE_SMS");
  if (const std::string_view text = found ? found : ""; !text.empty()) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), spare);
    if (error != std::errc{} || end != text.end() || spare < 0 || spare >= all) {
      throw std::runtime_error(
          fmt::format("PPL_CUDA_SPARE_SMS is `{}`, and must be from 0 to {}", text, all - 1));
    }
  }
  return all - spare;
}

}  // namespace

Products::Products(std::function<void(const std::string&)> report, const Budget& budget)
    : report_(std::move(report)), budget_(budget), blas_(cublaslt(), sms_for_products()) {}

Routine Products::prepare(const Kernel& kernel, std::span<const int> alignments) {
  if (std::holds_alternative<kernel::Matmul>(kernel.operation)) {
    return prepare_matmul(blas_, kernel, alignments, budget_, report_);
  }
  if (is_grouped(kernel)) return prepare_grouped_matmul(blas_, kernel, alignments);
  const AttentionProblem problem(kernel);
  const auto explain = [&](const std::exception& reason) {
    report_(fmt::format(
        "attention over {} positions, with heads of {}, was planned for cuDNN, and takes ppl's "
        "slower kernels: {}",
        problem.seq, problem.d, reason.what()));
  };
  const int capability = capability_of_gpu();
  const bool at_once = suits_cudnn(problem, capability, budget_);
  if (at_once || suits_tiles(problem, capability, budget_)) {
    try {
      if (!cudnn_) cudnn_.emplace(cudnn(), capability);
      return at_once ? cudnn_->prepare(problem, alignments, budget_)
                     : prepare_tiled_attention(*cudnn_, problem, alignments, budget_);
    } catch (const Unsupported& reason) {
      explain(reason);
    } catch (const MissingLibrary& reason) {
      explain(reason);
    }
  }
  return prepare_own_attention(problem, alignments, budget_);
}

}  // namespace ppl::cuda::products

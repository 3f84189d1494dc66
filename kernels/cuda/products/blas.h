#pragma once

#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/cuda/libraries.h"
#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {

// c [m, n] = a [m, k] times b [k, n], summed in fp32, for each of a batch. c lies by rows.
struct Gemm {
  int64_t m, n, k;
  Matrix a, b, c;
  int32_t batch = 1;
  bool accumulate = false;
  // These are as in kernel::Matmul. The epilogue's input is dense.
  kernel::Epilogue epilogue = kernel::Epilogue::none;
  Place epilogue_input;
  int64_t whole_columns = 0;
  bool resizable = false;  // See Blas::prepare_resizable.
};

struct NoAlgorithm : std::runtime_error {
  using runtime_error::runtime_error;
};

// cuBLASLt on the current GPU. It outlives its routines.
class Blas {
 public:
  // Products are laid out for `sm_count` SMs, or with 0 for all.
  explicit Blas(const CublasLt& library, int sm_count = 0);
  ~Blas();

  // `alignments` are the operands'. The algorithm is cuBLASLt's first suggestion and is never
  // timed, so every run and every rank takes the same one. Throws NoAlgorithm if it has none.
  Routine prepare(const Gemm& gemm, const BlasScratch& scratch, std::span<const int> alignments);

  // One algorithm, which splits no sum, for products that are like `gemm` but for m or k, and for
  // their places. Those are whole lines or batch strides further on.
  using Resizable = std::function<void(const Launch&, const Gemm&)>;
  Resizable prepare_resizable(Gemm gemm, const BlasScratch& scratch,
                              std::span<const int> alignments);

 private:
  struct Algorithm;

  Algorithm& find_algorithm(const Gemm& gemm, const BlasScratch& scratch,
                            std::span<const int> alignments);
  void multiply(Algorithm& algorithm, const Gemm& gemm, const BlasScratch& scratch,
                const Launch& launch) const;

  const CublasLt& library_;
  int sm_count_;
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle_;
  std::map<std::vector<int64_t>, std::unique_ptr<Algorithm>> algorithms_;
};

}  // namespace ppl::cuda::products

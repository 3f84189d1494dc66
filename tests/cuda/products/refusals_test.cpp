// What ppl does when a library says no, which only the stand-ins can be made to.

#include "tests/catch.h"
#include "tests/cuda/products/cases.h"
#include "tests/cuda/products/rig.h"
#include "tests/cuda/products/standin/cudnn.h"

namespace ppl::testing {
namespace {

using namespace cuda::products;

// What ppl says, as it computes a gradient all the same.
std::string note_with(const standin::CudnnRelease& release) {
  standin::cudnn_release() = release;
  Rig rig;
  const std::string mismatch = rig.mismatch({cases_of({1, 128, 2, 1, 8})[1]});
  standin::cudnn_release() = {};
  CHECK_THAT(mismatch, nothing());
  return rig.notes;
}

TEST_CASE("attention that cuDNN refuses goes to cuBLASLt, in the same workspace") {
  CHECK_THAT(note_with({}), nothing());
  CHECK_THAT(note_with({.version = 91001}), contains("cuDNN is 9.10.1, and ppl needs 9.10.2"));
  CHECK_THAT(note_with({.engines = 0}), contains("no engine"));
  CHECK_THAT(note_with({.engines = 1}), contains("COMPILATION_FAILED"));
  CHECK_THAT(note_with({.extra_workspace_bytes = 1 << 20}), contains("bytes of workspace"));
}

TEST_CASE("cuDNN is not asked for what it can't do on this generation of GPU") {
  const TestGpu gpu;
  const auto prepare = [](int generation, const Kernel& kernel) {
    FusedAttention(cuda::cudnn(), generation)
        .prepare(AttentionProblem(kernel), std::vector(kernel.operands.size(), 16), {});
  };
  const std::vector<Kernel> wide = kernels_of({1, 128, 1, 1, 256});
  CHECK_NOTHROW(prepare(8, wide[0]));
  CHECK_NOTHROW(prepare(9, wide[1]));
  CHECK_THROWS_WITH(prepare(8, wide[1]), contains("only on Hopper"));
  const std::vector<Kernel> usual = kernels_of({1, 128, 1, 1, 64});
  CHECK_NOTHROW(prepare(10, usual[2]));
  CHECK_THROWS_WITH(prepare(10, usual[1]), contains("deterministic = false"));
}

TEST_CASE("`deterministic = false` lets cuDNN reorder its sums") {
  Rig rig;
  const Case fast = cases_of({1, 128, 2, 2, 64})[2];
  const bool same = rig.launch(fast) == rig.launch(fast);
  CHECK(!same);
}

TEST_CASE("a product that has no algorithm is named") {
  const TestGpu gpu;
  Blas blas(cuda::cublaslt(), 128);
  const Matrix square{.dtype = DType::bf16, .line_stride = 8, .batch_stride = 64};
  CHECK_THROWS_WITH(blas.prepare({2, 3, 4, square, square, square, max_batch + 1}, {}, {}),
                    contains("no algorithm for bf16 [2, 4] times [4, 3] into bf16"));
}

}  // namespace
}  // namespace ppl::testing

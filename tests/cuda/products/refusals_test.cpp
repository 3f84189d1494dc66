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

TEST_CASE("an epilogue that cuBLASLt refuses takes a kernel of its own") {
  Rig rig;
  CHECK_THAT(rig.mismatch({epilogue_cases().back()}), nothing());
  CHECK_THAT(rig.notes, contains("epilogue takes a kernel of its own"));
}

TEST_CASE("attention that cuDNN refuses goes to ppl's own kernels, in the same workspace") {
  CHECK_THAT(note_with({}), nothing());
  CHECK_THAT(note_with({.engines = 0}), contains("no engine"));
  CHECK_THAT(note_with({.engines = 1}), contains("COMPILATION_FAILED"));
  CHECK_THAT(note_with({.extra_workspace_bytes = 1 << 20}), contains("bytes of workspace"));
}

TEST_CASE("a release of cuDNN with known bugs is not opened") {
  standin::cudnn_release().version = 91001;
  CHECK_THROWS_WITH(cuda::Cudnn(), contains("is release 9.10.1, and ppl needs 9.10.2"));
  standin::cudnn_release() = {};
}

// Computes the cases through cuDNN, as on a GPU of the release's compute capability.
std::string mismatch_with(const standin::CudnnRelease& release, const std::vector<Case>& tests) {
  const Rig rig;
  CudnnAttention attention(cuda::cudnn(), release.capability);
  const auto prepare = [&](const Kernel& kernel, std::span<const int> alignments) {
    return attention.prepare(AttentionProblem(kernel), alignments, {});
  };
  standin::cudnn_release() = release;
  std::string found;
  try {
    for (const Case& test : tests) found += find_mismatch(test, rig.launch(test, prepare));
  } catch (const Unsupported& refusal) {
    found = refusal.what();
  }
  standin::cudnn_release() = {};
  return found;
}

TEST_CASE("cuDNN's deterministic gradient takes the right engine from Ampere to Blackwell") {
  const std::vector<Case> tests = cases_of({1, 128, 2, 1, 8});
  for (const int capability : {80, 90, 100, 103, 107, 120}) {
    for (const size_t version : {91800, 92300}) {
      CAPTURE(capability, version);
      CHECK(suits_cudnn(AttentionProblem(tests[1].kernel), capability, {}));
      CHECK_THAT(mismatch_with({version, capability}, tests), nothing());
    }
  }
  CHECK_THAT(mismatch_with({91700, 100}, tests), contains("needs cuDNN 9.18"));
  CHECK_THAT(mismatch_with({91700, 120}, tests), nothing());
}

TEST_CASE("only on Hopper is a gradient with wide heads for cuDNN") {
  const std::vector<Kernel> wide = kernels_of({1, 128, 1, 1, 256});
  for (const int capability : {80, 90, 100, 120}) {
    CHECK(suits_cudnn(AttentionProblem(wide[0]), capability, {}));
    CHECK(suits_cudnn(AttentionProblem(wide[1]), capability, {}) == (capability == 90));
  }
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

// Matmul and attention against the reference. The GPU and its libraries may be real or stand-ins.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/cuda/products/matmul_sizes.h"
#include "tests/catch.h"
#include "tests/cuda/products/cases.h"
#include "tests/cuda/products/rig.h"
#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using cuda::products::AttentionProblem;
using cuda::products::Budget;
using cuda::products::CudnnSizes;
using cuda::products::MatmulSizes;
using cuda::products::OwnSizes;

constexpr kernel::AttentionOptions with_dropout{0.3F, true, {0.25F, 77}};

// Launches the case with an input's slices `stride` elements apart.
std::vector<Bytes> launch_spread(Rig& rig, Case test, int64_t stride, size_t input) {
  const Tensor close = test.kernel.operands[input];
  const Bytes bytes = lay_out(close, test.values[input]);
  const int64_t width = size_of(close.dtype);
  const int64_t slice_bytes = close.strides[0] * width;
  const GpuMemory memory((close.shape[0] - 1) * stride * width + slice_bytes, rig.gpu.stream());
  for (int64_t i = 0; i < close.shape[0]; ++i) {
    const auto slice = bytes.begin() + i * slice_bytes;
    memory.write(i * stride * width, {slice, slice + slice_bytes});
  }
  Kernel spread = test.kernel;
  spread.operands[input].strides[0] = stride;
  const auto prepare = [&](const Kernel& /*kernel*/, std::span<const int> alignments) {
    return [&, routine = rig.products.prepare(spread, alignments)](cuda::Launch launch) {
      std::vector operands(launch.operands.begin(), launch.operands.end());
      operands[input] = memory.data();
      launch.operands = operands;
      routine(launch);
    };
  };
  return rig.gpu.launch(prepare, cuda::products::workspace_bytes(spread, rig.budget), test.kernel,
                        operands_of(test), test.context);
}

// cuBLASLt doesn't promise that a product which accumulates has the bits of a separate add, so no
// test asks for them.
TEST_CASE("products match the reference at any alignment", "[cuda][products]") {
  Rig rig;
  for (const Case& test : product_cases()) {
    INFO(test.name);
    CHECK_THAT(rig.mismatch({test}), nothing());
    // Long attentions are slow to emulate, and their alignment changes only how a tile is loaded.
    const bool is_long = test.kernel.operands.size() > 4 && test.kernel.operands[0].shape[1] > 256;
    if (!is_long) CHECK_THAT(rig.mismatch({test}, Placement::odd), nothing());
  }
}

TEST_CASE("a range of columns has the bits of the whole product", "[cuda][products]") {
  Rig rig;
  const auto launch = [&](const Kernel& kernel, const std::vector<Bytes>& operands) {
    Case range{.kernel = kernel};
    std::ranges::transform(kernel.operands, operands, std::back_inserter(range.values), read_back);
    return rig.launch(range);
  };
  for (const Case& test : range_cases()) {
    INFO(test.name);
    CHECK(has_bits_of_its_parts(test, rig.launch(test), launch));
  }
}

TEST_CASE("cuBLASLt has the epilogues that the passes ask for", "[cuda][products]") {
  for (const Case& test : epilogue_cases()) {
    INFO(test.name);
    const Shape& b = test.kernel.operands[1].shape;
    if (b[0] % 8 != 0 || b[1] % 8 != 0) continue;
    Rig rig;
    CHECK_THAT(rig.mismatch({test}), nothing());
    CHECK_THAT(rig.notes, nothing());
  }
}

TEST_CASE("batches of products take any leading axes", "[cuda][products]") {
  CHECK_THAT(Rig().mismatch(batched_matmul_cases()), nothing());
}

TEST_CASE("matrices with odd lines pass through aligned tiles", "[cuda][products]") {
  Rig rig(GENERATE(Budget{}, Budget{.tile = 96}));
  for (const Case& test : odd_matmul_cases()) {
    INFO(test.name << ", in tiles of " << rig.budget.tile);
    REQUIRE(MatmulSizes(test.kernel, rig.budget).is_staged());
    CHECK_THAT(rig.mismatch({test}), nothing());
  }
}

TEST_CASE("cuDNN computes the attention that it is meant to", "[cuda][products]") {
  Rig rig;
  CHECK_THAT(rig.mismatch(cases_of({2, 128, 2, 2, 64, true})), nothing());
  CHECK_THAT(rig.mismatch(cases_of({1, 256, 4, 2, 16})), nothing());
  CHECK_THAT(rig.mismatch(cases_of({2, 128, 3, 1, 24, false, {0.2F, false}})), nothing());
  CHECK_THAT(rig.mismatch(cases_of(
                 {.batch = 1, .seq = 128, .heads = 2, .kv_heads = 1, .d = 24, .value_size = 16})),
             nothing());
  CHECK_THAT(rig.notes, nothing());
}

TEST_CASE("cuDNN's deterministic gradient goes slice by slice", "[cuda][products]") {
  constexpr int64_t head_bytes = 2 * 128 * 128 * size_of(DType::bf16);
  const int64_t heads = GENERATE(1, 4);
  Rig rig({.score_gradient_bytes = heads * head_bytes});
  const Case test = cases_of({4, 128, 4, 2, 8, true})[1];
  const CudnnSizes sizes(AttentionProblem(test.kernel), rig.budget);
  REQUIRE(sizes.batch * sizes.kv_heads == heads);
  CHECK_THAT(rig.mismatch({test}), nothing());
  CHECK_THAT(rig.notes, nothing());
}

TEST_CASE("cuDNN takes long attention, and a rank's share of it, tile by tile",
          "[cuda][products]") {
  constexpr int64_t head_bytes = 128 * 128 * size_of(DType::bf16);
  Rig rig({.tile = 256, .score_gradient_bytes = 2 * head_bytes, .least_run = 128});
  const auto check = [&](const Layer& layer, size_t first = 0) {
    CAPTURE(layer.seq, layer.by.queries.over.size, layer.by.first_query);
    std::vector<Case> tests = cases_of(layer);
    tests.erase(tests.begin(), tests.begin() + static_cast<ptrdiff_t>(first));
    const AttentionProblem problem(tests[0].kernel);
    REQUIRE((!suits_cudnn(problem, 90, rig.budget) && suits_tiles(problem, 90, rig.budget)));
    CHECK_THAT(rig.mismatch(tests, Placement::end), nothing());
    CHECK_THAT(rig.notes, nothing());
  };
  check({2, 384, 4, 2, 16, true}, 1);
  check({.batch = 1,
         .seq = 128,
         .heads = 2,
         .kv_heads = 2,
         .d = 16,
         .by = {.scale = 0.3F, .first_query = 128},
         .value_size = 8});
  check({1, 384, 2, 2, 8, false, {.scale = 0.3F, .queries = {{3, 4}, 128, 384}}});
  check({2, 384, 2, 1, 8, false, {.scale = 0.3F, .first_query = 128}});
  check({1, 128, 1, 1, 40, false, {.scale = 0.2F, .causal = false, .queries = {{3, 4}, 128, 384}}});
}

TEST_CASE("a rank's tiles hold each score that it sees, once and in order", "[cuda][products]") {
  constexpr int64_t block = cuda::products::cudnn_block;
  const int ranks = GENERATE(1, 2, 5, 8);
  const int64_t parts = GENERATE(1, 3, 4);
  const int64_t run = block * GENERATE(1, 3);
  const kernel::AttentionOptions by{.first_query = block * (parts % 2),
                                    .queries = {{ranks, 1}, run, run * ranks}};
  const AttentionProblem problem(kernels_of({1, parts * run, 1, 1, 8, false, by})[0]);
  const cuda::products::AttentionTiles tiles(problem, {.tile = 2 * block});
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<int64_t> met(problem.seq);
    bool in_order = true;
    tiles.for_each(rank, [&](const cuda::products::AttentionTile& tile) {
      for (int64_t i = 0; i < tile.queries.size; ++i) {
        in_order &= met[tile.queries.start + i] == tile.keys.start;
        met[tile.queries.start + i] += tile.causal ? i + 1 : tile.keys.size;
      }
    });
    std::vector<int64_t> seen(problem.seq);
    for (int64_t i = 0; i < problem.seq; ++i)
      seen[i] = by.first_query + by.queries.position(rank, i) + 1;
    CHECK((in_order && met == seen));
  }
}

// Forward and backward. Its gradient is the same whether or not it must be deterministic.
void check_own(Rig& rig, const Layer& layer, Placement placement = Placement::end) {
  CAPTURE(name_of(layer.dtype), layer.seq, layer.heads, layer.d, layer.by.causal);
  std::vector<Case> tests = cases_of(layer);
  tests.pop_back();
  REQUIRE_FALSE(suits_cudnn(AttentionProblem(tests[0].kernel), 90, rig.budget));
  CHECK_THAT(rig.mismatch(tests, placement), nothing());
  CHECK_THAT(rig.notes, nothing());
}

TEST_CASE("ppl's own attention draws the reference's dropout", "[cuda][products]") {
  Rig rig;
  const Slice last_heads{{4, 1}, 2 * 21 * 21, 8 * 21 * 21};
  for (const DType dtype : {DType::f32, DType::bf16}) {
    check_own(rig, {3, 21, 6, 3, 10, true, with_dropout, dtype});
    check_own(rig, {1, 37, 3, 3, 16, false, {0.3F, false, {0.5F, 5}}, dtype});
    check_own(rig, {3, 21, 2, 1, 8, false, {0.3F, true, {0.5F, 5, last_heads}}, dtype});
  }
}

TEST_CASE("ppl's own attention takes heads of any size", "[cuda][products]") {
  Rig rig;
  const kernel::AttentionOptions by{0.06F, true, {0.1F, 9}};
  for (const int64_t d : {64, 128, 192, 256}) check_own(rig, {1, 133, 1, 1, d, true, by});
  for (const int64_t d : {264, 515}) check_own(rig, {1, 67, 1, 1, d, false, by});
  for (const int64_t d : {128, 132, 259}) check_own(rig, {1, 67, 1, 1, d, true, by, DType::f32});
}

TEST_CASE("ppl's own attention keeps documents of any length apart", "[cuda][products]") {
  Rig rig;
  for (const bool causal : {true, false}) {
    const kernel::AttentionOptions by{.scale = 0.2F, .causal = causal, .isolated = true};
    for (const DType dtype : {DType::f32, DType::bf16}) {
      check_own(rig, {2, 270, 1, 1, 8, true, by, dtype, {1, 15, 48, 64, 3, 150, 1, 1, 17}});
    }
  }
}

TEST_CASE("ppl's own attention reads no tile of another document", "[cuda][products]") {
  // A weight of 0 would not stop a NaN.
  Rig rig;
  Case test =
      cases_of({1, 256, 1, 1, 8, false, {.causal = false, .isolated = true}, DType::bf16, {64}})[0];
  std::fill_n(test.values[2].begin() + 64 * 8, 64 * 8, nan);
  const Values y = read_back(test.kernel.operands[4], rig.launch(test)[4]);
  CHECK(std::ranges::count_if(y, [](double x) { return std::isnan(x); }) == 64 * 8);
}

TEST_CASE("a group's query heads share out the gradients of its keys", "[cuda][products]") {
  const int64_t parts = GENERATE(1, 2, 6);
  Rig rig({.blocks = 6 * parts});
  const Layer layer{3, 19, 12, 2, 8, true, with_dropout};
  REQUIRE(OwnSizes(AttentionProblem(kernels_of(layer)[1]), rig.budget).parts == parts);
  check_own(rig, layer);
}

TEST_CASE("the bits of ppl's own attention don't depend on alignment", "[cuda][products]") {
  Rig rig;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const Case& test : cases_of({1, 70, 2, 1, 24, true, with_dropout, dtype})) {
      const bool same = rig.launch(test) == rig.launch(test, Placement::odd);
      CHECK(same);
    }
  }
}

TEST_CASE("an attention that was planned for cuDNN says why it goes without", "[cuda][products]") {
  Rig rig;
  CHECK_THAT(rig.mismatch({cases_of({1, 128, 1, 1, 8})[1]}, Placement::odd), nothing());
  CHECK_THAT(rig.notes, contains("not aligned"));
}

TEST_CASE("attention stays finite when every score is very negative", "[cuda][products]") {
  const int64_t seq = GENERATE(128, 192);
  const bool causal = GENERATE(true, false);
  Rig rig;
  std::vector<Case> tests = cases_of({1, seq, 1, 1, 64, false, {0.125F, causal}});
  // Every score is -128, so each key that is seen has an equal weight.
  std::ranges::fill(tests[0].values[0], 4);
  std::ranges::fill(tests[0].values[1], -4);
  const std::vector<Bytes> forward = rig.launch(tests[0]);
  CHECK_THAT(find_mismatch(tests[0], forward), nothing());
  for (Case& test : std::span(tests).subspan(1)) {
    for (size_t i = 0; i < forward.size(); ++i) {
      test.values[i + 1] = read_back(tests[0].kernel.operands[i], forward[i]);
    }
    // The roundings of the score gradients are multiplied by q and k, which are 4 times the usual.
    test.tolerance.absolute *= 4;
    CHECK_THAT(rig.mismatch({test}), nothing());
  }
}

TEST_CASE("bits repeat, wherever in the arena a plan puts the operands", "[cuda][products]") {
  Rig rig;
  std::vector<Case> tests = batched_matmul_cases();
  tests.back() = odd_matmul_cases()[1];
  for (const Layer& layer : {Layer{1, 256, 4, 2, 32}, Layer{1, 40, 2, 1, 8, false, with_dropout}}) {
    const std::vector<Case> attention = cases_of(layer);
    tests.insert(tests.end(), attention.begin(), attention.begin() + 2);
  }
  for (const Case& test : tests) {
    INFO(test.name);
    const std::vector<Bytes> first = rig.launch(test);
    for (const int alignment : {16, 32, 128}) {
      const auto prepare = [&](const Kernel& kernel, std::span<const int> alignments) {
        return rig.products.prepare(kernel, std::vector(alignments.size(), alignment));
      };
      const bool same = rig.launch(test, prepare) == first;
      CHECK(same);
    }
  }
}

TEST_CASE("the offsets of products may pass 32 bits", "[cuda][products]") {
  Rig rig({.score_gradient_bytes = 128 * 128 * size_of(DType::bf16)});
  const auto check = [&](const Case& test, int64_t stride, size_t input = 0) {
    INFO(test.name);
    CHECK_THAT(find_mismatch(test, launch_spread(rig, test, stride, input)), nothing());
  };
  check(odd_matmul_cases()[1], (1 << 23) + 1);
  check(odd_matmul_cases()[0], 1 << 23);
  check(batched_matmul_cases()[3], int64_t{1} << 31);
  CaseBuilder cases;
  const Operand square = cases.random(dense(DType::f32, {8, 8}));
  check(
      cases.add("fp32", kernel::Matmul{}, sum_of(8), {square, square, output(DType::f32, {8, 8})}),
      1 << 28, 1);
  check(cases_of({2, 128, 1, 1, 8})[1], int64_t{1} << 31);
  CHECK_THAT(rig.notes, nothing());
  for (const Case& test : cases_of({2, 20, 1, 1, 8})) check(test, int64_t{1} << 31);
}

TEST_CASE("a product's workspace is bounded, however large its operands", "[cuda][products]") {
  const Tensor odd = dense(DType::bf16, {1'000'001, 1'000'001});
  CHECK(cuda::products::workspace_bytes({kernel::Matmul{}, {odd, odd, odd}}) <= 544 << 20);
  const auto most_bytes = [](const Layer& layer) {
    const std::vector<Kernel> kernels = kernels_of(layer);
    return std::max(cuda::products::workspace_bytes(kernels[0]),
                    cuda::products::workspace_bytes(kernels[1]));
  };
  CHECK(most_bytes({64, 8192, 32, 8, 128}) < 1100 << 20);
  CHECK(most_bytes({1, 131'072, 32, 8, 128}) < 1100 << 20);
  // ppl's own kernels keep two floats for each query.
  CHECK(most_bytes({1, 131'072, 32, 8, 128, false, with_dropout}) == 32 << 20);
  CHECK(most_bytes({512, 1024, 12, 12, 64, true, with_dropout}) == 48 << 20);
}

// The reference would take hours, but a sample of equal documents repeats the results of one.
TEST_CASE("ppl's own attention takes 128K tokens", "[.][gpu]") {
  constexpr int64_t copies = 1024;
  Rig rig;
  Layer layer{1, 128, 1, 1, 8, false, {.scale = 0.3F, .isolated = true}, DType::bf16, {90, 38}};
  const std::vector<Case> shorts = cases_of(layer);
  layer.seq *= copies;
  const auto repeat = [](const auto& items) {
    std::decay_t<decltype(items)> all;
    for (int64_t i = 0; i < copies; ++i) all.insert(all.end(), items.begin(), items.end());
    return all;
  };
  for (size_t pass = 0; pass < 2; ++pass) {
    Case test{.kernel = kernels_of(layer)[pass]};
    std::ranges::transform(shorts[pass].values, std::back_inserter(test.values), repeat);
    Values& documents =
        test.values[AttentionProblem(test.kernel).operand(cuda::products::Role::documents)];
    for (int64_t i = 0; i < layer.seq; ++i) documents[i] += static_cast<double>(i - i % 128);
    const std::vector<Bytes> once = rig.launch(shorts[pass]);
    const std::vector<Bytes> results = rig.launch(test);
    CHECK_THAT(find_mismatch(shorts[pass], once), nothing());
    for (size_t output = once.size() - 2 - pass; output < once.size(); ++output) {
      const bool same = results[output] == repeat(once[output]);
      CHECK(same);
    }
  }
}

TEST_CASE("attention matches the reference at a model's sizes", "[.][gpu]") {
  Rig rig;
  CHECK_THAT(rig.mismatch(cases_of({1, 1024, 2, 2, 64, true})), nothing());
  CHECK_THAT(rig.mismatch(cases_of({1, 512, 4, 1, 128, false, {1 / std::sqrt(128.F)}})), nothing());
  CHECK_THAT(rig.notes, nothing());
  check_own(rig, {1, 1024, 2, 2, 64, true, {0.125F, true, {0.1F, 3}}});
  check_own(
      rig,
      {1, 1000, 4, 1, 128, true, {.scale = 0.09F, .isolated = true}, DType::bf16, {300, 20, 500}});
}

}  // namespace
}  // namespace ppl::testing

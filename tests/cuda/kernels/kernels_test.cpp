// The kernels that need no library, on a real GPU or on the emulator.

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cuda/routines.h"
#include "tests/catch.h"
#include "tests/cuda/kernels/partition_cases.h"
#include "tests/cuda/kernels/test_gpu.h"
#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using enum DType;

template <class T>
Bytes bytes_of(const std::vector<T>& items) {
  const auto view = std::as_bytes(std::span(items));
  return {view.begin(), view.end()};
}

// Returns the results. No two of the launches run their threads in the same order.
std::vector<Bytes> check(TestGpu& gpu, const Case& test) {
  const std::vector<Bytes> operands = operands_of(test);
  std::vector<Bytes> results = gpu.launch(test.kernel, operands, test.context);
  const std::string mismatch = find_mismatch(test, results);
  if (!mismatch.empty()) FAIL_CHECK(mismatch);
  for (const Placement placement : {Placement::odd, Placement::end}) {
    INFO((placement == Placement::odd ? "misaligned" : "at the end of its memory"));
    const bool same = gpu.launch(test.kernel, operands, test.context, {placement}) == results;
    CHECK(same);
  }
  CHECK(has_bits_of_its_parts(test, results, [&](const Kernel& kernel, auto before) {
    return gpu.launch(kernel, std::move(before));
  }));
  CHECK(maps_alike_in_any_form(test, results, [&](const Kernel& kernel, auto before, auto owners) {
    const Preparer sharing = [&](const Kernel& own, std::span<const int> alignments) {
      return [&, routine = gpu.context().prepare(own, alignments)](const cuda::Launch& call) {
        std::vector<std::byte*> addresses;
        for (const size_t owner : owners) addresses.push_back(call.operands[owner]);
        routine({addresses, call.workspace, call.stream, call.context});
      };
    };
    return gpu.launch(sharing, 0, kernel, std::move(before), test.context);
  }));
  return results;
}

TEST_CASE("GPU kernels match the reference, with the same bits at any address", "[cuda]") {
  TestGpu gpu;
  for (const Case& test : other_cases()) {
    INFO(test.name);
    check(gpu, test);
  }
}

TEST_CASE("so they do however their work is divided, and whichever operand is misaligned",
          "[cuda]") {
  TestGpu gpu;
  for (const Case& test : partition_cases()) {
    INFO(test.name);
    const std::vector<Bytes> results = check(gpu, test);
    // Only bf16 has instances that trust the alignment.
    if (std::ranges::count(test.kernel.operands, bf16, &Tensor::dtype) == 0) continue;
    for (size_t odd = 0; odd < results.size(); ++odd) {
      INFO("operand " << odd << " is misaligned");
      std::vector placements(results.size(), Placement::start);
      placements[odd] = Placement::odd;
      const bool same =
          gpu.launch(test.kernel, operands_of(test), test.context, placements) == results;
      CHECK(same);
    }
  }
}

TEST_CASE("a GPU converts to bf16 as narrow does", "[cuda]") {
  // Every upper half but a NaN's, with a lower half just below, on and just above the tie.
  std::vector<float> values;
  std::vector<Bf16> expected;
  for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
    if ((upper & 0x7f80) == 0x7f80) continue;
    for (const uint32_t lower : {0x7fff, 0x8000, 0x8001}) {
      expected.push_back(narrow(values.emplace_back(std::bit_cast<float>(upper << 16 | lower))));
    }
  }
  const Shape shape{std::ssize(values)};
  const Kernel copy{kernel::copy(), {dense(f32, shape), dense(bf16, shape)}};
  TestGpu gpu;
  for (const Placement placement : {Placement::start, Placement::odd}) {
    const std::vector<Bytes> results =
        gpu.launch(copy, {bytes_of(values), Bytes(2 * values.size())}, {}, {placement});
    const bool same = results[1] == bytes_of(expected);
    CHECK(same);
  }
}

TEST_CASE("a GPU copies int32 that look like denormals or NaNs", "[cuda]") {
  const Bytes words =
      bytes_of<uint32_t>({1, 0x7f800001, 0xffffffff, 0x80000000, 0xff812345, 2, 3, 4, 0x7f800002});
  const Tensor x = dense(i32, {9});
  CHECK(TestGpu().launch({kernel::copy(i32), {x, x}}, {words, Bytes(words.size())})[1] == words);
}

TEST_CASE("a Map on a GPU rounds a product before it adds", "[cuda]") {
  const Tensor x = dense(f32, {1});
  const Kernel scale{affine(1 + 0x1p-12F, -1), {x, x}};
  const Bytes y = TestGpu().launch(scale, {lay_out(x, {1 + 0x1p-12}), Bytes(4)})[1];
  CHECK(read_back(x, y)[0] == 0x1p-11);  // An FMA would keep a further 2^-24.
}

TEST_CASE("a GPU adds an embedding's gradient in the order of the tokens", "[cuda]") {
  constexpr int64_t tokens = 300;
  constexpr int64_t d = 16;
  CaseBuilder make;
  Operand dy = make.random(dense(GENERATE(f32, bf16), {tokens, d}));
  // Sums of bf16 are exact in fp32 unless their magnitudes differ.
  for (int64_t i = 0; i < tokens * d; i += 3) dy.values[i] *= 0x1p20;
  const Operand ids = make.random(dense(i32, {tokens}), 0, 3);
  const Operand table = make.random(dense(f32, {3, d}));
  std::vector<float> expected(table.values.begin(), table.values.end());
  for (int64_t i = 0; i < tokens * d; ++i) {
    expected[static_cast<int64_t>(ids.values[i / d]) * d + i % d] +=
        static_cast<float>(dy.values[i]);
  }
  const Case& test = make.add("embedding", kernel::EmbeddingGrad{true}, exact, {dy, ids, table});
  const bool same = TestGpu().launch(test.kernel, operands_of(test))[2] == bytes_of(expected);
  CHECK(same);
}

TEST_CASE("a GPU adds the ranks' parts in order, in fp32, and rounds once", "[cuda]") {
  const DType dtype = GENERATE(f32, bf16);
  const int parts = GENERATE(1, 2, 5);
  const int64_t count = GENERATE(1, 24, 2051);
  Operand terms = CaseBuilder().random(dense(dtype, {parts, count}));
  for (int part = 0; part < parts; ++part) terms.values[part * count] = -0.0;
  std::vector<float> sums(terms.values.begin(), terms.values.begin() + count);
  for (int64_t i = count; i < parts * count; ++i) {
    sums[i % count] += static_cast<float>(terms.values[i]);
  }

  const Tensor y = dense(dtype, {count});
  const Preparer prepare = [&](const Kernel& /*kernel*/, std::span<const int> /*alignments*/) {
    return [&](const cuda::Launch& call) {
      cuda::sum_parts(call.stream, call.operands[1], call.operands[0], parts, count, dtype);
    };
  };
  const TestGpu gpu;
  for (const Placement placement : {Placement::start, Placement::odd, Placement::end}) {
    const std::vector<Bytes> results =
        gpu.launch(prepare, 0, {kernel::Sum{}, {terms.tensor, y}},
                   {lay_out(terms.tensor, terms.values), Bytes(y.bytes())}, {}, {placement});
    const bool same = results[1] == lay_out(y, {sums.begin(), sums.end()});
    CHECK(same);
  }
}

}  // namespace
}  // namespace ppl::testing

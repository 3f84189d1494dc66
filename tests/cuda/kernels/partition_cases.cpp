#include "tests/cuda/kernels/partition_cases.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using enum DType;

// A part of a fused product's output, whose rows are `gap` elements longer.
Tensor pitched(DType dtype, const Shape& shape, int64_t gap) {
  Shape whole = shape;
  whole.back() += gap;
  return {dtype, shape, dense_strides(whole)};
}

class Cases : public CaseBuilder {
 public:
  void elementwise(DType dtype) {
    const Shape shape{3, 19, 40};
    const Operand x = random(dense(dtype, shape));
    const Operand y = output(dtype, shape);
    const Operand part = random(pitched(dtype, shape, 40));
    add("fill", fill(3), exact, {y});
    add("copy", copy(), exact, {random(swapped(dense, dtype, shape, 0)), y});
    add("rows half a pack apart", copy(), exact, {random(pitched(dtype, shape, 4)), y});
    add("rows that end in a pack", copy(), exact,
        {random(pitched(dtype, {5, 12}, 4)), output(dtype, {5, 12})});
    add("scale", affine(1.7F, -0.3F), formula, {part, y});
    add("bias", binary(Arithmetic::add), formula, {x, random({dtype, shape, {0, 0, 1}}), y});
    add("one for each row", binary(Arithmetic::multiply), formula,
        {x, random({dtype, shape, {152, 8, 0}}), y});
    add("gelu", unary(Function::gelu_tanh), formula, {part, y});
    add("silu", unary_grad(Function::silu), formula, {x, part, y});
    add("swiglu", swiglu(), formula, {part, x, y});
    add("swiglu", swiglu_grad(), formula, {x, part, random(part.tensor), y, y});
    add("dropout", dropout({0.3F, 5}), formula, {x, y}, late);
    add("no dropout", dropout({0, 5}), exact, {x, y}, late);
    add("concat", Concat{2}, exact, {x, part, output(dtype, {3, 19, 80})});
    add("concat of a slice that begins in a pack", Concat{0}, exact,
        {random(dense(dtype, {4})), random(dense(dtype, {16})), output(dtype, {20})});
    const Shape most{2, 3, 2, 2, 3, 2, 2, 8};
    add("no axes merge", copy(), exact, {random(sliced(dtype, most)), output(dtype, most)});

    // A microbatch's first element takes each of Philox's four words in turn.
    for (const int64_t microbatch : {0, 1, 2, 3}) {
      add("dropout", dropout({0.5F, 9}), exact, {random(dense(dtype, {101})), output(dtype, {101})},
          {.microbatch = microbatch});
    }
  }

  // 5 rows leave the last block of small teams with threads to spare.
  void rows(DType dtype, int64_t d) {
    const Shape shape{5, d};
    const Operand x = random(dense(dtype, shape), -1, 3);
    const Operand dy = random(x.tensor);
    const Operand y = output(dtype, shape);
    const Operand weight = random(dense(dtype, {d}));
    const Normalization rms{false, 1e-2F};
    const Normalization layer{true, 1e-2F};
    add("norm", Norm{rms}, normalized, {x, weight, y});
    add("norm", Norm{layer}, normalized, {x, weight, random(weight.tensor), y});
    add("add and norm", Norm{rms, true}, normalized, {x, weight, dy, y, y});
    const Operand sums = output(f32, {d});
    add("norm", NormGrad{rms, true, true}, normalized, {dy, x, weight, y, sums});
    add("norm", NormGrad{layer, true, true, true, true}, normalized_and_added(dtype),
        {dy, x, weight, random(x.tensor), y, sums, sums});

    // A row's largest element comes last, so every running total is rescaled.
    const Operand logits = with(x, d - 1, 9);
    const Operand logs = output(f32, {5});
    const auto last = static_cast<double>(d - 1);
    const Operand targets = holding(dense(i32, {5}), {0, last, last / 2, 1, last - 1});
    add("softmax", Softmax{}, exponential, {logits, y});
    add("softmax", SoftmaxGrad{}, sum_of(d), {dy, random(x.tensor, 0, 1), y});
    add("cross entropy", CrossEntropy{}, formula, {logits, targets, logs, logs});
    add("cross entropy", CrossEntropyGrad{}, exponential,
        {random(logs.tensor), logits, targets, random(logs.tensor, 10, 12), y});
  }

  void sums(DType dtype) {
    for (const Shape& shape : {Shape{3, 20'003, 1}, Shape{300, 3, 16}, Shape{1, 700, 72},
                               Shape{3, 300, 13}, Shape{1, 4500, 8}}) {
      const Operand x = random(dense(dtype, shape));
      const Shape y{shape[0], shape[2]};
      add("sum", Sum{}, sum_of(shape[1]), {x, output(dtype, y)});
      add("sum", Sum{.accumulate = true}, sum_of(shape[1]), {x, random(dense(f32, y))});
    }
    // Each team takes two rows, the last of which leave some to spare.
    const Operand x = random(dense(dtype, {4101, 67}), -1, 3);
    const Operand sums = random(dense(f32, {67}));
    add("norm", NormGrad{{true, 1e-2F}, false, true, true, false, true}, sum_of(4101),
        {random(x.tensor), x, random(dense(dtype, {67})), sums, sums});
  }

  // The sort merges four runs at a time, and the sums load up to eight rows at a time.
  void lookups(DType dtype) {
    for (const int64_t tokens : {1, 4, 17, 1025}) {
      for (const double ids : {1, 40}) {
        add("embedding", EmbeddingGrad{true}, sum_of(tokens),
            {random(dense(dtype, {tokens, 24})), random(dense(i32, {tokens}), 0, ids),
             random(dense(f32, {40, 24}))});
      }
    }
    for (const auto& [d, gap] : {std::pair{64, 128}, std::pair{64, 4}, std::pair{24, 8}}) {
      const Shape heads{2, 9, 4, d};
      add("rope", Rope{.inverse = gap == 4}, formula,
          {random(pitched(dtype, heads, gap)), random(dense(i32, {2, 9}), 0, 9),
           random(dense(f32, {9, d})), output(dtype, heads)});
    }
  }

  // Runs of whole packs and of less than one, on each of four ranks.
  void slices(DType dtype, int64_t rank) {
    constexpr MeshAxis all, four{4, 1};
    const LaunchContext context{late.step, late.microbatch, rank};
    const auto reslice = [&](const Reslice& op, int64_t n, int64_t m) {
      add("reslice", op, exact, {random(dense(dtype, {19, n})), output(dtype, {19, m})}, context);
    };
    reslice({four, all, 96, -3}, 24, 96);
    reslice({all, four, 40, -3}, 40, 16);
    reslice({four, four, 35, -3}, 16, 16);
    reslice({all, four, 80}, 80, 20);
    reslice({four, all, 80}, 20, 80);
    for (const Slice& slice : {Slice{four, 16, 61}, Slice{four, 1, 3}, Slice{four, 12, 48}}) {
      add("sliced dropout", dropout({0.5F, 5, slice}), exact,
          {random(dense(dtype, {5, 48})), output(dtype, {5, 48})}, context);
    }

    // The ids on both sides of each edge of a part, and then only ids of the first part.
    const Vocabulary part{four};
    const Operand logits = random(dense(dtype, {8, 16}));
    const Operand logs = output(f32, {8});
    for (const Operand& ids : {holding(dense(i32, {8}), {63, 48, 47, 32, 31, 16, 15, 0}),
                               random(dense(i32, {8}), 0, 16)}) {
      add("split embedding", Embedding{part}, exact,
          {random(dense(dtype, {16, 13})), ids, output(dtype, {8, 13})}, context);
      add("split embedding", EmbeddingGrad{false, part}, sum_of(8),
          {logits, ids, output(f32, {16, 16})}, context);
      add("split cross entropy", CrossEntropy{part}, formula, {logits, ids, logs, logs}, context);
      add("split cross entropy", CrossEntropyGrad{part}, exponential,
          {random(logs.tensor), logits, ids, random(logs.tensor, 3, 5), output(dtype, {8, 16})},
          context);
    }
  }

  // Runs that begin at each of a draw's four words, and are shorter and longer than a draw.
  void portions(int64_t rank) {
    for (const int64_t run : {1, 3, 8, 13}) {
      add("portion", RandomNormal{0.5F, 9, -2, {{{4, 1}, run, 4 * run - 1}}}, formula,
          {output(f32, {100, run})}, {.rank = rank});
    }
  }

  // More frequencies than one launch carries.
  void rope_table() {
    std::vector<float> frequencies(70);
    std::ranges::generate(frequencies, [next = 1.F]() mutable { return next *= 0.9F; });
    add("rope table", RopeTable{frequencies}, formula, {output(f32, {33, 140})});
  }
};

}  // namespace

std::vector<Case> partition_cases() {
  Cases cases;
  for (const DType dtype : {f32, bf16}) {
    cases.elementwise(dtype);
    for (const int64_t d : {8, 13, 24, 128, 768, 1032, 2059, 4096, 9000}) cases.rows(dtype, d);
    cases.sums(dtype);
    cases.lookups(dtype);
    for (const int64_t rank : {0, 1, 2, 3}) cases.slices(dtype, rank);
  }
  for (const int64_t rank : {0, 1, 2, 3}) cases.portions(rank);
  cases.rope_table();
  return cases.take();
}

}  // namespace ppl::testing

#include "tests/kernels/cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using enum DType;

struct OtherOperands {
  int64_t keys = 0;
  int64_t value_size = 0;
  bool sinks = false;
};

class Cases : public CaseBuilder {
 public:
  void matmuls(DType dtype) {
    struct Size {
      int64_t m, k, n;
    };
    // The last five have several blocks, slices, panels and strips, each with a short last one.
    for (const auto [m, k, n] : std::initializer_list<Size>{{1, 1, 1},
                                                            {1, 37, 19},
                                                            {1, 300, 411},
                                                            {21, 1, 35},
                                                            {19, 40, 1},
                                                            {32, 64, 64},
                                                            {531, 33, 131},
                                                            {18, 1601, 83},
                                                            {7, 2306, 70},
                                                            {35, 47, 1571},
                                                            {3, 811, 901}}) {
      const Tolerance tolerance = sum_of(k);
      add("a b", Matmul{}, tolerance,
          {random(sliced(dtype, {m, k})), random(dense(dtype, {k, n})), output(dtype, {m, n})});
      add("a b^T", Matmul{}, tolerance,
          {random(dense(dtype, {m, k})), random(swapped(sliced, dtype, {k, n}, 0)),
           output(f32, {m, n})});
      add("a^T b", Matmul{.accumulate = true}, tolerance,
          {random(swapped(dense, dtype, {m, k}, 0)), random(sliced(dtype, {k, n})),
           random(dense(f32, {m, n}))});
    }
    add("dense and deep", Matmul{}, sum_of(2049),
        {random(dense(dtype, {5, 2049})), random(dense(dtype, {2049, 9})), output(dtype, {5, 9})});
    add("batched", Matmul{}, sum_of(80),
        {random(swapped(dense, dtype, {2, 3, 67, 80}, 1)),
         random(repeated(swapped(sliced, dtype, {2, 3, 80, 70}, 2), 1)),
         output(dtype, {2, 3, 67, 70})});
    add("not finite", Matmul{}, sum_of(17),
        {with(with(random(dense(dtype, {5, 17})), 3, nan), 40, infinity),
         random(dense(dtype, {17, 20})), output(dtype, {5, 20})});
  }

  // The last shape is too odd for cuBLASLt's GELU, so there the sums may be rounded first.
  void epilogues(DType dtype) {
    for (const auto [m, k, n] : std::initializer_list<std::array<int64_t, 3>>{
             {531, 24, 136}, {7, 2312, 72}, {1, 40, 72}, {5, 3, 67}}) {
      Tolerance tolerance = sum_of(k);
      if (dtype == bf16 && n % 8 != 0) tolerance.relative = 0x1p-8;
      const Operand a = random(dense(dtype, {m, k}));
      const Operand c = output(dtype, {m, n});
      add("bias", Matmul{.epilogue = Epilogue::bias}, sum_of(k),
          {a, random(swapped(dense, dtype, {k, n}, 0)), random(dense(dtype, {n})), c});
      add("gelu grad", Matmul{.epilogue = Epilogue::gelu_grad}, tolerance,
          {a, random(dense(dtype, {k, n})), random(c.tensor), c});
    }
  }

  void ranges(DType dtype) {
    for (const auto [m, k, n] : std::initializer_list<std::array<int64_t, 3>>{
             {24, 4096, 128}, {37, 40, 320}, {1, 64, 192}}) {
      add("ranges", Matmul{.whole_columns = n}, sum_of(k),
          {random(dense(dtype, {m, k})), random(swapped(dense, dtype, {k, n}, 0)),
           output(dtype, {m, n})});
    }
  }

  void attentions(DType dtype) {
    const Mask mask{0.25F, 77};
    attention(dtype, {1, 1, 1, 1}, 1, {1, true});
    attention(dtype, {2, 7, 4, 12}, 2, {-0.3F, true, mask});
    attention(dtype, {2, 7, 2, 12}, 1, {0.3F, true, {0.25F, 77, {{3, 2}, 2 * 49, 6 * 49}}});
    attention(dtype, {1, 64, 2, 64}, 2, {0.125F, false});
    attention(dtype, {1, 131, 2, 80}, 1, {0.11F, true, mask});
    attention(dtype, {3, 128, 2, 16}, 2, {0.25F, true});
    attention(dtype, {1, 643, 2, 6}, 1, {0.4F, true});
    attention(dtype, {1, 530, 1, 5}, 1, {0.4F, false, mask});
    attention(dtype, {2, 70, 4, 12}, 2, {-0.3F, true, mask, true});
    attention(dtype, {2, 128, 1, 16}, 1, {0.25F, false, {}, true});
    attention(dtype, {1, 770, 1, 6}, 1, {0.4F, true, {}, true});
    attention(dtype, {1, 530, 1, 5}, 1, {0.4F, false, {}, true});
    attention(dtype, {2, 200, 2, 8}, 1, {0.4F, true, {.rate = 0.25F, .shared = true}, true});
    attention(dtype, {1, 643, 2, 6}, 1, {.scale = 0.4F, .window = 70});
    attention(dtype, {1, 200, 1, 6}, 1, {.scale = 0.4F, .causal = false, .window = 9});
    attention(dtype, {2, 150, 2, 8}, 1, {.scale = 0.4F, .isolated = true, .window = 1});
    attention(dtype, {1, 70, 2, 8}, 2, {.scale = 0.9F, .mask = mask, .soft_cap = 1.5F},
              {.sinks = true});
    attention(dtype, {1, 67, 2, 24}, 1, {0.2F}, {.value_size = 16});
    attention(dtype, {1, 35, 1, 8}, 1, {0.4F}, {.value_size = 136});
    attention(dtype, {2, 70, 2, 8}, 1, {.scale = 0.4F, .first_query = 530}, {.keys = 600});
    attention(dtype, {1, 40, 1, 8}, 1, {.scale = 0.4F, .causal = false}, {.keys = 7});
    // The rank's coordinate is 2. In the second case, its stretches end in padding.
    for (const Slice& own : {Slice{{3, 4}, 64, 192}, Slice{{3, 4}, 7, 19}}) {
      const int64_t keys = 2 * own.whole;
      const Mask sliced{.rate = 0.25F,
                        .slice = {{2, 1}, 4 * own.run * keys, 8 * own.run * keys},
                        .outer = {own.over, own.run * keys, own.whole * keys}};
      attention(dtype, {2, 2 * own.run, 2, 8}, 1,
                {.scale = 0.4F, .mask = sliced, .isolated = true, .queries = own}, {.keys = keys});
      attention(dtype, {1, 2 * own.run, 1, 8}, 1, {.scale = 0.4F, .window = 5, .queries = own},
                {.keys = keys});
    }
    attention(dtype, {2, 1, 4, 20}, 2,
              {.scale = 0.4F, .isolated = true, .window = 30, .soft_cap = 2, .first_query = 76},
              {.keys = 77, .value_size = 36, .sinks = true});
    attention(dtype, {2, 1, 12, 64}, 4, {.scale = 0.1F, .first_query = 299}, {.keys = 300});
    attention(dtype, {1, 1, 2, 16}, 1, {.scale = 0.4F, .queries = {{40, 1}, 1, 40}}, {.keys = 40});
    const Shape shape{1, 70, 1, 8};
    add("not finite", Attention{}, attention_bf16,
        {with(random(dense(dtype, shape)), 100, nan), random(dense(dtype, shape)),
         random(dense(dtype, shape)), output(dtype, shape), output(f32, {1, 1, 70})});
  }

  void elementwise(DType dtype, DType other) {
    for (const Shape& shape : {Shape{3, 1, 1}, Shape{2, 5, 37}, Shape{3, 7, 1601}}) {
      const Operand x = random(dense(dtype, shape));
      const Operand y = output(dtype, shape);
      const Operand slice = random(sliced(dtype, shape));
      const Operand turned = random(swapped(dense, other, shape, 1));
      add("fill", fill(-1.5F), exact, {y});
      add("copy", copy(), exact, {slice, y});
      add("convert", copy(), exact, {turned, y});
      add("scale", affine(1.7F, -0.3F), formula, {random(repeated(x.tensor, 2)), y});
      add("add", binary(Arithmetic::add), formula, {x, random(repeated(x.tensor, 0)), y});
      add("subtract", binary(Arithmetic::subtract), formula, {turned, x, y});
      add("multiply", binary(Arithmetic::multiply), formula, {x, slice, output(other, shape)});
      add("divide", binary(Arithmetic::divide), formula, {slice, x, y});
      add("swiglu", swiglu(), formula, {slice, x, y});
      add("swiglu", swiglu_grad(), formula, {x, slice, turned, y, y});
      const Operand apart{sliced(dtype, shape), y.values};
      add("swiglu in place", swiglu_grad(), formula, {x, slice, x, apart, apart});
      add("dropout", dropout({0.3F, 0xfedcba9876543210}), formula, {x, y}, late);
    }
    const Tensor six = dense(dtype, {6});
    add("dropout of the whole step", dropout({.rate = 0.5F, .key = 3, .shared = true}), formula,
        {random(dense(dtype, {99})), output(dtype, {99})}, late);
    add("multiply_no_nan", binary(Arithmetic::multiply_no_nan), exact,
        {holding(six, {infinity, nan, 3, 3, infinity, 0}), holding(six, {0, 0, 0, 2, -1, nan}),
         output(dtype, {6})});
    add("relu selects", unary_grad(Function::relu), exact,
        {holding(six, {infinity, nan, -infinity, infinity, nan, 2}),
         holding(six, {-1, -1, 0, 1, 1, 1}), output(dtype, {6})});
    add("scalars", binary(Arithmetic::add), formula,
        {random(dense(dtype, {})), random(dense(other, {})), output(dtype, {})});
    add("mask", causal_mask(190, false), exact, {output(dtype, {190, 190})});
    const Values numbers = documents(3, 70).values;
    Operand queries{{i32, {3, 70, 70}, {70, 1, 0}}};
    Operand keys{{i32, {3, 70, 70}, {70, 0, 1}}};
    for (int64_t i = 0; i < keys.tensor.elements(); ++i) {
      queries.values.push_back(numbers[i / 70]);
      keys.values.push_back(numbers[i / 70 / 70 * 70 + i % 70]);
    }
    add("mask of documents", causal_mask(70, true), exact,
        {queries, keys, output(dtype, {3, 70, 70})});
  }

  void functions(DType dtype) {
    const Values extremes{0, 1e-20, -1e-20, 20, -20, 88.5, -100, 200, -1e4, 1e4, nan};
    for (int index = 0; index <= static_cast<int>(Function::gelu_tanh); ++index) {
      const auto f = static_cast<Function>(index);
      const std::string name = fmt::format("function {}", index);
      Operand x = random(sliced(dtype, {9, 41}), -8, 8);
      std::ranges::copy(extremes, x.values.begin());
      x = holding(x.tensor, x.values);
      const Operand y = output(dtype, {9, 41});
      // The gradient of gelu_tanh multiplies a rounded 1 - sigmoid by up to 30.
      add(name, unary_grad(f), {1e-6, 4e-6}, {random(y.tensor), x, y});
      add(name, unary(f), f == Function::exp ? Tolerance{2e-7, 1e-37} : formula,
          {with(with(x, 20, infinity), 21, -infinity), y});
    }
  }

  void concats(DType dtype) {
    const auto part = [&](const Tensor& tensor) { return random(tensor, -1e6, 1e6); };
    add("copy", copy(dtype), exact,
        {part(swapped(sliced, dtype, {5, 9}, 0)), output(dtype, {5, 9})});
    add("first axis", Concat{0}, exact,
        {part(dense(dtype, {2, 19})), part(sliced(dtype, {3, 19})), output(dtype, {5, 19})});
    add("middle axis", Concat{1}, exact,
        {part(swapped(dense, dtype, {3, 700, 21}, 1)), part(dense(dtype, {3, 1, 21})),
         output(dtype, {3, 701, 21})});
    add("last axis", Concat{1}, exact,
        {part(dense(dtype, {7, 1})), part(repeated(dense(dtype, {7, 18}), 1)),
         part(sliced(dtype, {7, 1})), output(dtype, {7, 20})});
  }

  // The ranks 4 and 11 are the first and the last on `four`.
  void slices(DType dtype) {
    constexpr MeshAxis all, two{2, 2}, four{4, 1};
    for (const int64_t rank : {4, 5, 11}) {
      const auto reslice = [&](const Reslice& op, int64_t n, int64_t m) {
        add(fmt::format("reslice on rank {}", rank), op, exact,
            {random(dense(dtype, {3, n}), -99, 99), output(dtype, {3, m})}, {.rank = rank});
      };
      reslice({all, four, 64}, 64, 16);
      reslice({all, four, 5}, 5, 2);
      reslice({four, all, 1203}, 301, 1203);
      reslice({four, four, 157, -3}, 40, 40);
      reslice({two, four, 44}, 22, 11);
      reslice({all, all, 9}, 12, 9);
      for (const int64_t whole : {64, 59, 40}) {
        add("reslice into a cache", Reslice{.from = four, .whole = whole, .keeps = true}, exact,
            {random(dense(dtype, {3, 16}), -99, 99), random(dense(dtype, {3, whole}), -99, 99)},
            {.rank = rank});
      }
      if (dtype == i32) continue;

      const LaunchContext context{late.step, late.microbatch, rank};
      for (const Slice& slice : {Slice{four, 7, 26}, Slice{two, 2800, 5600}}) {
        const Shape shape{3, 2800};
        add("sliced dropout", dropout({0.3F, 5, slice}), formula,
            {random(dense(dtype, shape)), output(dtype, shape)}, context);
      }
      add("dropout of a slice's slice",
          dropout({.rate = 0.3F, .slice = {two, 20, 40}, .outer = {four, 12, 48}}), formula,
          {random(dense(dtype, {6, 20})), output(dtype, {6, 20})}, context);
      const Vocabulary part{four};
      const Operand ids = random(dense(i32, {90}), 0, 4 * 24);
      const Operand logits = random(dense(dtype, {90, 24}));
      const Operand each = output(f32, {90});
      add("split embedding", Embedding{part}, exact,
          {random(dense(dtype, {24, 16})), ids, output(dtype, {90, 16})}, context);
      for (const bool accumulate : {false, true}) {
        add("split embedding", EmbeddingGrad{accumulate, part}, sum_of(20),
            {random(dense(dtype, {90, 16})), ids, random(dense(f32, {24, 16}))}, context);
      }
      add("split embedding with padding", EmbeddingGrad{false, part, 25}, exact,
          {holding(dense(dtype, {4, 1}), {1, infinity, 2, 3}),
           holding(dense(i32, {4}), {1, 25, 26, 73}), output(f32, {24, 1})},
          context);
      add("split cross entropy", CrossEntropy{part}, formula, {logits, ids, each, each}, context);
      add("masked part", CrossEntropy{part}, exact,
          {holding(dense(dtype, {1, 2}), {-infinity, -infinity}), holding(dense(i32, {1}), {4}),
           output(f32, {1}), output(f32, {1})},
          context);
      add("split cross entropy", CrossEntropyGrad{part}, exponential,
          {random(each.tensor), logits, ids, random(each.tensor, 3, 5), output(dtype, {90, 24})},
          context);
      if (dtype != f32) continue;

      // Slices of [5, 26], the last with padding, in shards that end in padding too.
      add("portion", RandomNormal{0.5F, 9, 1, {{four, 7, 26}, {3, 4}, 35}}, formula,
          {output(f32, {12})}, context);
      add("portion with a row of zeros", RandomNormal{0.5F, 9, 1, {{four, 7, 26}}, 26, 52}, formula,
          {output(f32, {35})}, context);
      add("portion", RandomNormal{0.5F, 9, 0, {{}, {3, 4}, 100'001}}, formula,
          {output(f32, {33'334})}, context);
    }
  }

  void indexing(DType dtype) {
    for (const auto& [n, k] : {std::pair{1, 1}, {9, 9}, {64, 1}, {1203, 5}}) {
      // Few values, so that many are equal.
      Operand x = random(dense(i32, {5, n}), -20, 20);
      if (dtype != i32 && n > 1)
        x = with(with(with(with(x, 1, nan), 4, nan), 2, -0.0), 7, -infinity);
      for (const bool largest : {true, false})
        add("top k", TopK{largest}, exact,
            {holding(dense(dtype, {5, n}), x.values), output(i32, {5, k})});
    }
    for (const int axis : {0, 1, 2}) {
      const Shape whole{6, 7, 45};
      Shape taken = whole;
      taken[axis] = 19;
      // Some lie outside.
      const Operand indices = random(dense(i32, taken), -2, static_cast<double>(whole[axis] + 1));
      add("take", Take{axis}, exact,
          {random(dense(dtype, whole), -99, 99), indices, output(dtype, taken)});
      if (dtype == i32) continue;
      add("take", TakeGrad{axis}, sum_of(19),
          {random(dense(dtype, taken)), indices, output(f32, whole)});
    }
  }

  void sums(DType dtype) {
    for (const Shape& shape :
         {Shape{1, 1, 1}, Shape{9, 5003, 1}, Shape{3, 11, 7}, Shape{2, 41, 1100}}) {
      const Operand x = random(dense(dtype, shape));
      const Shape y{shape[0], shape[2]};
      add("sum", Sum{}, sum_of(shape[1]), {x, output(dtype, y)});
      add("sum", Sum{.accumulate = true}, sum_of(shape[1]), {x, random(dense(f32, y))});
    }
  }

  void softmaxes(DType dtype) {
    for (const Shape& shape : {Shape{3, 1}, Shape{5, 64}, Shape{130, 257}, Shape{3, 50257}}) {
      const Shape rows{shape[0]};
      // Far from 0, so that an exponential which is not shifted overflows.
      Operand x = with(random(dense(dtype, shape), 90, 110), shape[1], nan);
      if (shape[1] > 1) x.values[1] = -infinity;
      const Operand y = output(dtype, shape);
      const Operand targets = random(dense(i32, rows), 0, static_cast<double>(shape[1]));
      // The loss is a difference of numbers near 100, and without vectors a row is one long sum.
      const Tolerance logarithm{0, 1e-5 + 2e-9 * static_cast<double>(shape[1])};
      add("softmax", Softmax{}, {logarithm.absolute, 1e-30}, {x, y});
      add("softmax", SoftmaxGrad{}, sum_of(shape[1]),
          {random(y.tensor), random(y.tensor, 0, 1), y});
      add("logsumexp", LogSumExp{}, logarithm, {x, output(f32, rows)});
      add("cross entropy", CrossEntropy{}, logarithm,
          {x, targets, output(f32, rows), output(f32, rows)});
      add("cross entropy", CrossEntropyGrad{}, exponential,
          {random(dense(f32, rows)), x, targets, random(dense(f32, rows), 110, 115), y});
    }
    add("logsumexp of infinities", LogSumExp{}, exact,
        {holding(dense(dtype, {2, 2}), {-infinity, -infinity, 1, infinity}), output(f32, {2})});
  }

  void norms(DType dtype, DType other, bool centered) {
    const Normalization by{centered, 1e-2F};
    for (const Shape& shape : {Shape{2, 1, 1}, Shape{2, 3, 32}, Shape{3, 45, 531}}) {
      const Operand x = random(dense(dtype, shape), -1, 3);
      const Operand dy = random(x.tensor);
      const Operand y = output(dtype, shape);
      const Operand weight = random(dense(other, {shape[2]}));
      const Tolerance summed{1e-5, 1e-5 + sum_of(shape[0] * shape[1]).absolute};
      std::vector<Operand> operands{with(x, 0, nan), weight, y};
      if (centered) operands.insert(operands.begin() + 2, random(weight.tensor));
      add("norm", Norm{by}, normalized, operands);
      operands.insert(operands.end() - 1, random(dense(other, shape)));
      operands.push_back(y);
      add("add and norm", Norm{by, true}, normalized, operands);

      const Operand sums = random(dense(f32, {shape[2]}));
      add("norm", NormGrad{.by = by, .of_input = true}, normalized, {dy, x, weight, y});
      add("norm", NormGrad{.by = by, .of_input = true, .adds = true}, normalized_and_added(dtype),
          {dy, x, weight, random(x.tensor), y});
      add("norm", NormGrad{.by = by, .of_weight = true}, summed,
          {dy, x, weight, output(other, {shape[2]})});
      add("norm", NormGrad{.by = by, .of_input = true, .of_bias = true}, summed,
          {dy, x, weight, y, output(f32, {shape[2]})});
      add("norm", NormGrad{by, true, true, true, false, true}, summed,
          {dy, x, weight, y, sums, sums});
    }
  }

  void lookups(DType dtype, DType other) {
    for (const int64_t d : {2, 12, 80}) {
      const Shape tokens{2, 211};
      const Shape rows{2, 211, d};
      const Shape heads{2, 211, 3, d};
      const Operand ids = random(dense(i32, tokens), 0, 57);
      const Operand dy = random(dense(dtype, rows));
      const Operand table = random(dense(f32, {57, d}));
      add("embedding", Embedding{}, exact,
          {random(dense(other, {57, d})), ids, output(dtype, rows)});
      add("embedding", EmbeddingGrad{false}, sum_of(20), {dy, ids, output(f32, {57, d})});
      add("embedding", EmbeddingGrad{true}, sum_of(20), {dy, ids, table});
      add("rope", Rope{.inverse = d == 12, .copied_heads = d == 2 ? 0 : 1}, formula,
          {random(swapped(sliced, dtype, heads, 1)), ids, table, output(dtype, heads)});
    }
  }

  void fp32_only() {
    add("rope table", RopeTable{{1, 0.1F, 1e-4F}}, formula, {output(f32, {6001, 6})});
    for (const int64_t n : {1, 6, 70'003}) {
      const Tensor vector = dense(f32, {n});
      add("normal", RandomNormal{0.5F, 12345}, formula, {output(f32, {n})});
      add("normal", RandomNormal{0.5F, 12345}, formula, {output(bf16, {n})});
      add("squares", SumSquares{0.25F}, formula, {random(vector), output(f32, {})});
      gradient_norm(random(vector, 0, 1), -2, 1);
    }
    add("squares", SumSquares{}, formula,
        {with(random(dense(f32, {99})), 98, nan), output(f32, {})});
    const Operand squares = random(dense(f32, {9}), 1, 2);
    gradient_norm(squares, 1, infinity);
    for (const double wrong : {nan, infinity}) {
      gradient_norm(squares, -wrong, 1);
      gradient_norm(with(squares, 8, wrong), 1, 1);
    }
    add("squares", SumSquares{0.5F}, formula,
        {random(dense(f32, {3})), random(dense(f32, {33'001})), random(dense(f32, {257})),
         output(f32, {}), output(f32, {}), output(f32, {})});
    adamw({33'001}, 0.25, true);
    adamw({37, 2049}, 1, false);
    adamw({1}, 1, false);
    adamw({1, 1025, 3, 1024, 37, 5, 2, 300}, 0.5, true);
    adamw({37, 5}, nan, true);
  }

 private:
  // The first sample has many short ones, then one of a quarter of its length, and then a single
  // token. In the others they are longer, and begin anywhere.
  Operand documents(int64_t batch, int64_t seq) {
    Values numbers = random(dense(f32, {batch, seq}), 0, 1).values;
    for (int64_t sample = 0; sample < batch; ++sample) {
      double number = 0;
      for (int64_t i = 0; i < seq; ++i) {
        double& draw = numbers[sample * seq + i];
        const double chance = sample > 0        ? 3.0 / static_cast<double>(seq)
                              : i < seq * 3 / 4 ? 0.1
                                                : 0;
        if (i > 0 && (draw < chance || (sample == 0 && i == seq - 1))) ++number;
        draw = number;
      }
    }
    return holding(dense(i32, {batch, seq}), numbers);
  }

  // `shape` is that of q. A size that `others` leaves at 0 is as in that.
  void attention(DType dtype, const Shape& shape, int64_t kv_heads, const AttentionOptions& by,
                 OtherOperands others = {}) {
    const Shape kv{shape[0], others.keys > 0 ? others.keys : shape[1], kv_heads, shape[3]};
    const auto of_values = [&](Shape own) {
      if (others.value_size > 0) own[3] = others.value_size;
      return own;
    };
    const Tolerance tolerance = dtype == f32 ? attention_fp32 : attention_bf16;
    const Operand q = random(sliced(dtype, shape));
    const Operand k = random(swapped(dense, dtype, kv, 1));
    const Operand v = random(sliced(dtype, of_values(kv)));
    const Operand y = output(dtype, of_values(shape));
    const Operand logs = output(f32, {shape[0], shape[2], shape[1]});
    const auto strided = [&](const Shape& own) {
      return Operand{sliced(dtype, own), output(dtype, own).values};
    };
    std::vector<Operand> apart;
    if (by.isolated) apart.push_back(documents(kv[0], kv[1]));
    const auto operands = [&](std::vector<Operand> inputs, const std::vector<Operand>& outputs) {
      inputs.insert(inputs.end(), apart.begin(), apart.end());
      inputs.insert(inputs.end(), outputs.begin(), outputs.end());
      return inputs;
    };
    std::vector last{y, logs};
    if (others.sinks) last.insert(last.begin(), random(dense(f32, {shape[2]})));
    const Case& forward =
        add("attention", Attention{by, others.sinks}, tolerance, operands({q, k, v}, last), late);
    const std::vector<Values> results = reference(forward.kernel, late, forward.values);
    add("attention", AttentionGrad{by}, tolerance,
        operands({random(swapped(sliced, dtype, of_values(shape), 1)), q, k, v,
                  holding(y.tensor, results.end()[-2]), holding(logs.tensor, results.back())},
                 {strided(shape), output(dtype, kv), strided(of_values(kv))}),
        late);
  }

  void gradient_norm(const Operand& squares, double loss, double clip_norm) {
    add("gradient norm", GradientNorm{clip_norm}, formula,
        {squares, holding(dense(f32, {2}), {0, loss}), output(f32, {}), output(f32, {})});
  }

  void adamw(const Shape& sizes, double scale, bool copies) {
    std::vector operands{holding(dense(f32, {}), {scale})};
    for (size_t i = 0; i < sizes.size(); ++i)
      operands.push_back(
          holding(dense(f32, {3}), {0.875, 0.125 / static_cast<double>(i + 1), 2.5}));
    for (const int64_t n : sizes) {
      const Tensor vector = dense(f32, {n});
      operands.insert(operands.end(),
                      {random(vector), random(vector), random(vector), random(vector, 0, 1)});
      if (copies) operands.push_back(random(dense(bf16, {n})));
    }
    add("adamw", AdamW{0.9, 0.95, 1e-3, static_cast<int>(sizes.size())}, formula, operands);
  }
};

}  // namespace

std::vector<Case> product_cases() {
  Cases cases;
  for (const DType dtype : {f32, bf16}) {
    cases.matmuls(dtype);
    cases.attentions(dtype);
  }
  for (const DType dtype : {f32, bf16}) {
    cases.epilogues(dtype);
    cases.ranges(dtype);
  }
  std::vector<Case> all = cases.take();
  std::ranges::move(grouped_cases(), std::back_inserter(all));
  return all;
}

std::vector<Case> epilogue_cases() {
  Cases cases;
  cases.epilogues(bf16);
  return cases.take();
}

std::vector<Case> range_cases() {
  Cases cases;
  for (const DType dtype : {f32, bf16}) cases.ranges(dtype);
  return cases.take();
}

std::vector<Case> other_cases() {
  Cases cases;
  for (const auto& [dtype, other] : {std::pair{f32, bf16}, std::pair{bf16, f32}}) {
    cases.elementwise(dtype, other);
    cases.functions(dtype);
    cases.concats(dtype);
    cases.slices(dtype);
    cases.indexing(dtype);
    cases.sums(dtype);
    cases.softmaxes(dtype);
    cases.norms(dtype, other, false);
    cases.norms(dtype, dtype, true);
    cases.lookups(dtype, other);
  }
  cases.concats(i32);
  cases.add("fill", fill(7, i32), exact, {output(i32, {19})});
  cases.slices(i32);
  cases.indexing(i32);
  cases.fp32_only();
  std::vector<Case> all = cases.take();
  std::ranges::move(routing_cases(), std::back_inserter(all));
  std::ranges::move(map_cases(), std::back_inserter(all));
  return all;
}

}  // namespace ppl::testing

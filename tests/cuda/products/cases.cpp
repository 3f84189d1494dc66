#include "tests/cuda/products/cases.h"

#include "tests/kernels/builder.h"

namespace ppl::testing {

using enum DType;
using kernel::Matmul;

namespace {

Operand documents_of(const Layer& layer) {
  Values numbers;
  for (size_t i = 0; std::ssize(numbers) < layer.batch * layer.seq; ++i) {
    numbers.insert(numbers.end(), layer.document_lengths[i % layer.document_lengths.size()],
                   static_cast<double>(i));
  }
  numbers.resize(layer.batch * layer.seq);
  return holding(dense(i32, {layer.batch, layer.seq}), numbers);
}

}  // namespace

std::vector<Case> odd_matmul_cases() {
  CaseBuilder cases;
  const auto by_rows = [&](int64_t rows, int64_t columns) {
    return cases.random(dense(bf16, {rows, columns}));
  };
  const auto by_columns = [&](int64_t rows, int64_t columns) {
    return cases.random(swapped(dense, bf16, {rows, columns}, 0));
  };
  // The first three are a head over 363 words, and its two gradients.
  cases.add("odd c", Matmul{}, sum_of(88),
            {by_rows(270, 88), by_columns(88, 363), output(bf16, {270, 363})});
  cases.add("odd a", Matmul{}, sum_of(363),
            {by_rows(270, 363), by_rows(363, 88), output(bf16, {270, 88})});
  cases.add("odd a^T", Matmul{.accumulate = true}, sum_of(88),
            {by_columns(363, 88), by_rows(88, 272), cases.random(dense(f32, {363, 272}))});
  cases.add("odd b^T", Matmul{.accumulate = true}, sum_of(363),
            {by_columns(272, 363), by_columns(363, 88), cases.random(dense(f32, {272, 88}))});
  cases.add("all odd", Matmul{.accumulate = true}, sum_of(205),
            {by_rows(203, 205), by_rows(205, 211), cases.random(dense(f32, {203, 211}))});
  return cases.take();
}

std::vector<Case> batched_matmul_cases() {
  CaseBuilder cases;
  for (const DType dtype : {f32, bf16}) {
    cases.add("three axes", Matmul{.accumulate = true}, sum_of(8),
              {cases.random(sliced(dtype, {2, 4, 3, 5, 8})),
               cases.random(repeated(dense(dtype, {2, 4, 3, 8, 16}), 0)),
               cases.random(dense(f32, {2, 4, 3, 5, 16}))});
    cases.add(
        "merged axes", Matmul{}, sum_of(8),
        {cases.random(dense(dtype, {2, 1, 3, 5, 8})),
         cases.random(swapped(dense, dtype, {2, 1, 3, 8, 7}, 3)), output(dtype, {2, 1, 3, 5, 7})});
  }
  cases.add("one odd axis", Matmul{}, sum_of(8),
            {cases.random({bf16, {2, 3, 4, 8}, {101, 32, 8, 1}}),
             cases.random(dense(bf16, {2, 3, 8, 8})), output(bf16, {2, 3, 4, 8})});
  cases.add("many", Matmul{}, sum_of(2),
            {cases.random(dense(f32, {65'538, 1, 2})), cases.random(dense(f32, {65'538, 2, 1})),
             output(f32, {65'538, 1, 1})});
  return cases.take();
}

std::vector<Kernel> kernels_of(const Layer& layer) {
  const Tensor y = dense(layer.dtype, {layer.batch, layer.seq, layer.heads, layer.value_size});
  const Tensor logs = dense(f32, {layer.batch, layer.heads, layer.seq});
  Tensor q = dense(layer.dtype, {layer.batch, layer.seq, layer.heads, layer.d});
  const int64_t keys = layer.by.first_query + layer.seq * layer.by.queries.over.size;
  Tensor k = dense(layer.dtype, {layer.batch, keys, layer.kv_heads, layer.d});
  if (layer.fused_qkv) {
    q.strides = dense_strides({layer.batch, layer.seq, layer.heads + 2 * layer.kv_heads, layer.d});
    k.strides = q.strides;
  }
  const Tensor v = layer.fused_qkv
                       ? k
                       : dense(layer.dtype, {layer.batch, keys, layer.kv_heads, layer.value_size});
  std::vector forward{q, k, v, y, logs};
  std::vector backward{y, q, k, v, y, logs, q, k, v};
  if (layer.by.isolated) {
    const Tensor documents = dense(i32, {layer.batch, layer.seq});
    forward.insert(forward.end() - 2, documents);
    backward.insert(backward.end() - 3, documents);
  }
  return {{kernel::Attention{layer.by}, forward},
          {kernel::AttentionGrad{layer.by, true}, backward},
          {kernel::AttentionGrad{layer.by, false}, backward}};
}

std::vector<Case> cases_of(const Layer& layer) {
  const std::vector<Kernel> kernels = kernels_of(layer);
  const std::vector<Tensor>& tensors = kernels[0].operands;
  const Tolerance tolerance = layer.dtype == f32 ? attention_fp32 : attention_bf16;
  CaseBuilder cases;
  const Operand q = cases.random(tensors[0]);
  const Operand k = cases.random(tensors[1]);
  const Operand v = cases.random(tensors[2]);
  const auto unwritten = [](const Tensor& tensor) {
    return Operand{tensor, Values(tensor.elements(), nan)};
  };
  const auto operands = [&](std::vector<Operand> inputs, const std::vector<Operand>& outputs) {
    if (layer.by.isolated) inputs.push_back(documents_of(layer));
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    return inputs;
  };
  const Tensor& y = tensors.end()[-2];
  const Tensor& logs = tensors.back();
  const Case& forward = cases.add("attention", kernels[0].operation, tolerance,
                                  operands({q, k, v}, {unwritten(y), unwritten(logs)}), late);
  const std::vector<Values> results = reference(forward.kernel, late, forward.values);
  const std::vector backward = operands(
      {cases.random(y), q, k, v, holding(y, results.end()[-2]), holding(logs, results.back())},
      {unwritten(q.tensor), unwritten(k.tensor), unwritten(v.tensor)});
  cases.add("deterministic gradient", kernels[1].operation, tolerance, backward, late);
  cases.add("fast gradient", kernels[2].operation, tolerance, backward, late);
  return cases.take();
}

}  // namespace ppl::testing

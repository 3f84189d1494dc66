// The rules of cuDNN's fused attention. The library itself checks few of them.

#include <fmt/format.h>

#include <algorithm>

#include "tests/cuda/products/standin/cudnn.h"
#include "tests/cuda/products/standin/graphs.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

using Kind = Graph::Kind;
using Storage = Graph::Storage;

void require(bool holds, const char* rule) {
  if (!holds) violation(fmt::format("cuDNN: {}", rule));
}

// The sizes of an attention, from its first product, which is q k^T, and its second.
struct Sizes {
  int64_t batch, heads, seq, d, kv_heads, keys, value_size;
};

void check_stored(const Graph::Value& value, const Sizes& sizes) {
  Tensor tensor = tensor_of(value);
  if (value.storage == Storage::host) {
    require(tensor.dtype == DType::f32 && tensor.elements() == 1, "a constant is not one float");
    return;
  }
  if (tensor.dtype == DType::f32) {
    require(tensor.strides == dense_strides(tensor.shape),
            "statistics and sums must be packed, since some kernels ignore their strides");
    require(tensor.shape == Shape{sizes.batch, sizes.heads, sizes.seq, 1} ||
                tensor.shape == Shape{sizes.batch, sizes.heads, sizes.seq, sizes.d},
            "an operand is in fp32");
    return;
  }
  if (tensor.strides[3] != 1) {
    std::swap(tensor.shape[2], tensor.shape[3]);
    std::swap(tensor.strides[2], tensor.strides[3]);
  }
  const int64_t d = tensor.shape[3] == sizes.value_size ? sizes.value_size : sizes.d;
  require(tensor.shape == Shape{sizes.batch, sizes.heads, sizes.seq, d} ||
              tensor.shape == Shape{sizes.batch, sizes.kv_heads, sizes.keys, d},
          "an operand is not [batch, heads, seq, d]");
  require(tensor.strides[3] == 1, "an operand's head is not contiguous");
  for (size_t axis = 0; axis < 3; ++axis) {
    require(tensor.strides[axis] > 0 && tensor.strides[axis] % 8 == 0,
            "an operand's stride is not a positive multiple of 16 bytes");
  }
}

// Each op reads what exists by then, and each value is written at most once.
void check_order(const Graph& graph) {
  std::vector<bool> written(graph.values.size());
  for (const Graph::Op& op : graph.ops) {
    for (const int input : op.inputs) {
      const bool given = graph.values[input].storage != Storage::none && !is_output(graph, input);
      require(given || written[input], "an op reads a value that nothing has written");
    }
    require(!written[op.output], "two ops write one value");
    written[op.output] = true;
  }
}

}  // namespace

Tensor tensor_of(const Graph::Value& value) {
  require(value.type == CUDNN_DATA_FLOAT || value.type == CUDNN_DATA_BFLOAT16,
          "a value in memory is neither fp32 nor bf16");
  return {value.type == CUDNN_DATA_FLOAT ? DType::f32 : DType::bf16,
          {value.shape.begin(), value.shape.end()},
          {value.strides.begin(), value.strides.end()}};
}

bool is_output(const Graph& graph, int value) {
  return std::ranges::count(graph.ops, value, &Graph::Op::output) > 0;
}

Fusion fuse(const Graph& graph) {
  check_order(graph);
  std::vector<Graph::Op> products = graph.ops;
  std::erase_if(products, [](const Graph::Op& op) { return op.kind != Kind::matmul; });
  require(products.size() == 2 || products.size() == 5, "a graph is not attention");
  const Graph::Axes& q = graph.values[products[0].inputs[0]].shape;
  const Graph::Axes& k = graph.values[products[0].inputs[1]].shape;
  const Sizes sizes{q[0], q[1], q[2], q[3], k[1], k[3], graph.values[products[1].output].shape[3]};
  require(sizes.heads % sizes.kv_heads == 0, "the key-value heads don't divide the heads");
  require(sizes.d % 8 == 0 && sizes.d <= 256, "the head size is not a multiple of 8, up to 256");
  require(sizes.value_size % 8 == 0 && sizes.value_size <= 256, "the values' size is not either");
  require(sizes.seq % 128 == 0 && sizes.keys % 128 == 0,
          "dq can be NaN, since the length is not a multiple of 128");
  for (const Graph::Value& value : graph.values) {
    if (value.storage != Storage::none) check_stored(value, sizes);
  }

  const Graph::Op& last = products.back();
  if (products.size() == 2) {
    require(graph.values[last.inputs[0]].type == CUDNN_DATA_BFLOAT16, "the weights are not bf16");
    return {};
  }
  require(sizes.d <= 128 || cudnn_release().capability == 90 ||
              (cudnn_release().capability / 10 == 10 && sizes.d == 192 && sizes.value_size == 128),
          "only on Hopper does a gradient take a head size over 128");
  // Unless dq is summed in an fp32 tensor, the gradient of every score is kept.
  const bool has_atomics = graph.values[last.output].type == CUDNN_DATA_FLOAT;
  const int64_t queries = sizes.batch * sizes.heads * sizes.seq;
  const int64_t for_scores = has_atomics ? 0 : queries * sizes.keys;
  const int64_t for_groups = sizes.heads > sizes.kv_heads ? sizes.batch * sizes.heads * sizes.keys *
                                                                (sizes.d + sizes.value_size)
                                                          : 0;
  return {(for_scores + for_groups) * size_of(DType::bf16), has_atomics, !has_atomics};
}

}  // namespace ppl::standin

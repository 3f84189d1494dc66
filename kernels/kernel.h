#pragma once

// What every device computes: the closed set of kernels, as plain data.
//
// Each comment lists the operands as `inputs -> outputs`. Unless it says otherwise:
//  - operands are dense, aligned only to their element, and outputs overlap nothing else;
//  - floating operands are fp32 or bf16, each on its own. Arithmetic is fp32, and a result is
//    rounded once, as it is stored;
//  - with `accumulate`, the output is fp32 and the result is added to it.
// A kernel's bits depend on its operands' shapes, strides and values, and never on their
// addresses or on the number of threads.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "kernels/mesh.h"
#include "kernels/tensor.h"

namespace ppl {

// How rows that are sorted by expert divide among a rank's experts. It is on the host. A launch
// sees a window of those rows, and what is left of its operands after the last group is padding.
struct RowGroups {
  const int32_t* ends = nullptr;  // Of each group's rows.
  int64_t first = 0;              // The window's.

  // In a window of so many rows. The group after the last starts where the padding does.
  constexpr int64_t start(int64_t group, int64_t rows) const {
    return group == 0 ? 0 : std::clamp<int64_t>(ends[group - 1] - first, 0, rows);
  }
  constexpr int64_t size(int64_t group, int64_t rows) const {
    return start(group + 1, rows) - start(group, rows);
  }
};

// Where in the run a launch falls: all that changes between two launches, addresses aside.
struct LaunchContext {
  int64_t step = 1;
  int64_t microbatch = 0;  // Counted over all the replicas.
  // Generation splits a sequence over time as `cp` does over ranks. Its turns are then one more
  // axis of the mesh, the outermost, and this counts on through them.
  int64_t rank = 0;
  RowGroups groups;  // Only for a grouped product.
};

namespace kernel {

// What becomes of a product's sums before they are rounded. Each but `none` takes one more input.
enum class Epilogue : uint8_t {
  none,
  bias,       // Adds a vector [n] to each row.
  gelu_grad,  // Multiplies by the slope of tanh's GELU at x [m, n].
};

// a [..., m, k], b [..., k, n], and the epilogue's input -> c [..., m, n]
// a and b share a dtype, and c has that or fp32. In a and b one of the last two axes has stride 1
// and the other at least that axis's extent; leading axes are equal and have any strides.
// With an epilogue there are no leading axes, all operands share a dtype, and nothing accumulates.
// A device that lacks the epilogue for some shape rounds the sums first.
struct Matmul {
  static constexpr int64_t range_columns = 64;

  bool accumulate = false;
  Epilogue epilogue = Epilogue::none;
  // If set, b is a range of the columns of a matrix that has this many, and c gets the bits that
  // those have in the whole product. Ranges start and end at multiples of `range_columns`, k is a
  // multiple of 8, b lies by columns, and there are no leading axes.
  int64_t whole_columns = 0;
};

// a [rows, k], b [groups, k, n] -> c [rows, n]
// Each of the context's groups of rows takes its own matrix, and c's padding gets zeros. The dtypes
// and b's strides are as in a Matmul.
struct GroupedMatmul {
  int64_t usual_rows = 1;  // Of all the groups together. A device may choose its method by it.
};

// a [rows, m], b [rows, n] -> c [groups, m, n]: for each group, a's rows transposed times b's.
struct GroupedMatmulGrad {
  int64_t usual_rows = 1;
  bool accumulate = false;
};

inline constexpr int64_t most_choices = 256;  // The k of the next four.

// choices [..., k] -> places, slots, counts [experts], all in int32. The first three have one
// shape, and a slot is a flat index into it. Sorts the slots by their expert, and stably: slot s
// comes to row places[s], and row r has slot slots[r]. A choice outside the experts has the place
// -1, and so the last rows may have the slot -1.
struct GroupRows {};

// x [..., d], slots [..., k], gates like them if `gated` -> rows [slots' elements, d]
// A row is its slot's vector of x, times that slot's gate. With the slot -1 it is zeros.
struct Dispatch {
  bool gated = false;
};

// rows [places' elements, d], places [..., k], gates like them if `gated` -> y [..., d]
// Adds up the k rows at a token's places, in order, each times its gate. The place -1 adds nothing.
struct Combine {
  bool gated = false;
};

// dy [..., d], rows, places [..., k] -> dgates [..., k], in fp32
struct GateGrad {};

// x... -> y. Inputs have y's dtype (int32 too) and any strides.
struct Concat {
  int axis = 0;
};

// x [rows, n] -> y [rows, m], of one dtype (int32 too).
// Both hold a part of rows of `whole` elements: x's starts at n times the rank's coordinate on
// `from`, and y's at m times that on `to`. An element of y gets the same element from x, or `fill`
// if x doesn't hold it or it lies past the row's end. If it `keeps`, those others stay as they are,
// and y has whole rows.
struct Reslice {
  MeshAxis from;
  MeshAxis to;
  int64_t whole = 1;
  float fill = 0;
  bool keeps = false;
};

// Which elements dropout zeroes. It sees a `slice` of an `outer` slice of a tensor of n elements.
// The element at position p of that tensor has the global index e = microbatch * n + p, and is
// dropped if word e % 4 of Philox{key}(e / 4, step) is below floor(rate * 2^32). The others are
// multiplied by 1 / (1 - rate).
struct Mask {
  float rate = 0;  // In [0, 1).
  uint64_t key = 0;
  Slice slice;
  bool shared = false;  // By all the microbatches of a step, which then count as microbatch 0.
  Slice outer;

  // For a slice of what it has seen so far. That can happen twice.
  constexpr void narrow_to(const Slice& part) {
    outer = slice;
    slice = part;
  }

  // e, for the tensor's first element, if the mask sees so many.
  constexpr int64_t first_index(const LaunchContext& context, int64_t elements) const {
    return shared ? 0 : context.microbatch * outer.whole_elements(slice.whole_elements(elements));
  }

  // e, for element i of those.
  constexpr int64_t global_index(const LaunchContext& context, int64_t elements, int64_t i) const {
    return first_index(context, elements) +
           outer.position(context.rank, slice.position(context.rank, i));
  }
};

struct MapProgram;  // In map.h.

// x... -> y..., all of one shape. Runs a short program for each element.
// Inputs have any strides, and so do outputs but for their last axis. A dense output may be the
// very memory of a dense input of its dtype.
struct Map {
  std::shared_ptr<const MapProgram> program;
  Mask mask;  // Of its `dropout` instruction, if it has one.
};

// x [outer, n, inner] -> y, with outer * inner elements.
// Accumulating adds the finished sum, so it equals a Sum followed by an add.
struct Sum {
  bool accumulate = false;
};

// x [..., n] -> y [..., n]. Elements may be -inf, if not a whole row.
struct Softmax {};

// dy, y -> dx
struct SoftmaxGrad {};

// x [..., n] -> y [...], in fp32
struct LogSumExp {};

// x [..., n] -> indices [..., k] in int32: those of each row's k largest elements, from the largest
// down, or else of its smallest. x may be int32. Ties go to the lower index, and a NaN counts as
// the largest of all, as in PyTorch.
struct TopK {
  bool largest = true;
};

// x, indices in int32 -> y, with the indices' shape and x's dtype (int32 too).
// The indices have x's shape but for `axis`, along which they count. One outside x gives 0.
struct Take {
  int axis = 0;
};

// dy, indices -> dx, in fp32. Terms are added in the order of the indices.
struct TakeGrad {
  int axis = 0;
};

// Over the last axis: (x - mean) / sqrt(variance + eps) if `centered`, which is LayerNorm, and
// otherwise x / sqrt(mean(x^2) + eps), which is RMSNorm.
struct Normalization {
  bool centered = false;
  float eps = 0;

  bool operator==(const Normalization&) const = default;
};

// x [..., d], weight [d], bias [d] if centered, an addend like x if it `adds`
//   -> y, and x + addend if it `adds`
// That sum is rounded as it is stored, and then normalized in place of x.
struct Norm {
  Normalization by;
  bool adds = false;
};

// dy, x, weight, an addend like dx if it `adds` -> those asked for of dx, dweight [d] and dbias [d]
// Each has the same bits whichever others are asked for. dx is rounded before the addend joins it,
// as in a separate add. Accumulating adds the finished sums to dweight and dbias, and leaves dx
// alone.
struct NormGrad {
  Normalization by;
  bool of_input = false;
  bool of_weight = false;
  bool of_bias = false;
  bool adds = false;
  bool accumulate = false;

  constexpr int sums() const { return (of_weight ? 1 : 0) + (of_bias ? 1 : 0); }
};

// Of a vocabulary that is split over an axis of the mesh, the kernels hold a part: n rows of a
// table, or n logits. Their ids count from n times the rank's coordinate, and may lie outside the
// part.
struct Vocabulary {
  MeshAxis over;

  constexpr int64_t first_id(const LaunchContext& context, int64_t n) const {
    return over.coordinate(context.rank) * n;
  }
};

// table [rows, d], ids [...] in int32 -> y [..., d]. An id outside the part gives zeros.
struct Embedding {
  Vocabulary part;
  int64_t padding_id = -1;  // Only its gradient reads this.
};

// dy [..., d], ids -> dtable [rows, d], in fp32. Rows are added in the order of the ids, and an id
// outside the part adds nothing. Nor does `padding_id`, which counts from the whole table's start.
struct EmbeddingGrad {
  bool accumulate = false;
  Vocabulary part;
  int64_t padding_id = -1;
};

// -> table [positions, d], in fp32: d / 2 cosines, then d / 2 sines.
// The angle is position * frequency, rounded to fp32.
struct RopeTable {
  std::vector<float> frequencies;
};

// x [batch, seq, heads, d], positions [batch, seq] in int32, table -> y
// Rotates the pairs (x[i], x[i + d / 2]); backwards if `inverse`, which is the gradient.
// x's last axis has stride 1, and the others any.
struct Rope {
  bool inverse = false;
  int64_t copied_heads = 0;  // So many of the last heads pass through unchanged.
};

// softmax(scale * q k^T) over the keys that a query sees, then dropout, times v. Visibility says
// which those are. Query head h uses key-value head h / (heads / kv_heads). `mask` indexes the
// probabilities as [batch, heads, queries, keys], and its slices have whole rows.
// In bf16, probabilities and score gradients may be rounded to bf16 between the products, and so
// may each query head's share of dk and dv.
struct AttentionOptions {
  float scale = 1;
  bool causal = true;
  Mask mask;
  // If set, there is one more input: documents [batch, keys] in int32, whose numbers never fall
  // along a row. A query sees only the keys that have the number at its own position.
  bool isolated = false;
  int64_t window = 0;  // If above 0, a query sees only keys that are fewer positions away.
  float soft_cap = 0;  // If above 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  // Key j is at position j, and query i at first_query + queries.position(rank, i).
  int64_t first_query = 0;
  Slice queries;
};

// q [batch, queries, heads, d], k [batch, keys, kv_heads, d], v [batch, keys, kv_heads, e]
//   -> y [batch, queries, heads, e], logsumexp [batch, heads, queries] in fp32
// q, k, v and y share a dtype. The last axis of q, k and v has stride 1, and the others any.
// With `sinks`, the last input is [heads] in fp32: one more score in each softmax, which has no
// value. The gradient learns of it through the logsumexp.
struct Attention {
  AttentionOptions by;
  bool sinks = false;
};

// dy, q, k, v, y, logsumexp -> dq, dk, dv. dy and those are strided as q may be.
// Unless `deterministic`, a device may add dq's terms in an order that differs between launches.
struct AttentionGrad {
  AttentionOptions by;
  bool deterministic = true;
};

// logits [..., vocab], targets [...] in int32 -> loss [...], logsumexp [...], both in fp32
// If the vocabulary is split, `loss` gets just the target's logit, or 0 if that is outside the
// part.
struct CrossEntropy {
  Vocabulary part;
};

// dloss [...] in fp32, logits, targets, logsumexp -> dlogits
struct CrossEntropyGrad {
  Vocabulary part;
};

// -> y: a shard of a tensor, with zeros for padding.
// The tensor's elements 4j to 4j + 3 come from Philox{key}(j, 0): each pair of words (a, b) gives
// mean + r cos t and mean + r sin t, with r = stddev * sqrt(-2 log((a + 1) / 2^32)) and
// t = 2 pi b / 2^32. Its elements [zeros_first, zeros_end) are 0 instead.
struct RandomNormal {
  float stddev = 1;
  uint64_t key = 0;
  float mean = 0;
  TensorShard shard;
  int64_t zeros_first = 0;
  int64_t zeros_end = 0;
};

// The kernels that end a step take up to this many weights at once, which is most sublayers' all.
inline constexpr int most_weights = 8;

// x... in fp32 -> for each, the sum of its squares times `factor`, a scalar in fp32. Partial sums
// are added in fp64, and their total is rounded before the product.
struct SumSquares {
  float factor = 1;
};

// squares [n], losses [m] -> norm, scale: two scalars. All are fp32.
// The norm is the root of the squares' sum, taken in order and in fp64. The scale is
// min(1, clip_norm / (norm + 1e-6)), or NaN unless the norm and all the losses are finite.
struct GradientNorm {
  double clip_norm = 0;  // Infinite for no clipping.
};

// scale, each weight's factors [3] -> each one's gradient, weight, mean and variance, all updated
// in place and in fp32, and optionally its copy in bf16. The factors are 1 - lr * weight_decay, lr
// / (1 - beta1^step) and 1 / sqrt(1 - beta2^step). Takes PyTorch's AdamW step with the gradient
// times `scale`, and zeroes the gradient. If the scale is NaN, it only zeroes the gradient.
struct AdamW {
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  int weights = 1;

  bool operator==(const AdamW&) const = default;
};

using Operation =
    std::variant<Matmul, GroupedMatmul, GroupedMatmulGrad, GroupRows, Dispatch, Combine, GateGrad,
                 Map, Concat, Reslice, Sum, Softmax, SoftmaxGrad, LogSumExp, TopK, Take, TakeGrad,
                 Norm, NormGrad, Embedding, EmbeddingGrad, RopeTable, Rope, Attention,
                 AttentionGrad, CrossEntropy, CrossEntropyGrad, RandomNormal, SumSquares,
                 GradientNorm, AdamW>;

}  // namespace kernel

// Enough for an optimizer's update as one Map. Only a kernel for several weights has more, up to
// the second bound, which lets a launch be queued without allocating.
inline constexpr size_t max_operands = 16;
inline constexpr size_t max_launch_operands = 1 + 6 * kernel::most_weights;

struct Kernel {
  kernel::Operation operation;
  std::vector<Tensor> operands;  // The inputs, then the outputs.
};

}  // namespace ppl

#pragma once

// The tensor ops. Each function checks its shapes and adds its nodes; the op's gradient, layout
// rule and cost stand beside it, under ops/. A mistake is a Diagnostic at the builder's span.

#include <span>
#include <vector>

#include "interp/compiler/graph/builder.h"
#include "kernels/map.h"

namespace ppl::ops {

// ops/leaves.cpp
Value weight(Builder& b, WeightUse use);  // The rank's slice, if the weight is split.
Value batch_field(Builder& b, BatchField field, const Shape& shape);
Value constant(Builder& b, double value, DType dtype, const Shape& shape);
Value arange(Builder& b, int32_t start, int32_t step, int64_t count);
// [size, size], or with `documents` a mask for each sample: [batch, size, size].
Value causal_mask(Builder& b, int64_t size, const std::optional<Value>& documents);

// ops/views.cpp
Value reshape(Builder& b, const Value& x, Shape shape);  // One extent may be -1.
Value transpose(Builder& b, const Value& x, int64_t first = -2, int64_t second = -1);
Value broadcast(Builder& b, const Value& x, const Shape& shape);
std::vector<Value> split(Builder& b, const Value& x, const Shape& sizes, int64_t axis);
Value stop_gradient(Builder& b, const Value& x);
// The shape that both broadcast to, by NumPy's rule, if there is one.
std::optional<Shape> common_shape(const Shape& first, const Shape& second);

// ops/copies.cpp. The first three copy only if they must.
Value dense(Builder& b, const Value& x);
Value dense_rows(Builder& b, const Value& x);  // Only the last axis is sure to have stride 1.
Value cast(Builder& b, const Value& x, DType dtype);
Value concat(Builder& b, std::span<const Value> parts, int64_t axis);

// ops/elementwise.cpp. Operands broadcast. Without a dtype, the result has their `promoted` one.
// An op that can't give integers gives fp32 for them. Comparisons give 1 or 0, in int32.
DType promoted(DType first, DType second);  // A float over an integer, and fp32 over bf16.
Value arithmetic(Builder& b, kernel::Arithmetic operation, const Value& x, const Value& y,
                 std::optional<DType> dtype = {});
Value compare(Builder& b, kernel::Comparison comparison, const Value& x, const Value& y);
Value is_finite(Builder& b, const Value& x);
// x wherever the condition isn't 0, and otherwise y.
Value where(Builder& b, const Value& condition, const Value& x, const Value& y,
            std::optional<DType> dtype = {});
// An absent bound is none.
Value clamp(Builder& b, const Value& x, const std::optional<Value>& low,
            const std::optional<Value>& high, DType dtype);
Value scale(Builder& b, const Value& x, double factor);
Value shift(Builder& b, const Value& x, double offset);
Value power(Builder& b, const Value& x, double exponent);
Value exponential(Builder& b, double base, const Value& x);
Value apply(Builder& b, kernel::Function function, const Value& x);
Value abs(Builder& b, const Value& x);
Value sign(Builder& b, const Value& x);
Value swiglu(Builder& b, const Value& gate, const Value& up);
struct DropoutOptions {
  double rate = 0;
  uint64_t seed = 0;
  bool shared = false;  // As in kernel::Mask. Otherwise the samples must lie one after another.
};
Value dropout(Builder& b, const Value& x, const DropoutOptions& options);
// The mask of the next node of `op`.
kernel::Mask dropout_mask(Builder& b, const Op& op, const DropoutOptions& options);

// ops/reductions.cpp
// Sums over the axes [first, last], which stay, with extent 1.
Value sum(Builder& b, const Value& x, int first, int last, DType dtype);
// Adds x to an accumulator of that shape, which is x's own or has no axes.
void accumulate(Builder& b, const Value& x, VariableId accumulator, const Shape& shape);
Value softmax(Builder& b, const Value& x);
Value logsumexp(Builder& b, const Value& x);
Value cross_entropy(Builder& b, const Value& logits, const Value& targets);

// ops/indexing.cpp
// The indices of the k largest or smallest elements along the last axis, as kernel::TopK has them.
Value top_k(Builder& b, std::string_view op, const Value& x, int64_t k, bool largest);
// PyTorch's take_along_dim. The other axes broadcast.
Value take(Builder& b, const Value& x, const Value& indices, int64_t axis);

// ops/index_bounds.cpp
// Proves that `ids` are integers from 0 to below `count`, whatever the data. Where that depends on
// how large tokens and documents can be, it lowers the graph's limits, against which data is read.
void need_ids_below(Builder& b, std::string_view op, const Value& ids, int64_t count);

// ops/matmul.cpp
// With `in_fp32` the sums are left as they are, whatever the operands' dtype.
Value matmul(Builder& b, const Value& x, const Value& y, bool in_fp32 = false);

// ops/routing.cpp. The ops between these two work on `rows`, of which each is one token's vector
// for one of its choices. They are sorted by expert.
struct OpenRoute {
  Route route;
  Value places;
  NodeId dispatch = no_id;
  Value rows;
};
// x [..., d], choices [..., k]
OpenRoute dispatch(Builder& b, const Value& x, const Value& choices, int64_t experts);
// Each token's sum of its rows, times its gates [..., k].
Value combine(Builder& b, const OpenRoute& open, const Value& rows, const Value& gates);
bool is_room(const Node& node);  // Whether it is a constant that stands for its route's `room`.

// ops/grouped_matmul.cpp. Both are for the rows of a route.
// rows [rows, k], matrices [experts, k, n] -> [rows, n]
Value grouped_matmul(Builder& b, const OpenRoute& open, const Value& rows, const Value& matrices);
// table [experts, n] -> [rows, n]: for each row, its expert's.
Value grouped_rows(Builder& b, const OpenRoute& open, const Value& table);
// If the rows are a grouped product's, lets it leave any sum over `tp` to `combine`.
void defer_reduction(Builder& b, const Value& rows);

// ops/tally.cpp. Adds x [batch, seq, ...], summed over its tokens, to a buffer's total of the step.
void tally(Builder& b, WeightId buffer, const Value& x);
WeightId tallied_by(const Node& node);  // no_id for any other node.

// ops/norm.cpp. With a bias it is LayerNorm, and without one RMSNorm.
Value norm(Builder& b, const Value& x, const Value& weight, const std::optional<Value>& bias,
           double eps);

// ops/embedding.cpp. The row `padding_id` gets no gradient; -1 is no row.
Value embedding(Builder& b, const Value& table, const Value& ids, int64_t padding_id);

// ops/rope.cpp
Value rope(Builder& b, const Value& x, const Value& positions, std::vector<float> frequencies,
           int64_t seq_len);

// ops/attention.cpp
struct AttentionOptions {
  std::optional<double> scale;  // 1 / sqrt(head_dim) if absent.
  bool causal = true;
  DropoutOptions dropout;
  std::optional<Value> documents;  // [batch, keys], if they are isolated.
  int64_t window = 0;              // These two are 0 for none.
  float soft_cap = 0;
  std::optional<Value> sinks;  // [heads]
};
Value flash_attn(Builder& b, const Value& q, const Value& k, const Value& v,
                 const AttentionOptions& options);

// ops/variables.cpp, for the graphs that run once. Those run in their order, so a node that reads a
// variable sees all earlier assignments.
Value read(Builder& b, VariableId variable, DType dtype, const Shape& shape);
Value read(Builder& b, VariableId variable);  // Flat.
void assign(Builder& b, VariableId variable, const Value& x);
bool is_assign(const Node& node);
// Has the node that makes x write it straight into the variable.
Value store(Builder& b, VariableId variable, const Value& x);
void clear(Builder& b, VariableId variable);
// The variable's shard of a random tensor, with zeros for padding.
Value draw(Builder& b, kernel::RandomNormal normal, const Variable& like);
// For each tensor, the sum of its squares times the factor goes into one of the variables.
void sum_squares(Builder& b, std::vector<Value> tensors, float factor,
                 std::vector<VariableId> variables);
Value gradient_norm(Builder& b, const Value& squares, const Value& losses, double clip_norm);
// A kernel that also reads the variables that are its outputs.
void update_in_place(Builder& b, const kernel::Operation& operation, std::vector<Value> inputs,
                     std::vector<VariableId> variables);

// ops/collectives.cpp
Value all_reduce(Builder& b, const Value& x, MeshAxis over);
Value all_gather(Builder& b, const Value& x, MeshAxis over);      // [members, x's elements]
Value reduce_scatter(Builder& b, const Value& x, MeshAxis over);  // Flat, after padding x.
// One call for several tensors of one dtype, with a result for each. It has no gradient.
std::vector<Value> coalesced(Builder& b, Collective collective, std::vector<Value> tensors);
// These two cost nothing going forward. They make a tensor varying (see Layout), and undo that.
Value vary(Builder& b, const Value& x, MeshAxis over);
Value settle(Builder& b, const Value& x, MeshAxis over);
// In these, x is a rank's slice of a tensor of `shape`. The first needs no communication.
Value take_slices(Builder& b, Value x, const Shape& shape, const Layout& have,
                  const Layout& wanted);
Value join_slices(Builder& b, Value x, const Shape& shape, const Layout& have);
Value fill_padding(Builder& b, Value x, const Shape& shape, const Layout& layout, float value);
// Like join_slices(), over turns in time. The slices of the turns to come hold anything finite.
Value cache(Builder& b, const Value& x, const Shape& shape, const Split& turns);
// The rank's slice of the sum of all the ranks' x.
Value sum_to_slices(Builder& b, const Value& x, const Layout& wanted);

}  // namespace ppl::ops

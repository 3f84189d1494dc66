#pragma once

// The ops as a model calls them, on tensors that know which of their axes is the batch. Two things
// need that, so that a sample is treated alike at every `micro_batch`: dropout draws its mask by
// sample, and under isolated documents each sample has a `causal_mask` of its own.

#include <functional>
#include <vector>

#include "interp/compiler/graph/ops.h"

namespace ppl {

// Where a tensor has the samples of its microbatch.
struct BatchAxis {
  enum class Kind : uint8_t {
    none,   // It is the same for all of them, as a weight is.
    along,  // Index i of `axis` belongs to sample i / run % micro_batch.
    // Along a first axis that the model doesn't see, as under JAX's vmap. A mask is then
    // [seq, seq] whatever `data.documents` is, until it meets a tensor that shows its batch axis.
    hidden,
    lost,  // It depends on the samples, but they have been mixed, or taken apart.
  };

  Kind kind = Kind::none;
  int axis = 0;     // Negative: it counts from the end, so broadcasting leaves it as it is.
  int64_t run = 1;  // More where the batch has been merged with later axes: [batch * heads, ...].

  bool operator==(const BatchAxis&) const = default;
};

// One number of a shape.
struct Extent {
  static constexpr int64_t unknown = -1;

  int64_t size = 1;
  int64_t run = 0;  // That of the batch axis, 0 for another axis, or `unknown`.
};

using Extents = std::vector<Extent>;

struct Batched {
  Value value;
  BatchAxis batch;

  bool is_hidden() const { return batch.kind == BatchAxis::Kind::hidden; }

  // What the model sees of it.
  Value seen() const;
  Shape shape() const { return seen().shape(); }
  int axes() const { return value.axes() - (is_hidden() ? 1 : 0); }
  Extents extents() const;

  // A result that has this one's axes.
  Batched with(Value result) const { return {std::move(result), batch}; }
};

// Each is the op of ops.h that has its name.
namespace batched {

// Refuses a hidden batch axis.
const Value& plain(const Builder& b, const Batched& x);

Batched field(Builder& b, BatchField field, const Shape& shape);
Batched full(Builder& b, const Extents& shape, float value);
Batched arange(Builder& b, int32_t start, int32_t step, const Extent& count);
Batched causal_mask(Builder& b, int64_t size, const std::optional<Value>& documents);

Batched reshape(Builder& b, Batched x, const Extents& shape);
Batched transpose(Builder& b, const Batched& x, int64_t first, int64_t second);
Batched broadcast(Builder& b, const Batched& x, const Extents& shape);
std::vector<Batched> split(Builder& b, const Batched& x, const Shape& sizes, int64_t axis);
Batched concat(Builder& b, const std::vector<Batched>& parts, int64_t axis);

// For an op whose operands meet element by element.
Batched elementwise(Builder& b, const std::vector<Batched>& operands,
                    const std::function<Value(const std::vector<Value>&)>& op);
Batched dropout(Builder& b, const Batched& x, double rate, uint64_t seed);

Batched sum(Builder& b, const Batched& x, int64_t axis, bool keep_axis);
Batched softmax(Builder& b, const Batched& x);
Batched logsumexp(Builder& b, const Batched& x);
Batched cross_entropy(Builder& b, const Batched& logits, const Batched& targets);
Batched norm(Builder& b, const Batched& x, const Batched& weight,
             const std::optional<Batched>& bias, double eps);

// The indices of the k largest or smallest elements along the axis.
Batched top_k(Builder& b, std::string_view op, const Batched& x, int64_t k, int64_t axis,
              bool largest);
// Indices of one axis serve all along the others. Without an axis, they count all of x's elements.
Batched take(Builder& b, const Batched& x, Batched indices, std::optional<int64_t> axis);
// The largest or the smallest element along the axis.
Batched extreme(Builder& b, const Batched& x, int64_t axis, bool keep_axis, bool largest);

Batched matmul(Builder& b, const Batched& x, const Batched& y, bool in_fp32);
Batched embedding(Builder& b, const Batched& table, const Batched& ids, int64_t padding_id);
Batched rope(Builder& b, const Batched& x, const Batched& positions, std::vector<float> frequencies,
             int64_t seq_len);
Batched flash_attn(Builder& b, const Batched& q, const Batched& k, const Batched& v,
                   ops::AttentionOptions options);

}  // namespace batched
}  // namespace ppl

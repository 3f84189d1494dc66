#include "interp/compiler/graph/batched.h"

#include <algorithm>
#include <array>

namespace ppl {

Value Batched::seen() const {
  Value first_sample = value;
  if (is_hidden()) {
    first_sample.tensor.shape.erase(first_sample.tensor.shape.begin());
    first_sample.tensor.strides.erase(first_sample.tensor.strides.begin());
  }
  return first_sample;
}

Extents Batched::extents() const {
  Extents extents;
  for (const int64_t size : shape())
    extents.push_back({size, batch.kind == BatchAxis::Kind::lost ? Extent::unknown : 0});
  if (batch.kind == BatchAxis::Kind::along) extents.end()[batch.axis].run = batch.run;
  return extents;
}

namespace batched {
namespace {

using enum BatchAxis::Kind;

constexpr BatchAxis hidden_axis{hidden};
constexpr BatchAxis lost_axis{lost};

bool is_along(BatchAxis batch, int axis) { return batch.kind == along && batch.axis == axis; }

int64_t elements_after(const Shape& shape, int axis) {
  return count_elements({shape.end() + axis + 1, shape.end()});
}

// Counts an axis that the model names from the end.
int from_end(const Builder& b, std::string_view op, const Batched& x, int64_t axis) {
  return b.axis(op, x.seen(), axis) - x.axes();
}

Shape sizes_of(const Extents& shape) {
  Shape sizes;
  for (const Extent& extent : shape) sizes.push_back(extent.size);
  return sizes;
}

Shape with_samples(const Builder& b, Shape shape) {
  shape.insert(shape.begin(), b.graph.micro_batch);
  return shape;
}

// Of a result whose operands meet element by element. Neither is hidden.
BatchAxis combine(BatchAxis first, BatchAxis second) {
  if (first.kind == along && second.kind == along) return first == second ? first : lost_axis;
  return first.kind == along || second.kind == none ? first : second;
}

// Of a result that also depends on all of `other`.
BatchAxis mix_in(BatchAxis batch, const Batched& other) {
  return batch.kind == none && other.batch.kind != none ? lost_axis : batch;
}

BatchAxis without_axis(BatchAxis batch, int axis) {
  if (is_along(batch, axis)) return lost_axis;
  if (batch.kind == along && batch.axis < axis) ++batch.axis;
  return batch;
}

// What the numbers of a shape remember.
BatchAxis axis_in(const Extents& shape) {
  BatchAxis batch;
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    const int64_t run = shape.end()[axis].run;
    if (run != 0) batch = combine(batch, run > 0 ? BatchAxis{along, axis, run} : lost_axis);
  }
  return batch;
}

// The elements keep their order, so two samples stay as far apart. With several samples, only one
// axis can have them all. With one, sizes tell nothing, and the shape as it was written decides.
BatchAxis after_reshape(const Builder& b, const Batched& x, const Extents& written,
                        const Shape& shape) {
  if (x.batch.kind == lost) return combine(x.batch, axis_in(written));
  if (x.batch.kind != along) return x.batch;
  const int64_t apart = x.batch.run * elements_after(x.value.shape(), x.batch.axis);
  std::vector<BatchAxis> possible;
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    const int64_t stride = elements_after(shape, axis);
    if (apart % stride == 0 && shape.end()[axis] % (apart / stride * b.graph.micro_batch) == 0)
      possible.push_back({along, axis, apart / stride});
  }
  const auto evidence = [&](BatchAxis batch) {
    const auto [size, run] = written.end()[batch.axis];
    return std::array{run != 0, size == -1, size == 1};
  };
  return possible.empty() ? lost_axis : std::ranges::max(possible, {}, evidence);
}

Diagnostic lost_samples(const Builder& b, std::string_view op, const Shape& shape) {
  return b
      .error("{} can't tell which axis of a tensor of shape {} is the batch", op, describe(shape))
      .note(
          "that is lost where samples are added up, multiplied with each other or split apart, and "
          "in a new shape with an extent such as `batch * heads`, which has no order")
      .help("keep the batch an axis of its own, or merge it with others by `reshape`");
}

// Of a hidden tensor, or one without a batch axis: [micro_batch, `axes` more].
Value for_each_sample(Builder& b, const Batched& x, int axes) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), axes - x.axes(), 1);
  shape = with_samples(b, shape);
  return x.is_hidden() ? ops::reshape(b, x.value, shape) : ops::broadcast(b, x.value, shape);
}

// Moves a hidden batch axis to where a tensor of shape `other` has its own.
Value reveal(Builder& b, const Batched& x, BatchAxis batch, const Shape& other) {
  if (batch.kind == lost) throw lost_samples(b, "`causal_mask`", other);
  const Value padded = for_each_sample(b, x, std::max(x.axes(), -batch.axis));
  if (padded.shape().end()[batch.axis] != 1) {
    throw b
        .error("a mask of shape {} can't be lined up with the batch, which is axis {} of {}",
               describe(x.shape()), batch.axis + std::ssize(other), describe(other))
        .note(
            "`data.documents` is `isolated`, so each sample has its own `causal_mask`, which must "
            "be broadcast along that axis")
        .help("take the batch's size from a tensor, as in `x.shape[0]`, and not from a number");
  }
  const Value moved = ops::transpose(b, padded, 0, batch.axis);
  Shape shape(moved.shape().begin() + 1, moved.shape().end());
  const int64_t samples = b.graph.micro_batch;
  const int64_t extent = other.end()[batch.axis];
  if (extent == samples) return ops::reshape(b, moved, shape);

  // The other has merged the batch with more axes, over which the mask repeats.
  const int64_t after = elements_after(shape, batch.axis);
  const int64_t before = moved.elements() / samples / after;
  const Value repeated =
      ops::broadcast(b, ops::reshape(b, moved, {before, 1, samples, 1, after}),
                     {before, extent / samples / batch.run, samples, batch.run, after});
  shape.end()[batch.axis] = extent;
  return ops::reshape(b, repeated, shape);
}

// Operands that can be broadcast together, and the batch axis of the result.
struct LinedUp {
  std::vector<Value> values;
  BatchAxis batch;
};

LinedUp line_up(Builder& b, const std::vector<Batched>& operands) {
  LinedUp result;
  Shape shown;  // The shape of an operand that has the result's batch axis.
  int axes = 0;
  for (const Batched& x : operands) {
    axes = std::max(axes, x.axes());
    if (x.is_hidden() || combine(result.batch, x.batch) == result.batch) continue;
    result.batch = combine(result.batch, x.batch);
    shown = x.shape();
  }
  if (result.batch.kind == none && std::ranges::any_of(operands, &Batched::is_hidden))
    result.batch = hidden_axis;
  for (const Batched& x : operands) {
    result.values.push_back(result.batch == hidden_axis ? for_each_sample(b, x, axes)
                            : x.is_hidden()             ? reveal(b, x, result.batch, shown)
                                                        : x.value);
  }
  return result;
}

// The result of an op that has left one element along `axis`, which counts from the end.
Batched reduced(Builder& b, const Value& result, BatchAxis batch, int axis, bool keep_axis) {
  if (keep_axis) return {result, is_along(batch, axis) ? lost_axis : batch};
  Shape shape = result.shape();
  shape.erase(shape.end() + axis);
  return {ops::reshape(b, result, shape), without_axis(batch, axis)};
}

// For an op along the last axis, which a hidden batch axis must not be.
const Value& rows(const Builder& b, std::string_view op, const Batched& x) {
  b.need_axes(op, x.seen(), 1);
  return x.value;
}

}  // namespace

const Value& plain(const Builder& b, const Batched& x) {
  if (!x.is_hidden()) return x.value;
  throw b
      .error("a tensor of shape {} that is made from `causal_mask` has no batch axis here",
             describe(x.shape()))
      .note("`data.documents` is `isolated`, so each sample has its own mask")
      .help(
          "`broadcast` it to a shape that has the batch's size from a tensor, as in `x.shape[0]`");
}

Batched field(Builder& b, BatchField field, const Shape& shape) {
  return {ops::batch_field(b, field, shape), {along, -2}};
}

Batched full(Builder& b, const Extents& shape, float value) {
  return {ops::constant(b, value, b.graph.precision, sizes_of(shape)), axis_in(shape)};
}

Batched arange(Builder& b, int32_t start, int32_t step, const Extent& count) {
  return {ops::arange(b, start, step, count.size), axis_in({count})};
}

// A single sample needs no axis.
Batched causal_mask(Builder& b, int64_t size, const std::optional<Value>& documents) {
  const Value mask = ops::causal_mask(b, size, documents);
  if (!documents) return {mask};
  if (b.graph.micro_batch > 1) return {mask, hidden_axis};
  return {ops::reshape(b, mask, {size, size}), lost_axis};
}

Batched reshape(Builder& b, Batched x, const Extents& shape) {
  const Shape sizes = sizes_of(shape);
  if (x.is_hidden()) {
    // The new shape may make room for the samples, as [batch, 1, seq, seq] does.
    const bool shows_samples =
        std::ranges::count(sizes, -1) > 0
            ? axis_in(shape).kind != none
            : b.tensor(x.value.dtype(), sizes).elements() == x.value.elements();
    if (!shows_samples) return x.with(ops::reshape(b, x.value, with_samples(b, sizes)));
    x.batch = {along, -x.value.axes()};
  }
  const Value y = ops::reshape(b, x.value, sizes);
  return {y, after_reshape(b, x, shape, y.shape())};
}

Batched transpose(Builder& b, const Batched& x, int64_t first, int64_t second) {
  b.need_axes("transpose", x.seen(), 2);
  const int i = from_end(b, "transpose", x, first);
  const int j = from_end(b, "transpose", x, second);
  Batched y = x.with(ops::transpose(b, x.value, i, j));
  if (is_along(x.batch, i) || is_along(x.batch, j)) y.batch.axis = i + j - x.batch.axis;
  return y;
}

Batched broadcast(Builder& b, const Batched& x, const Extents& shape) {
  const Shape sizes = sizes_of(shape);
  const BatchAxis batch = axis_in(shape);
  if (!x.is_hidden()) return {ops::broadcast(b, x.value, sizes), combine(x.batch, batch)};
  if (batch.kind != none) return {ops::broadcast(b, reveal(b, x, batch, sizes), sizes), batch};
  const int axes = std::max(x.axes(), static_cast<int>(sizes.size()));
  return x.with(ops::broadcast(b, for_each_sample(b, x, axes), with_samples(b, sizes)));
}

std::vector<Batched> split(Builder& b, const Batched& x, const Shape& sizes, int64_t axis) {
  const int at = from_end(b, "split", x, axis);
  const auto has_all = [&](int64_t size) {
    return size % (x.batch.run * b.graph.micro_batch) == 0;
  };
  const bool parts_samples = is_along(x.batch, at) && !std::ranges::all_of(sizes, has_all);
  std::vector<Batched> parts;
  for (const Value& part : ops::split(b, x.value, sizes, at))
    parts.push_back({part, parts_samples ? lost_axis : x.batch});
  return parts;
}

Batched concat(Builder& b, const std::vector<Batched>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  const LinedUp lined = line_up(b, parts);
  const int at = parts.empty() ? 0 : from_end(b, "concat", parts[0], axis);
  const Value y = ops::concat(b, lined.values, lined.batch == hidden_axis ? at : axis);
  const auto has_all = [&](const Value& part) {
    return part.shape().end()[at] % (lined.batch.run * b.graph.micro_batch) == 0;
  };
  const bool shifts_samples =
      is_along(lined.batch, at) && !std::ranges::all_of(lined.values, has_all);
  return {y, shifts_samples ? lost_axis : lined.batch};
}

Batched elementwise(Builder& b, const std::vector<Batched>& operands,
                    const std::function<Value(const std::vector<Value>&)>& op) {
  const auto [values, batch] = line_up(b, operands);
  return {op(values), batch};
}

// The kernel counts elements in order, so it gets the samples one after another.
Batched dropout(Builder& b, const Batched& x, double rate, uint64_t seed) {
  const ops::DropoutOptions options{rate, seed, x.batch.kind == none};
  const int64_t samples = b.graph.micro_batch;
  const Shape& shape = x.value.shape();
  if (rate > 0 && samples > 1 && x.batch.kind == lost) throw lost_samples(b, "`dropout`", shape);
  if (rate > 0 && samples > 1 && x.batch.kind == along) {
    const int64_t after = x.batch.run * elements_after(shape, x.batch.axis);
    if (const int64_t before = x.value.elements() / samples / after; before > 1) {
      const Value sorted =
          ops::transpose(b, ops::reshape(b, x.value, {before, samples, after}), 0, 1);
      return x.with(
          ops::reshape(b, ops::transpose(b, ops::dropout(b, sorted, options), 0, 1), shape));
    }
  }
  return x.with(ops::dropout(b, x.value, options));
}

Batched sum(Builder& b, const Batched& x, int64_t axis, bool keep_axis) {
  const int at = from_end(b, "sum", x, axis);
  const int index = x.value.axes() + at;
  const Value terms = is_float(x.value.dtype()) ? x.value : ops::cast(b, x.value, DType::f32);
  return reduced(b, ops::sum(b, terms, index, index, terms.dtype()), x.batch, at, keep_axis);
}

Batched softmax(Builder& b, const Batched& x) {
  return x.with(ops::softmax(b, rows(b, "softmax", x)));
}

Batched logsumexp(Builder& b, const Batched& x) {
  return {ops::logsumexp(b, rows(b, "logsumexp", x)), without_axis(x.batch, -1)};
}

Batched cross_entropy(Builder& b, const Batched& logits, const Batched& targets) {
  return {ops::cross_entropy(b, plain(b, logits), plain(b, targets)),
          combine(without_axis(logits.batch, -1), targets.batch)};
}

Batched norm(Builder& b, const Batched& x, const Batched& weight,
             const std::optional<Batched>& bias, double eps) {
  const Value y = ops::norm(b, rows(b, bias ? "layer_norm" : "rms_norm", x), plain(b, weight),
                            bias ? std::optional(plain(b, *bias)) : std::nullopt, eps);
  return {y, mix_in(mix_in(x.batch, weight), bias.value_or(weight))};
}

Batched top_k(Builder& b, std::string_view op, const Batched& x, int64_t k, int64_t axis,
              bool largest) {
  const int at = from_end(b, op, x, axis);
  const auto swapped = [&](const Value& y) { return at == -1 ? y : ops::transpose(b, y, at, -1); };
  return {swapped(ops::top_k(b, op, swapped(x.value), k, largest)),
          is_along(x.batch, at) ? lost_axis : x.batch};
}

Batched take(Builder& b, const Batched& x, Batched indices, std::optional<int64_t> axis) {
  if (!axis) {
    const auto flat = [&](const Value& y) { return ops::reshape(b, y, {y.elements()}); };
    const Value taken = ops::take(b, flat(plain(b, x)), flat(indices.value), 0);
    return {ops::reshape(b, taken, indices.value.shape()), mix_in(indices.batch, x)};
  }
  const int at = from_end(b, "take", x, *axis);
  if (indices.axes() == 1 && x.axes() > 1) {
    Extents shape(x.axes());
    shape.end()[at] = indices.extents()[0];
    indices = reshape(b, indices, shape);
  }
  Batched source = x;
  if (is_along(x.batch, at)) source.batch = lost_axis;
  const auto [values, batch] = line_up(b, {source, indices});
  return {ops::take(b, values[0], values[1], batch == hidden_axis ? at : *axis), batch};
}

Batched extreme(Builder& b, const Batched& x, int64_t axis, bool keep_axis, bool largest) {
  const std::string_view op = largest ? "max" : "min";
  const Batched best = take(b, x, top_k(b, op, x, 1, axis, largest), axis);
  return reduced(b, best.value, best.batch, from_end(b, op, x, axis), keep_axis);
}

Batched matmul(Builder& b, const Batched& x, const Batched& y, bool in_fp32) {
  b.need_axes("matmul", x.seen(), y.axes() == 2 ? 1 : 2);
  b.need_axes("matmul", y.seen(), 2);
  // A hidden axis can become a leading one only.
  const auto is_within_matrices = [](BatchAxis at) { return at.kind == along && at.axis >= -2; };
  if (is_within_matrices(x.batch)) plain(b, y);
  if (is_within_matrices(y.batch)) plain(b, x);

  const auto [values, batch] = line_up(b, {x, y});
  const Value product = ops::matmul(b, values[0], values[1], in_fp32);
  if (x.axes() == 1 && batch == hidden_axis)
    return {ops::reshape(b, product, with_samples(b, {-1})), batch};
  const bool adds_samples = is_along(x.batch, -1) || is_along(y.batch, -2);
  return {product, adds_samples ? lost_axis : batch};
}

Batched embedding(Builder& b, const Batched& table, const Batched& ids, int64_t padding_id) {
  Batched y = ids.with(ops::embedding(b, plain(b, table), ids.value, padding_id));
  if (y.batch.kind == along) --y.batch.axis;
  return y;
}

Batched rope(Builder& b, const Batched& x, const Batched& positions, std::vector<float> frequencies,
             int64_t seq_len) {
  BatchAxis of_positions = positions.batch;
  if (of_positions.kind == along) of_positions.axis -= 2;
  return {ops::rope(b, plain(b, x), positions.value, std::move(frequencies), seq_len),
          combine(x.batch, of_positions)};
}

// Unless q shows otherwise, its first axis is the batch, as the op asks.
Batched flash_attn(Builder& b, const Batched& q, const Batched& k, const Batched& v,
                   ops::AttentionOptions options) {
  constexpr int first_axis = -4;
  BatchAxis batch = combine(combine(q.batch, k.batch), v.batch);
  const Shape& shape = plain(b, q).shape();
  if (options.documents && q.axes() == 4 && is_along(batch, first_axis)) {
    options.documents =
        reveal(b, {*options.documents, hidden_axis}, {along, -2, batch.run}, {shape[0], shape[1]});
  }
  if (options.documents && batch.kind == none) batch = {along, first_axis};
  options.dropout.shared = batch.kind == none;
  const Value y = ops::flash_attn(b, plain(b, q), plain(b, k), plain(b, v), options);

  const int64_t samples = b.graph.micro_batch;
  if (samples == 1 || batch.kind != along) return {y, batch};
  if (options.documents && batch.axis != first_axis) {
    throw b.error("`flash_attn` can't keep documents apart in a q of shape {}", describe(shape))
        .note(fmt::format("the batch is its axis {}, and must be its first", batch.axis + 4));
  }
  // Its mask counts elements as [first axis, heads, queries, keys].
  const int64_t leading = batch.axis == first_axis ? shape[0] : shape[0] * shape[2];
  const bool in_order =
      (batch.axis == first_axis || batch.axis == -2) && leading == samples * batch.run;
  if (options.dropout.rate > 0 && !in_order) {
    throw b
        .error("`flash_attn` can't draw its dropout by sample in a q of shape {}", describe(shape))
        .note("its first axis must have the samples one after another");
  }
  return {y, batch};
}

}  // namespace batched
}  // namespace ppl

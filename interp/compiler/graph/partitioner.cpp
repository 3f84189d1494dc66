#include "interp/compiler/graph/partitioner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "interp/compiler/graph/ops.h"

namespace ppl {
namespace {

// A tensor that isn't split lies in memory just as it does in the whole graph.
Value seen_as(Value x, const Value& local) {
  x.node = local.node;
  x.output = local.output;
  return x;
}

// The axis of a dense tensor on which the first `elements` of its memory end.
std::optional<int> axis_spanning(const Tensor& tensor, int64_t elements) {
  for (int axis = 0; axis < std::ssize(tensor.shape); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] < elements) return axis;
  }
  return std::nullopt;
}

}  // namespace

void note_layout(Graph& graph, const Value& x, const Layout& layout) {
  const auto note = [&](const Value& value, const Layout& own) {
    std::vector<Layout>& layouts = graph.nodes[value.node].layouts;
    if (value.output >= std::ssize(layouts)) layouts.resize(value.output + 1, own);
  };
  note(x, layout);
  const Value& base = graph.base(x);
  if (base.node == x.node) return;
  // Views are folded away, so the memory behind one needs the layout too, in its own axes.
  Layout behind = layout;
  for (Split& split : behind.splits) {
    const int64_t extent = x.shape()[split.axis];
    const std::optional<int> axis =
        axis_spanning(base.tensor, extent * x.tensor.strides[split.axis]);
    if (extent == 1 || !axis) return;
    split.axis = *axis;
  }
  note(base, behind);
}

Axes leading_axes(const Value& x, int whole) {
  Axes axes(x.axes(), unsplit);
  std::iota(axes.begin(), axes.end() - whole, 0);
  return axes;
}

Layout Aligned::layout(const Axes& axes) const {
  std::vector<Split> own;
  for (const Split& split : splits) {
    const auto found = std::ranges::find(axes, split.axis);
    if (found != axes.end()) own.push_back(split.on(static_cast<int>(found - axes.begin())));
  }
  return Layout::of(own);
}

void Partitioner::run(const std::function<void(Mean&)>& settle) {
  b.graph.nodes.reserve(2 * whole.nodes.size());
  std::multimap<NodeId, Mean*> means;
  for (Mean& mean : b.graph.means)
    means.emplace(std::max(mean.values.node, mean.weights.node), &mean);
  for (NodeId id = 0; id < whole.size(); ++id) {
    place(id);
    for (auto mean = means.lower_bound(id); mean != means.upper_bound(id); ++mean)
      settle(*mean->second);
  }
}

void Partitioner::place(NodeId id) {
  const Node& node = whole.nodes[id];
  const NodeId first = b.graph.size();
  current_ = id;
  b.origin = node.origin;
  Results& results = results_[id];
  const auto is_split = [&](const Value& x) { return !layout(x).splits.empty(); };
  if (node.inputs.empty()) {
    results = place_leaf(node);
  } else if (node.op->layout &&
             (node.op->always_placed || std::ranges::any_of(node.inputs, is_split))) {
    results = node.op->layout(*this, node);
  }
  if (results.empty()) results = repeat(node);
  for (const Placed& result : results) note_layout(b.graph, result.value, result.layout);
  for (NodeId added = first; node.transient && added < b.graph.size(); ++added)
    b.graph.nodes[added].transient = true;
}

// A field of the batch is always uploaded whole, and sliced where it is read.
Results Partitioner::place_leaf(const Node& node) {
  if (tokens) {
    return {
        {repeat(node)[0].value,
         Layout::of(node.op->role == Role::batch ? std::vector{*tokens} : std::vector<Split>{})}};
  }
  if (is_expert_parallel()) {
    const Layout layout = Layout::of(stacks_experts_(node) ? std::vector{Split{.over = group}}
                                                           : std::vector<Split>{});
    const Tensor& leaf = node.outputs[0];
    const Value own =
        b.add(*node.op, node.attributes, {}, leaf.dtype, layout.local_shape(leaf.shape));
    b.graph.nodes[own.node].stored_in = node.stored_in;
    return {{own, layout}};
  }
  const WeightUse* use = node.weight_use();
  if (!use || !whole.weights[use->weight].split) return {};
  const Split& split = *whole.weights[use->weight].split;
  return {{ops::weight(b, {use->weight, {split.over.stride / group.stride, group.stride}}),
           Layout::of(split.over.size > 1 ? std::vector{split} : std::vector<Split>{})}};
}

Value Partitioner::slice_field(const Value& x, const Layout& wanted) {
  const Value field = seen_as(x, results_[x.node][0].value);
  if (wanted != layout(x)) return ops::take_slices(b, field, x.shape(), {}, wanted);
  const auto [entry, fresh] = fields_.try_emplace({x.node, b.origin.sublayer});
  if (fresh) entry->second = ops::take_slices(b, field, x.shape(), {}, wanted);
  return entry->second;
}

// Every rank computes all of it.
Results Partitioner::repeat(const Node& node) {
  const Layout all{.varying = std::ranges::any_of(
                       node.inputs, [&](const Value& x) { return layout(x).varying; })};
  std::vector<Value> inputs;
  for (const Value& x : node.inputs) inputs.push_back(get(x, all));
  const NodeId id = b.add(*node.op, node.attributes, std::move(inputs), node.outputs).node;
  Results results;
  for (int32_t i = 0; i < std::ssize(node.outputs); ++i) {
    results.push_back({b.graph.output(id, i), all});
  }
  return results;
}

Value Partitioner::get(const Value& x, const Layout& wanted) {
  Value local = convert(x, wanted);
  note_layout(b.graph, local, wanted);
  return local;
}

Value Partitioner::convert(const Value& x, const Layout& wanted) {
  const auto& [local, have] = results_[x.node][x.output];
  const Node& node = whole.nodes[x.node];
  if (tokens && node.op->role == Role::batch) return slice_field(x, wanted);
  if (have == wanted) return have.splits.empty() ? seen_as(x, local) : local;
  if (node.op->in_layout && !wanted.splits.empty()) return node.op->in_layout(*this, node, wanted);

  const bool holds_enough =
      !have.splits.empty() && std::ranges::all_of(have.splits, [&](const Split& split) {
        const Split* finer = wanted.split_on(split.axis);
        return finer && finer->refines(split, x.shape());
      });
  if (holds_enough) return ops::take_slices(b, local, x.shape(), have, wanted);
  if (!have.splits.empty() && have.splits[0].origin) {
    const Split& split = have.splits[0];
    if (split.ways_between_heads) narrow(split, *split.ways_between_heads);
    // To swap one way of dealing out an axis for another leaves nothing whole.
    const Split* other = wanted.split_on(split.axis);
    if (!other || other->parts == split.parts) gathers.push_back({current_, x, split});
  }
  return ops::take_slices(b, spread(x), x.shape(), {}, wanted);
}

// Whole and varying. That is done beneath any views, so that all the tensor's readers share it, and
// their gradients are added up before they travel.
Value Partitioner::spread(const Value& x) {
  const auto key = [&](const Value& y) {
    return std::tuple(y.node, y.output, b.origin.sublayer, b.origin.route);
  };
  const auto is_spread = [&](const Value& y) { return layout(y) == Layout::of({}); };
  std::vector<const Value*> views;
  const Value* base = &x;
  while (!is_spread(*base) && !spread_.contains(key(*base)) &&
         whole.nodes[base->node].op->role == Role::view) {
    views.push_back(std::exchange(base, &whole.nodes[base->node].inputs.front()));
  }
  if (!is_spread(*base) && !spread_.contains(key(*base))) spread_[key(*base)] = spread_base(*base);
  Value local = seen_as(
      *base, is_spread(*base) ? results_[base->node][base->output].value : spread_.at(key(*base)));
  for (; !views.empty(); views.pop_back()) {
    const Value& view = *views.back();
    const Node& node = whole.nodes[view.node];
    const NodeId id = b.add(*node.op, node.attributes, {local}, node.outputs).node;
    local = spread_[key(view)] = seen_as(view, b.graph.output(id, view.output));
  }
  return local;
}

Value Partitioner::spread_base(const Value& x) {
  const auto& [local, have] = results_[x.node][x.output];
  if (have.splits.empty()) {
    // A weight's partial gradients are summed once a step, not once a microbatch.
    const WeightUse* use = whole.nodes[x.node].weight_use();
    return use ? ops::weight(b, {use->weight, group}) : ops::vary(b, seen_as(x, local), group);
  }
  return whole.nodes[x.node].op->role == Role::batch ? local : gather(x);
}

Value Partitioner::gather(const Value& x) {
  const Value local = get(x);
  const NodeId first = b.graph.size();
  Value gathered = ops::join_slices(b, local, x.shape(), layout(x));
  for (NodeId id = first; id < b.graph.size(); ++id) b.graph.nodes[id].transient = true;
  return gathered;
}

std::vector<Split> Partitioner::choose_splits(const Node& node, const std::vector<Axes>& inputs,
                                              int summed) const {
  enum class Claim : uint8_t { weight, activation, tokens };
  std::vector<Split> chosen;
  const auto consider = [&](const Split& split, int number, const Shape& shape) {
    const auto same = std::ranges::find(chosen, number, &Split::axis);
    const bool fits = std::ranges::all_of(chosen, [&](const Split& other) {
      if (other.axis == number) return split.refines(other.on(split.axis), shape);
      return number != summed && other.axis != summed && are_separate(split.over, other.over);
    });
    if (fits) (same == chosen.end() ? chosen.emplace_back() : *same) = split.on(number);
  };
  for (const Claim claim : {Claim::weight, Claim::activation, Claim::tokens}) {
    if (claim == Claim::tokens && !chosen.empty()) break;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& x = node.inputs[i];
      for (const Split& split : layout(x).splits) {
        const Claim own = !split.origin        ? Claim::tokens
                          : whole.is_weight(x) ? Claim::weight
                                               : Claim::activation;
        const int number = inputs[i][split.axis];
        if (own == claim && number != unsplit) consider(split, number, x.shape());
      }
    }
  }
  return chosen;
}

Aligned Partitioner::take(const Node& node, const std::vector<Axes>& inputs,
                          std::vector<Split> splits) {
  Aligned aligned{.splits = std::move(splits)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    aligned.inputs.push_back(get(node.inputs[i], aligned.layout(inputs[i])));
  }
  return aligned;
}

Results Partitioner::map(const Node& node, const std::vector<Axes>& axes, bool keeps_zeros) {
  Aligned aligned = align(node, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value& x = node.inputs[i];
    Value& local = aligned.inputs[i];
    // At 1 the ops and their derivatives are finite, so the padding's gradient of 0 stays 0.
    if (!keeps_zeros && x.dtype() != DType::i32) {
      local = ops::fill_padding(b, local, x.shape(), aligned.layout(axes[i]), 1);
    }
    if (x.tensor.is_dense()) local = ops::dense(b, local);
  }
  const Layout layout = aligned.layout(axes[0]);
  std::vector<Tensor> outputs;
  for (const Tensor& output : node.outputs) {
    outputs.push_back(b.tensor(output.dtype, layout.local_shape(output.shape)));
  }
  const Value y = b.add(*node.op, node.attributes, std::move(aligned.inputs), outputs);
  return {{keeps_zeros ? y : ops::fill_padding(b, y, node.outputs[0].shape, layout, 0), layout}};
}

std::optional<Slice> Partitioner::blocks_of_tokens(const Shape& shape, int64_t blocks) const {
  Shape rows = whole.means[0].weights.shape();
  const int64_t count = count_elements(rows);
  rows.push_back(shape.back());
  const Slice slice{group, count / blocks / group.size * rows[2], count / blocks * rows[2]};
  const bool divides = count % (blocks * group.size) == 0 && unflatten(slice, rows, {});
  return divides ? std::optional(slice) : std::nullopt;
}

// Each rank gets a stretch of each block of tokens if they divide, since the collectives then need
// no copies. Otherwise it gets a stretch of each sample. Not varying, if the tensor has no row for
// each token.
Layout Partitioner::token_layout(const Shape& shape) const {
  Shape rows = whole.means[0].weights.shape();
  if (shape.empty() || count_elements(shape) != count_elements(rows) * shape.back()) return {};
  rows.push_back(shape.back());
  const Slice slice =
      blocks_of_tokens(shape, b.graph.mesh.tp_blocks).value_or(Split{1, group}.slice(rows));
  return unflatten(slice, shape, {}).value_or(Layout{});
}

// Each block costs a collective's latency and a product's last wave, which a smaller one would not
// repay.
int Partitioner::choose_blocks(const Value& term) const {
  constexpr int64_t least_block_bytes = int64_t{48} << 20;
  constexpr int most_blocks = 4;
  for (int blocks = most_blocks; blocks > 1; --blocks) {
    if (term.tensor.bytes() >= blocks * least_block_bytes && blocks_of_tokens(term.shape(), blocks))
      return blocks;
  }
  return 1;
}

Placed Partitioner::reduce(const Value& term, MeshAxis over) {
  if (is_tensor_parallel() && b.graph.mesh.tp_blocks == 0)
    b.graph.mesh.tp_blocks = choose_blocks(term);
  // Ranks that share a slice have equal terms.
  const double share = static_cast<double>(over.size) / group.size;
  const Value own = over == group ? term : ops::scale(b, term, share);
  const Layout rows =
      is_tensor_parallel() && whole.mesh.sequence_parallel ? token_layout(term.shape()) : Layout{};
  if (!rows.varying) return {ops::all_reduce(b, own, group), {}};
  split_tokens = true;
  return {ops::sum_to_slices(b, own, rows), rows};
}

void Partitioner::narrow(const Split& split, int32_t ways) {
  if (!split.origin || ways >= whole.weights[*split.origin].split->over.size) return;
  int32_t& fewest = narrowed.try_emplace(*split.origin, ways).first->second;
  fewest = std::gcd(fewest, ways);
}

}  // namespace ppl

#include "interp/compiler/meaning/build_state_graphs.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/variable_users.h"
#include "interp/compiler/meaning/call_on_shards.h"

namespace ppl {
namespace {

using kernel::Arithmetic;

// For nodes that run where a variable is. They share no constant with another's.
Builder builder_for(Graph& graph, JobKind job, VariableId variable = no_id) {
  Builder b(graph);
  b.job = job;
  b.origin.variable = variable;
  b.node_limit = std::numeric_limits<NodeId>::max();
  return b;
}

Value part_of(Value x, int64_t first, const Shape& shape) {
  x.offset = first;
  x.tensor = Tensor::dense(x.dtype(), shape);
  return x;
}

// In the form that call_on_shards() takes.
Value read_state(Builder& b, VariableId id, const Variable& weight) {
  const Shape& shape = b.graph.variable(id).shape;
  return shape == weight.shape ? ops::read(b, id) : ops::read(b, id, DType::f32, shape);
}

bool has_padding(const Variable& variable) {
  const TensorShard& shard = variable.shard;
  return variable.elements * shard.shards.size * shard.slice.over.size * shard.blocks.size >
         count_elements(variable.shape);
}

// Padding must stay zero, whatever an optimizer makes of it.
Value where_real(Builder& b, const Variable& like, const Value& x, const Value& otherwise) {
  if (!has_padding(like)) return x;
  return ops::where(b, ops::draw(b, {.stddev = 0, .mean = 1}, like), x, otherwise);
}

bool is_all_zeros(const TracedFunction& function) {
  static const kernel::Map zero = kernel::fill(0);
  return std::ranges::all_of(function.results, [&](const Value& x) {
    const auto* map = function.graph.nodes[function.graph.base(x).node].operation_if<kernel::Map>();
    return map && *map->program == *zero.program;
  });
}

// Collects conversions of variables from one layout to another. Those that the same sublayers use
// are on the same ranks under any cut, and go in one call.
class Buckets {
 public:
  Buckets(Graph& graph, const VariableUsers& sublayers) : graph_(graph), sublayers_(sublayers) {}

  // `used` is the one of the two that the microbatch uses.
  void add(Collective collective, VariableId used, VariableId from, VariableId to) {
    Bucket& bucket = buckets_[{sublayers_[used], collective.kind, collective.over}];
    bucket.used = used;
    bucket.ends.emplace_back(from, to);
  }

  void emit(JobKind job) {
    for (const auto& [key, bucket] : std::exchange(buckets_, {})) {
      const auto& [sublayers, kind, over] = key;
      Builder b = builder_for(graph_, job, bucket.used);
      std::vector<Value> tensors;
      for (const auto& [from, to] : bucket.ends) tensors.push_back(ops::read(b, from));
      tensors = ops::coalesced(b, {kind, over}, std::move(tensors));
      for (size_t i = 0; i < tensors.size(); ++i) ops::store(b, bucket.ends[i].second, tensors[i]);
    }
  }

 private:
  struct Bucket {
    VariableId used = no_id;
    std::vector<std::pair<VariableId, VariableId>> ends;
  };

  Graph& graph_;
  const VariableUsers& sublayers_;
  std::map<std::tuple<std::vector<int32_t>, Collective::Kind, MeshAxis>, Bucket> buckets_;
};

void add_collectives(Graph& graph, const ModelState& state, const VariableUsers& sublayers) {
  using enum Collective::Kind;
  Buckets gathers(graph, sublayers);
  Buckets over_replicas(graph, sublayers);
  Buckets over_others(graph, sublayers);
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    const WeightVariables& own = state.weights[id];
    if (own.copy != id)
      gathers.add({all_gather, graph.variable(own.copy).shard.shards}, id, own.copy, id);
    for (const auto& [accumulator, reduced] : own.gradients) {
      for (const MeshAxis group : graph.variable(accumulator).partial) {
        if (graph.mesh.is_of_replicas(group)) {
          over_replicas.add({reduced == accumulator ? all_reduce : reduce_scatter, group},
                            accumulator, accumulator, reduced);
        } else {
          over_others.add({all_reduce, group}, accumulator, reduced, reduced);
        }
      }
    }
  }
  gathers.emit(JobKind::gather_weights);
  over_replicas.emit(JobKind::reduce_gradients);
  over_others.emit(JobKind::finish_gradients);
}

using Weights = std::vector<WeightId>;

// Divides weights into groups for one kernel each. Those of a group are on the same ranks, since
// the same sublayers use them.
std::vector<Weights> group_weights(const Weights& weights, auto sublayers_of, auto go_together) {
  std::vector<Weights> groups;
  std::map<std::vector<int32_t>, std::vector<size_t>> by_sublayers;
  for (const WeightId id : weights) {
    std::vector<size_t>& candidates = by_sublayers[sublayers_of(id)];
    auto found = std::ranges::find_if(candidates, [&](size_t i) {
      return groups[i].size() < kernel::most_weights && go_together(groups[i][0], id);
    });
    if (found == candidates.end()) {
      found = candidates.insert(found, groups.size());
      groups.emplace_back();
    }
    groups[*found].push_back(id);
  }
  return groups;
}

// Every rank that has a weight adds up its gradients, and one of them measures the sum.
void measure(Graph& graph, const Weights& trained, const ModelState& state,
             const VariableUsers& sublayers) {
  const auto first_of = [&](WeightId id) { return state.weights[id].gradients[0]; };
  // A buffer's total is no gradient, but must be finite too.
  const auto share_of = [&](WeightId id) {
    const TensorShard& shard = graph.variable(first_of(id).reduced).shard;
    const int parts = shard.slice.over.size * shard.shards.size * shard.blocks.size;
    const int copies = graph.mesh.peers().size / parts;
    return graph.weights[id].is_buffer ? 0 : 1 / static_cast<float>(copies);
  };
  for (const Weights& group : group_weights(
           trained, [&](WeightId id) { return sublayers[first_of(id).accumulator]; },
           [&](WeightId a, WeightId b) { return share_of(a) == share_of(b); })) {
    std::vector<Value> sums;
    std::vector<VariableId> norms;
    for (const WeightId id : group) {
      Builder b = builder_for(graph, JobKind::measure_gradient, id);
      const WeightVariables& own = state.weights[id];
      Value& sum = sums.emplace_back(ops::read(b, first_of(id).reduced));
      for (size_t i = 1; i < own.gradients.size(); ++i) {
        const Value term = ops::read(b, own.gradients[i].reduced);
        sum = ops::store(b, first_of(id).reduced, ops::arithmetic(b, Arithmetic::add, sum, term));
      }
      norms.push_back(own.squared_norm);
    }
    Builder b = builder_for(graph, JobKind::measure_gradient, first_of(group[0]).accumulator);
    ops::sum_squares(b, std::move(sums), share_of(group[0]), std::move(norms));
  }
}

void agree(Graph& graph, const ModelState& state, double clip_norm) {
  Builder b = builder_for(graph, JobKind::measure_gradient);
  const Mesh& mesh = graph.mesh;
  ops::assign(b, state.own_signals, part_of(ops::read(b, state.inputs), 0, {step_input::count}));
  // The ranks that have the same tokens have the same terms.
  if (const int copies = mesh.peers().size / mesh.replicas().size; copies > 1)
    ops::store(b, state.own_means, ops::scale(b, ops::read(b, state.own_means), 1.0 / copies));
  Value totals = ops::read(b, state.totals);
  for (const Mesh::NamedAxis& axis : Mesh::axes) {
    if (axis.size != &Mesh::pp && mesh.*axis.size > 1)
      totals = ops::all_reduce(b, totals, mesh.axis(axis.size));
  }
  // Only one pipeline rank has a term of each, so this sum is exact.
  totals = mesh.pp > 1 ? ops::all_gather(b, totals, mesh.pipeline_axis())
                       : ops::reshape(b, totals, {1, -1});
  totals = ops::store(b, state.summed, ops::sum(b, totals, 0, 0, DType::f32));

  const auto losses = std::ranges::count_if(
      graph.means, [](const Mean& mean) { return mean.loss_weight.has_value(); });
  const Value squares =
      part_of(totals, graph.variable(state.own_means).elements, {std::ssize(graph.weights)});
  const Value norm =
      ops::gradient_norm(b, squares, part_of(totals, step_input::abort, {1 + losses}), clip_norm);
  ops::store(b, state.grad_norm, norm);
  ops::store(b, state.grad_scale, graph.output(norm.node, 1));
}

// Whether one kernel can update both weights.
bool share_kernel(const Weight& a, const Weight& b) {
  const auto& first = a.optimizer->fused;
  const auto& second = b.optimizer->fused;
  const auto is_second = [&]<typename Operation>(const Operation& operation) {
    if constexpr (requires { operation.weights; }) {
      const auto* other = std::get_if<Operation>(&*second);
      return other && *other == operation;
    }
    return false;
  };
  return first && second && std::visit(is_second, *first);
}

void run_fused(Builder& b, const Weights& group, const ModelState& state, const Value& scale,
               const Value& inputs) {
  std::vector operands{scale};
  std::vector<VariableId> variables;
  for (const WeightId id : group) {
    const Weight& weight = b.graph.weights[id];
    const WeightVariables& own = state.weights[id];
    operands.push_back(
        part_of(inputs, step_input::count + weight.first_scalar, {weight.optimizer->scalars}));
    variables.insert(variables.end(), {own.gradients[0].reduced, own.values});
    variables.insert(variables.end(), own.state.begin(), own.state.end());
    if (own.copy != own.values) variables.push_back(own.copy);
  }
  kernel::Operation kernel = b.graph.weights[group[0]].optimizer->fused.value();
  const auto count_weights = [&](auto& operation) {
    if constexpr (requires { operation.weights; })
      operation.weights = static_cast<int>(group.size());
  };
  std::visit(count_weights, kernel);
  ops::update_in_place(b, kernel, std::move(operands), std::move(variables));
}

void run_traced(Builder& b, const Weight& weight, const WeightVariables& own, const Value& scale,
                const Value& inputs) {
  const Variable& like = b.graph.variable(own.values);
  std::vector variables{own.values};
  variables.insert(variables.end(), own.state.begin(), own.state.end());
  std::vector<Value> old;
  for (const VariableId id : variables) old.push_back(read_state(b, id, like));

  const Value gradient = ops::read(b, own.gradients[0].reduced);
  const Value clipped =
      weight.is_buffer ? gradient : ops::arithmetic(b, Arithmetic::multiply, gradient, scale);
  std::vector arguments{old[0], clipped, inputs};
  arguments.insert(arguments.end(), old.begin() + 1, old.end());
  const Value updates = ops::is_finite(b, scale);
  std::vector<Value> results =
      call_on_shards(b, weight.optimizer->update, arguments, like, /*may_gather=*/true);
  for (size_t i = 0; i < variables.size(); ++i) {
    const Value result = where_real(b, b.graph.variable(variables[i]), results[i], old[i]);
    results[i] = ops::where(b, updates, result, old[i]);
  }
  if (own.copy != own.values) {
    variables.push_back(own.copy);
    results.push_back(ops::cast(b, results[0], b.graph.precision));
  }
  for (size_t i = 0; i < variables.size(); ++i) ops::assign(b, variables[i], results[i]);
}

void optimize(Graph& graph, const Weights& group, const ModelState& state) {
  Builder b = builder_for(graph, JobKind::update, group[0]);
  const Value scale = ops::read(b, state.grad_scale, DType::f32, {});
  const Value inputs = ops::read(b, state.inputs);
  const bool is_fused = graph.weights[group[0]].optimizer->fused.has_value();
  if (is_fused) {
    run_fused(b, group, state, scale, inputs);
  } else {
    run_traced(b, graph.weights[group[0]], state.weights[group[0]], scale, inputs);
  }
  for (const WeightId id : group) {
    const WeightVariables& own = state.weights[id];
    for (const auto& [accumulator, reduced] : own.gradients) {
      if (!is_fused || accumulator != own.gradients[0].reduced) ops::clear(b, accumulator);
    }
  }
}

}  // namespace

Graph build_initialize(Graph graph, const ModelState& state) {
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    const std::optional<kernel::RandomNormal>& initializer = graph.weights[id].initializer;
    if (!initializer) continue;
    Builder b = builder_for(graph, JobKind::update, id);
    const VariableId values = state.weights[id].values;
    ops::store(b, values, ops::draw(b, *initializer, graph.variable(values)));
  }
  return graph;
}

Graph build_setup(Graph graph, const ModelState& state, const Graph& microbatch) {
  for (const Node& node : microbatch.nodes) {
    if (node.op->role != Role::constant) continue;
    Node& constant = graph.nodes.emplace_back(node);
    constant.job = JobKind::update;
    constant.origin = {.variable = node.stored_in[0]};
  }
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    Builder b = builder_for(graph, JobKind::update, id);
    const WeightVariables& own = state.weights[id];
    if (own.copy != own.values) ops::assign(b, own.copy, ops::read(b, own.values));
    if (own.state.empty()) continue;
    const OptimizerRule& rule = *graph.weights[id].optimizer;
    if (is_all_zeros(rule.start)) continue;  // As the arena is.
    const std::vector<Value> starts =
        call_on_shards(b, rule.start, {ops::read(b, own.values)}, graph.variable(own.values),
                       /*may_gather=*/false);
    for (size_t i = 0; i < starts.size(); ++i) {
      const Value zero = ops::constant(b, 0, DType::f32, {});
      ops::assign(b, own.state[i], where_real(b, graph.variable(own.state[i]), starts[i], zero));
    }
  }
  return graph;
}

Graph build_update(Graph graph, const ModelState& state, const Graph& microbatch,
                   double clip_norm) {
  Weights trained;
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    if (!state.weights[id].gradients.empty()) trained.push_back(id);
  }
  graph.nodes.reserve(12 * trained.size());
  const VariableUsers sublayers = find_variable_sublayers(microbatch);
  add_collectives(graph, state, sublayers);
  measure(graph, trained, state, sublayers);
  agree(graph, state, clip_norm);
  for (const Weights& group : group_weights(
           trained, [&](WeightId id) { return sublayers[id]; },
           [&](WeightId a, WeightId b) {
             return share_kernel(graph.weights[a], graph.weights[b]);
           })) {
    optimize(graph, group, state);
  }
  Builder b = builder_for(graph, JobKind::update);
  ops::clear(b, state.totals);
  return graph;
}

}  // namespace ppl

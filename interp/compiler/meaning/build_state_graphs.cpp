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
  return variable.elements * shard.shards.size * shard.slice.over.size >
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

void add_collectives(Graph& graph, const ModelState& state, const Graph& microbatch) {
  using enum Collective::Kind;
  const VariableUsers sublayers = find_variable_sublayers(microbatch);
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

// Every rank that has the weight adds up its gradients, and one of them measures the sum.
void measure(Graph& graph, WeightId id, const WeightVariables& own) {
  Builder b = builder_for(graph, JobKind::measure_gradient, id);
  const auto [accumulator, first] = own.gradients[0];
  Value sum = ops::read(b, first);
  for (size_t i = 1; i < own.gradients.size(); ++i) {
    const Value term = ops::read(b, own.gradients[i].reduced);
    sum = ops::store(b, first, ops::arithmetic(b, Arithmetic::add, sum, term));
  }
  b.origin.variable = accumulator;
  const TensorShard& shard = graph.variable(first).shard;
  const int copies = graph.mesh.peers().size / shard.slice.over.size / shard.shards.size;
  ops::store(b, own.squared_norm, ops::sum_squares(b, sum, 1 / static_cast<float>(copies)));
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

void run_fused(Builder& b, const Weight& weight, const WeightVariables& own, const Value& scale,
               const Value& inputs) {
  std::vector variables{own.gradients[0].reduced, own.values};
  variables.insert(variables.end(), own.state.begin(), own.state.end());
  if (own.copy != own.values) variables.push_back(own.copy);
  const OptimizerRule& rule = *weight.optimizer;
  const Value scalars = part_of(inputs, step_input::count + weight.first_scalar, {rule.scalars});
  ops::update_in_place(b, rule.fused.value(), {scale, scalars}, std::move(variables));
}

void run_traced(Builder& b, const Weight& weight, const WeightVariables& own, const Value& scale,
                const Value& inputs) {
  const Variable& like = b.graph.variable(own.values);
  std::vector variables{own.values};
  variables.insert(variables.end(), own.state.begin(), own.state.end());
  std::vector<Value> old;
  for (const VariableId id : variables) old.push_back(read_state(b, id, like));

  const Value gradient = ops::read(b, own.gradients[0].reduced);
  std::vector arguments{old[0], ops::arithmetic(b, Arithmetic::multiply, gradient, scale), inputs};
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

void optimize(Graph& graph, WeightId id, const ModelState& state) {
  Builder b = builder_for(graph, JobKind::update, id);
  const Weight& weight = graph.weights[id];
  const WeightVariables& own = state.weights[id];
  const Value scale = ops::read(b, state.grad_scale, DType::f32, {});
  const bool is_fused = weight.optimizer->fused.has_value();
  (is_fused ? run_fused : run_traced)(b, weight, own, scale, ops::read(b, state.inputs));
  for (const auto& [accumulator, reduced] : own.gradients) {
    if (!is_fused || accumulator != own.gradients[0].reduced) ops::clear(b, accumulator);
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
  std::vector<WeightId> trained;
  for (WeightId id = 0; id < std::ssize(graph.weights); ++id) {
    if (!state.weights[id].gradients.empty()) trained.push_back(id);
  }
  graph.nodes.reserve(12 * trained.size());
  add_collectives(graph, state, microbatch);
  for (const WeightId id : trained) measure(graph, id, state.weights[id]);
  agree(graph, state, clip_norm);
  for (const WeightId id : trained) optimize(graph, id, state);
  Builder b = builder_for(graph, JobKind::update);
  ops::clear(b, state.totals);
  return graph;
}

}  // namespace ppl

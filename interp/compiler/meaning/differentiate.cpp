#include "interp/compiler/meaning/differentiate.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl {
namespace {

class Differentiator {
 public:
  explicit Differentiator(Graph& graph)
      : graph_(graph), b_(graph), trained_(graph.find_trained()), gradients_(graph.size()) {
    b_.job = JobKind::input;
  }

  void run() {
    const NodeId last = graph_.size() - 1;
    const auto trains = [&](const Mean& mean) {
      return mean.loss_weight && trained_[mean.values.node];
    };
    if (graph_.means[0].loss_weight && std::ranges::none_of(graph_.means, trains)) {
      b_.origin = graph_.nodes[graph_.means[0].weights.node].origin;
      throw b_.error("there is nothing to train: the loss depends on no weight that isn't frozen");
    }
    for (WeightId id = 0; id < std::ssize(graph_.weights); ++id)
      variables_.push_back(graph_.variable_like(id, Variable::Kind::weights, graph_.dtype_of(id)));
    std::multimap<NodeId, size_t> means;  // By the node after which they are known.
    for (const Mean& mean : graph_.means) {
      means.emplace(std::max(mean.values.node, mean.weights.node), means.size());
      variables_.push_back({.name = mean.name, .elements = mean.width});
    }

    for (NodeId id = last; id >= 0; --id) {
      for (auto mean = means.lower_bound(id); mean != means.upper_bound(id); ++mean)
        add_up(mean->second);
      if (ops::tallied_by(graph_.nodes[id]) != no_id) add_tally(id);
      if (!gradients_[id].empty()) step_back(id);
    }
    graph_.variables = std::make_shared<const std::vector<Variable>>(std::move(variables_));
  }

 private:
  void add_up(size_t index) {
    const auto& [name, per_sample, loss_weight, values, weights, width, counts_rows] =
        graph_.means[index];
    b_.origin = graph_.nodes[counts_rows ? values.node : weights.node].origin;
    // A target that doesn't count may have an infinite loss, if the model rules its token out.
    Shape padded = weights.shape();
    padded.resize(values.axes(), 1);
    const Value terms = ops::arithmetic(b_, kernel::Arithmetic::multiply_no_nan, values,
                                        ops::reshape(b_, weights, padded));
    ops::accumulate(b_, terms, graph_.accumulator_of_mean(index),
                    width > 1 ? Shape{width} : Shape{});
    if (loss_weight && trained_[values.node])
      contribute(values, loss_weight == 1 ? weights : ops::scale(b_, weights, *loss_weight));
  }

  void add_tally(NodeId id) {
    const WeightId buffer = ops::tallied_by(graph_.nodes[id]);
    b_.origin = graph_.nodes[id].origin;
    ops::accumulate(b_, graph_.output(id), accumulator_for({buffer}), graph_.weights[buffer].shape);
  }

  DType gradient_dtype(const Value& x) const {
    return graph_.is_weight(x) ? DType::f32 : x.dtype();
  }

  void step_back(NodeId id) {
    const Node node = graph_.nodes[id];  // A copy, since the list grows.
    b_.origin = node.origin;
    b_.origin.forward = id;

    Backward call{.node = node, .gradients = std::move(gradients_[id])};
    for (int32_t i = 0; i < std::ssize(node.outputs); ++i)
      call.outputs.push_back(graph_.output(id, i));
    for (const Value& x : node.inputs) {
      call.wanted.push_back(trained_[x.node] ? std::optional(gradient_dtype(x)) : std::nullopt);
    }
    const Gradients gradients = node.op->gradient(b_, call);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!call.wanted[i]) continue;
      // Where a gradient leaves a route's rows, it must be that of all the rounds.
      const Node& source = graph_.nodes[node.inputs[i].node];
      const bool stays = source.origin.route == node.origin.route && !source.weight_use();
      b_.origin.route = stays ? node.origin.route : no_route;
      contribute(node.inputs[i], gradients.at(i).value());
    }
  }

  // The add belongs to the reader that is being stepped through, so a stage sums what it can
  // before it sends anything.
  void contribute(const Value& x, Value dx) {
    if (dx.shape() != x.shape()) {
      throw InternalError("differentiate: a gradient of shape {} for a tensor of shape {}",
                          describe(dx.shape()), describe(x.shape()));
    }
    lay_out_like(x, dx);
    if (const WeightUse* use = graph_.nodes[x.node].weight_use()) {
      accumulate(dx, *use);
      return;
    }
    if (!graph_.is_weight(x)) dx = ops::cast(b_, dx, x.dtype());
    gradients_[x.node].resize(graph_.nodes[x.node].outputs.size());
    std::optional<Value>& sum = gradients_[x.node][x.output];
    sum = sum ? ops::arithmetic(b_, kernel::Arithmetic::add, *sum, dx, gradient_dtype(x)) : dx;
    lay_out_like(x, *sum);
  }

  void lay_out_like(const Value& x, const Value& dx) {
    const auto& layouts = graph_.nodes[x.node].layouts;
    if (x.output < std::ssize(layouts)) note_layout(graph_, dx, layouts[x.output]);
  }

  // In the sublayer that makes the gradient, so that no cut can come between the two.
  void accumulate(Value gradient, WeightUse use) {
    const int32_t sublayer = b_.origin.sublayer;
    const Node& source = graph_.nodes[graph_.base(gradient).node];
    if (source.op->role == Role::compute) b_.origin.sublayer = source.origin.sublayer;
    const VariableId sum = accumulator_for(use);
    if (variables_[sum].is_sharded()) {
      gradient = ops::reduce_scatter(b_, ops::cast(b_, gradient, DType::f32),
                                     variables_[sum].shard.shards);
      graph_.nodes[gradient.node].of_zero = true;
    }
    ops::accumulate(b_, gradient, sum, gradient.shape());
    b_.origin.sublayer = sublayer;
  }

  // Uses that may be on different stages have an accumulator each, since the order of one sum would
  // depend on the schedule.
  VariableId accumulator_for(WeightUse use) {
    const auto [entry, fresh] = accumulators_.try_emplace(
        {use.weight, use.partial, b_.origin.sublayer}, static_cast<VariableId>(variables_.size()));
    if (!fresh) return entry->second;
    Variable& sum = variables_.emplace_back(
        graph_.variable_like(use.weight, Variable::Kind::gradients, DType::f32));
    sum.name += ":gradient";
    // It is still to be summed over the axes on which the use varies, less those that split it.
    for (const MeshAxis axis : {use.partial, graph_.replicas_of(use.weight)}) {
      if (axis.size > 1 && axis != sum.shard.shards) sum.partial.push_back(axis);
    }
    return entry->second;
  }

  Graph& graph_;
  Builder b_;
  std::vector<bool> trained_;
  std::vector<Gradients> gradients_;  // Of each forward node's outputs, so far.
  std::vector<Variable> variables_;
  std::map<std::tuple<WeightId, MeshAxis, int32_t>, VariableId> accumulators_;
};

}  // namespace

Graph differentiate(Graph graph) {
  graph.nodes.reserve(4 * graph.nodes.size());  // Moving nodes would take a tenth of the planning.
  Differentiator(graph).run();
  return graph;
}

}  // namespace ppl

#include "interp/compiler/meaning/differentiate.h"

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/partitioner.h"

namespace ppl {
namespace {

class Differentiator {
 public:
  explicit Differentiator(Graph& graph)
      : graph_(graph), b_(graph), trained_(graph.find_trained()), gradients_(graph.size()) {
    b_.part = JobKind::input;
  }

  void run() {
    const NodeId last = graph_.size() - 1;
    const Value& losses = graph_.token_losses;
    b_.origin = graph_.nodes[graph_.token_weights.node].origin;
    if (!trained_[losses.node]) {
      throw b_.error("there is nothing to train: the loss depends on no weight that isn't frozen");
    }
    // A target that doesn't count may have an infinite loss, if the model rules its token out.
    const auto multiply = kernel::Arithmetic::multiply_no_nan;
    ops::accumulate(b_, ops::arithmetic(b_, multiply, losses, graph_.token_weights), {});
    contribute(losses, graph_.token_weights);

    for (NodeId id = last; id >= 0; --id) {
      if (!gradients_[id].empty()) step_back(id);
    }
  }

 private:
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
      if (call.wanted[i]) contribute(node.inputs[i], gradients.at(i).value());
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
    if (graph_.mesh.shards_gradients()) {
      gradient =
          ops::reduce_scatter(b_, ops::cast(b_, gradient, DType::f32), graph_.mesh.data_axis());
    }
    ops::accumulate(b_, gradient, use);
    b_.origin.sublayer = sublayer;
  }

  Graph& graph_;
  Builder b_;
  std::vector<bool> trained_;
  std::vector<Gradients> gradients_;  // Of each forward node's outputs, so far.
};

}  // namespace

Graph differentiate(Graph graph) {
  Differentiator(graph).run();
  return graph;
}

}  // namespace ppl

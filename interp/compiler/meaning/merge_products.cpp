// With y_i = x W_i^T, let W be the W_i one above another, and dy the dy_i side by side. Then
// dx = dy W, which needs no adds, and dW = dy^T x.

#include "interp/compiler/meaning/merge_products.h"

#include <algorithm>
#include <span>
#include <utility>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/rewriter.h"
#include "kernels/map.h"

namespace ppl {
namespace {

// A product, and the nodes that belong to it.
struct Linear {
  NodeId forward = no_id;
  NodeId weight = no_id;
  NodeId dx = no_id;
  NodeId dx_sum = no_id;           // The last of the adds that dx goes through.
  NodeId dweight = no_id;          // Unless the weight is frozen.
  VariableId accumulator = no_id;  // If that is added to one as it is.
  int64_t columns = 0;
};

Value transposed(Value x) {
  std::ranges::reverse(x.tensor.shape);
  std::ranges::reverse(x.tensor.strides);
  return x;
}

class Merger {
 public:
  explicit Merger(Graph& graph)
      : nodes_(graph), variables_(*graph.variables), leaves_(graph.weights.size()) {
    for (const Node& node : graph.nodes) {
      if (const WeightUse* use = node.weight_use()) ++leaves_[use->weight];
    }
  }

  void run() {
    std::vector<std::vector<Linear>> groups;
    auto first_of_sublayer = groups.size();
    int32_t sublayer = no_id;
    for (NodeId id = 0; id < nodes_.graph.size(); ++id) {
      const std::optional<Linear> linear = find_linear(id);
      if (!linear) continue;
      if (std::exchange(sublayer, nodes_[id].origin.sublayer) != nodes_[id].origin.sublayer)
        first_of_sublayer = groups.size();
      const auto candidates = std::span(groups).subspan(first_of_sublayer);
      const auto group = std::ranges::find_if(candidates, [&](const std::vector<Linear>& others) {
        return others.size() + 1 < max_operands && go_together(others[0], *linear);
      });
      (group == candidates.end() ? groups.emplace_back() : *group).push_back(*linear);
    }
    for (const std::vector<Linear>& group : groups) {
      if (group.size() > 1 && repays(group)) merge(group);
    }
    nodes_.finish();
    nodes_.graph.variables = std::make_shared<const std::vector<Variable>>(std::move(variables_));
  }

 private:
  bool is_bare_product(NodeId id) const {
    const auto* op = nodes_[id].operation_if<kernel::Matmul>();
    return op && !op->accumulate && op->epilogue == kernel::Epilogue::none;
  }

  // Neither an alignment nor ZeRO may put padding after the weight.
  bool can_join(NodeId leaf) const {
    constexpr int64_t aligned_elements = 128;
    const WeightUse* use = nodes_[leaf].weight_use();
    if (!use || leaves_[use->weight] > 1) return false;
    const int64_t elements = nodes_[leaf].outputs[0].elements();
    const Mesh& mesh = nodes_.graph.mesh;
    return elements % aligned_elements == 0 &&
           (mesh.zero == 0 || elements % mesh.replicas().size == 0);
  }

  std::optional<Linear> find_linear(NodeId id) const {
    const Node& node = nodes_[id];
    if (node.job != JobKind::forward || !node.operation_if<kernel::Matmul>()) return std::nullopt;
    const Value& w = node.inputs[1];
    if (w.axes() != 2 || !can_join(w.node) || !are_same(transposed(w), nodes_.graph.output(w.node)))
      return std::nullopt;
    const std::vector<NodeId> readers = nodes_.readers(w.node);
    if (readers.size() != 2) return std::nullopt;
    Linear linear{.forward = id, .weight = w.node, .dx = readers[1], .columns = w.shape()[1]};
    if (!is_bare_product(linear.dx) || nodes_[linear.dx].origin.forward != id ||
        !are_same(nodes_[linear.dx].inputs[1], transposed(w))) {
      return std::nullopt;
    }
    linear.dx_sum = last_add_of(linear.dx);
    if (nodes_.graph.weights[weight_of(linear)].frozen) return linear;

    const Value& dy = dy_of(linear);
    for (const NodeId reader : nodes_.readers(dy.node, dy.output)) {
      if (is_bare_product(reader) && nodes_[reader].origin.forward == id &&
          are_same(nodes_[reader].inputs[0], transposed(dy))) {
        linear.dweight = reader;
      }
    }
    const NodeId next = linear.dweight == no_id ? no_id : nodes_.sole_reader(linear.dweight);
    if (next == no_id) return std::nullopt;
    linear.accumulator = nodes_[next].accumulator;
    return linear;
  }

  NodeId last_add_of(NodeId id) const {
    const NodeId next = nodes_.sole_reader(id);
    if (next == no_id) return id;
    const Node& sum = nodes_[next];
    const auto is_like_sum = [&](const Value& x) {
      return x.tensor.is_dense() && x.dtype() == sum.outputs[0].dtype;
    };
    const bool adds = is_plain_add(sum) && sum.origin.sublayer == nodes_[id].origin.sublayer &&
                      std::ranges::all_of(sum.inputs, is_like_sum);
    return adds ? last_add_of(next) : id;
  }

  WeightId weight_of(const Linear& linear) const { return nodes_[linear.weight].variable_of(0); }
  const Value& dy_of(const Linear& linear) const { return nodes_[linear.dx].inputs[0]; }

  bool go_together(const Linear& a, const Linear& b) const {
    const auto share_input = [&](NodeId Linear::*node, size_t input) {
      return are_same(nodes_[a.*node].inputs[input], nodes_[b.*node].inputs[input]);
    };
    if (nodes_[a.forward].outputs[0].dtype != nodes_[b.forward].outputs[0].dtype) return false;
    if (a.dx_sum != b.dx_sum || !share_input(&Linear::forward, 0)) return false;
    if (a.dweight == no_id || b.dweight == no_id) return a.dweight == b.dweight;
    if (a.accumulator == no_id || b.accumulator == no_id)
      return a.accumulator == b.accumulator && share_input(&Linear::dweight, 1);
    return variables_[a.accumulator].partial == variables_[b.accumulator].partial &&
           share_input(&Linear::dweight, 1);
  }

  static int64_t count_columns(const std::vector<Linear>& group) {
    int64_t columns = 0;
    for (const Linear& linear : group) columns += linear.columns;
    return columns;
  }

  NodeId last_source(const std::vector<Linear>& group) const {
    NodeId last = 0;
    for (const Linear& linear : group) last = std::max(last, dy_of(linear).node);
    return last;
  }

  // Whether a node that reads a dy can read it from among the others instead.
  bool can_follow(NodeId reader, const Value& dy, NodeId last_source) const {
    const auto is_matrix = [&](const Value& x) {
      return x.node != dy.node || x.output != dy.output || are_same(x, dy) ||
             are_same(x, transposed(dy));
    };
    const auto* op = nodes_[reader].operation_if<kernel::Matmul>();
    return op && op->epilogue == kernel::Epilogue::none && reader > last_source &&
           std::ranges::all_of(nodes_[reader].inputs, is_matrix);
  }

  // Each product that goes saves five passes over a tensor like x. Putting the dy side by side
  // takes two over them, unless the kernel that makes them can write them there.
  bool repays(const std::vector<Linear>& group) const {
    const int64_t depth = nodes_[group[0].forward].inputs[0].shape()[1];
    if (2 * count_columns(group) <= 5 * (std::ssize(group) - 1) * depth) return true;
    return std::ranges::all_of(group, [&, last = last_source(group)](const Linear& linear) {
      const Value& dy = dy_of(linear);
      const auto leaves_it = [&](NodeId reader) {
        return reader == linear.dx || reader == linear.dweight || can_follow(reader, dy, last);
      };
      const Node& source = nodes_[dy.node];
      return (source.operation_if<kernel::Map>() || source.operation_if<kernel::Rope>() ||
              source.operation_if<kernel::AttentionGrad>()) &&
             std::ranges::all_of(nodes_.readers(dy.node, dy.output), leaves_it);
    });
  }

  void merge(const std::vector<Linear>& group) {
    const Value weights = join_weights(group);
    const Value dy = join_gradients(group);
    if (group[0].dweight != no_id) merge_weight_gradients(group, dy);
    merge_input_gradients(group, dy, weights);
  }

  Value join_weights(const std::vector<Linear>& group) {
    Node joined = nodes_[group[0].weight];
    const int64_t depth = joined.outputs[0].shape[1];
    const int64_t columns = count_columns(group);
    joined.origin.sublayer = nodes_[group[0].forward].origin.sublayer;
    joined.outputs[0].shape[0] = columns;
    for (const Linear& linear : group) joined.inputs.push_back(nodes_.graph.output(linear.weight));
    nodes_.graph.nodes.push_back(std::move(joined));
    const Value weights = nodes_.graph.output(nodes_.adopt());

    const bool are_ranges = depth % 8 == 0 && std::ranges::all_of(group, [&](const Linear& linear) {
                              return is_bare_product(linear.forward) &&
                                     linear.columns % kernel::Matmul::range_columns == 0;
                            });
    int64_t first = 0;
    for (size_t i = 0; i < group.size(); first += group[i++].columns) {
      Node product = nodes_[group[i].forward];
      product.inputs[1].node = weights.node;
      product.inputs[1].offset = first * depth;
      if (are_ranges) product.attributes = kernel::Matmul{.whole_columns = columns};
      nodes_.replace(group[i].forward, std::move(product));
      if (i > 0) put_after(weight_of(group[i - 1]), weight_of(group[i]));
    }
    return weights;
  }

  void put_after(VariableId first, VariableId second) {
    if (first != no_id && !variables_[first].is_sharded()) variables_[first].next = second;
  }

  Value join_gradients(const std::vector<Linear>& group) {
    std::vector<Value> parts;
    for (const Linear& linear : group) parts.push_back(dy_of(linear));
    const NodeId last = last_source(group);
    Builder b(nodes_.graph);
    b.origin = nodes_[group[0].dx].origin;
    b.job = JobKind::input;
    const Value dy = ops::concat(b, parts, 1);
    nodes_.adopt();

    // Other products, such as LoRA's, then leave the parts to the concat alone.
    int64_t first = 0;
    for (const Value& part : parts) {
      const Value range{dy.node, 0, {dy.dtype(), part.shape(), dy.tensor.strides}, first};
      first += part.shape()[1];
      for (const NodeId reader : nodes_.readers(part.node, part.output)) {
        if (!can_follow(reader, part, last)) continue;
        for (size_t i = 0; i < 2; ++i) {
          const Value& x = nodes_[reader].inputs[i];
          if (x.node == part.node && x.output == part.output)
            nodes_.set_input(reader, i, are_same(x, part) ? range : transposed(range));
        }
      }
    }
    return dy;
  }

  void merge_weight_gradients(const std::vector<Linear>& group, const Value& dy) {
    const NodeId at = group[0].dweight;
    Node merged = nodes_[at];
    merged.inputs[0] = transposed(dy);
    merged.outputs[0].shape[0] = dy.shape()[1];
    std::vector<NodeId> members;
    Value rows{at};
    for (size_t i = 0; i < group.size(); ++i) {
      members.push_back(group[i].dweight);
      nodes_.move_readers(members[i], 0, rows);
      rows.offset += nodes_[members[i]].outputs[0].elements();
      if (i > 0) put_after(group[i - 1].accumulator, group[i].accumulator);
    }
    nodes_.merge(at, members, {}, std::move(merged));
  }

  // The merged product takes the place of the first one's in the sum, and the others drop out.
  void merge_input_gradients(const std::vector<Linear>& group, const Value& dy,
                             const Value& weights) {
    const NodeId at = group[0].dx;
    std::vector members{at};
    for (const Linear& linear : std::span(group).subspan(1)) {
      const NodeId sum = nodes_.sole_reader(linear.dx);
      const std::vector<Value>& terms = nodes_[sum].inputs;
      nodes_.move_readers(sum, 0, terms[terms[0].node == linear.dx ? 1 : 0]);
      nodes_.remove(sum);
      members.push_back(linear.dx);
    }
    Node merged = nodes_[at];
    merged.inputs = {dy, weights};
    nodes_.merge(at, members, {}, std::move(merged));
  }

  Rewriter nodes_;
  std::vector<Variable> variables_;
  std::vector<int> leaves_;  // That read each weight.
};

}  // namespace

Graph merge_products(Graph graph) {
  Merger(graph).run();
  return graph;
}

}  // namespace ppl

#include "interp/compiler/jobs/fuse.h"

#include <algorithm>
#include <utility>

#include "interp/compiler/graph/rewriter.h"
#include "interp/compiler/jobs/fuse_columns.h"
#include "interp/compiler/jobs/fuse_elementwise.h"
#include "interp/compiler/jobs/split_backward.h"
#include "kernels/map.h"

namespace ppl {
namespace {

using kernel::NormGrad;

bool is_dense_add(const Node& node) {
  return is_plain_add(node) && node.inputs[0].tensor.is_dense() && node.inputs[1].tensor.is_dense();
}

// What `add_epilogues` has left of a bias's add only names the product's result.
void drop_copy(Rewriter& nodes, NodeId id) {
  static const kernel::Map copy = kernel::copy();
  const Node& node = nodes[id];
  if (!is_plain(node, copy)) return;
  const Value& x = node.inputs[0];
  const NodeId from = x.node;
  const auto* product = nodes[from].operation_if<kernel::Matmul>();
  if (!product || product->epilogue != kernel::Epilogue::bias || x.tensor != node.outputs[0] ||
      nodes[from].stage != node.stage) {
    return;
  }
  nodes.move_readers(id, 0, x);
  if (node.replay && (!nodes[from].replay || nodes[from].fusion)) return nodes.remove(id);
  nodes.merge(from, {from, id}, {id}, nodes[from]);
}

// accumulate(gradient) becomes the gradient's own kernel, adding in place. The two are always in
// one stage and one part, so this happens in every plan. A merged product adds to all the
// accumulators that follow the first.
void add_in_place(Rewriter& nodes, NodeId id) {
  const Node& node = nodes[id];
  if (node.accumulator == no_id || !node.operation_if<kernel::Sum>()) return;
  const Value& x = node.inputs[0];
  const NodeId from = x.node;
  const Node& source = nodes[from];
  const bool is_merged = nodes.graph.variable(node.accumulator).next != no_id && x.offset == 0;
  const auto* operation = std::get_if<kernel::Operation>(&source.attributes);
  if (!operation || source.job == JobKind::forward || source.stage != node.stage ||
      source.job != node.job || source.outputs.size() != 1 ||
      source.outputs[0].dtype != DType::f32 || x.elements() != node.outputs[0].elements() ||
      (!is_merged && nodes.sole_reader(from) != id)) {
    return;
  }
  const auto* product = source.operation_if<kernel::Matmul>();
  const auto* norm = source.operation_if<NormGrad>();
  if ((product && product->epilogue != kernel::Epilogue::none) || (norm && norm->of_input)) return;

  Node fused = source;
  std::visit(
      [&](auto& kernel) {
        if constexpr (requires { kernel.accumulate; }) {
          kernel.accumulate = true;
          fused.accumulator = node.accumulator;
        }
      },
      std::get<kernel::Operation>(fused.attributes));
  if (fused.accumulator == no_id) return;
  for (const NodeId reader : nodes.readers(from)) nodes.remove(reader);
  nodes.remove(from);
  nodes.replace(id, std::move(fused));
}

// The residual branch's gradient is added as the norm's input gradient is stored.
void add_after_norm(Rewriter& nodes, NodeId id) {
  const Node& node = nodes[id];
  if (!is_dense_add(node)) return;
  for (const size_t i : {0, 1}) {
    const NodeId from = node.inputs[i].node;
    const Node& source = nodes[from];
    const auto* grad = source.operation_if<NormGrad>();
    const Value& addend = node.inputs[1 - i];
    if (!grad || !grad->of_input || grad->adds || !in_one_job(source, node) ||
        nodes.sole_reader(from) != id || addend.tensor != source.outputs[0] ||
        node.outputs != source.outputs) {
      continue;
    }
    Node fused = source;
    std::get<NormGrad>(std::get<kernel::Operation>(fused.attributes)).adds = true;
    fused.inputs.push_back(addend);
    nodes.remove(from);
    return nodes.replace(id, std::move(fused));
  }
}

// The gradients of a norm's weight and bias are summed as its input's gradient reads the rows.
// One that `split_variants_alike` will move to W stays apart.
void join_norm_grads(Rewriter& nodes, NodeId id, const std::vector<bool>& late) {
  const auto* own = nodes[id].operation_if<NormGrad>();
  if (!own || !own->of_input) return;
  Node fused = nodes[id];
  NormGrad op = *own;
  std::vector members{id};
  const std::vector<NodeId> siblings = nodes.readers(fused.inputs[0].node, fused.inputs[0].output);
  for (bool NormGrad::*const wanted : {&NormGrad::of_weight, &NormGrad::of_bias}) {
    const auto found = std::ranges::find_if(siblings, [&](NodeId sibling) {
      const Node& other = nodes[sibling];
      const auto* grad = other.operation_if<NormGrad>();
      const bool moves =
          other.accumulator != no_id && late[other.accumulator] && other.job != JobKind::weight;
      return grad && !moves && grad->*wanted && !grad->of_input && grad->by == op.by &&
             (op.sums() == 0 || grad->accumulate == op.accumulate) && !other.adds_to_input &&
             in_one_job(other, fused) &&
             std::equal(other.inputs.begin(), other.inputs.end(), fused.inputs.begin(), are_same);
    });
    if (found == siblings.end()) continue;
    const Node& other = nodes[*found];
    op.*wanted = true;
    op.accumulate = other.operation<NormGrad>().accumulate;
    if (op.accumulate)
      fused.stored_in.push_back(std::exchange(fused.accumulator, other.accumulator));
    nodes.move_readers(*found, 0, {id, static_cast<int32_t>(fused.outputs.size())});
    fused.outputs.push_back(other.outputs[0]);
    members.push_back(*found);
  }
  if (members.size() == 1) return;
  fused.attributes = op;
  nodes.merge(id, members, members, std::move(fused));
}

// A norm adds the residual as it first reads a row.
void add_before_norm(Rewriter& nodes, NodeId id) {
  const Node& node = nodes[id];
  const auto* norm = node.operation_if<kernel::Norm>();
  if (!norm) return;
  const Value& x = node.inputs[0];
  const NodeId from = x.node;
  const Node& sum = nodes[from];
  const auto is_at_hand = [&](const Value& vector) {
    return vector.node < from || nodes[vector.node].op->role != Role::compute;
  };
  if (!is_dense_add(sum) || !in_one_job(sum, node) || x.tensor != sum.outputs[0] ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_at_hand)) {
    return;
  }
  Node fused = node;
  fused.attributes = kernel::Norm{norm->by, true};
  fused.inputs[0] = sum.inputs[0];
  fused.inputs.push_back(sum.inputs[1]);
  fused.outputs.push_back(sum.outputs[0]);
  if (!fused.layouts.empty()) fused.layouts.push_back(fused.layouts[0]);
  nodes.merge(id, {from, id}, {id, from}, std::move(fused));
  nodes.move_readers(from, 0, {id, 1});
}

// Tries each rule in turn on all the nodes.
template <typename... Rules>
Graph rewrite(Graph graph, const Rules&... rules) {
  Rewriter nodes(graph);
  const auto apply = [&](const auto& rule) {
    for (NodeId id = 0; id < graph.size(); ++id) rule(nodes, id);
  };
  (apply(rules), ...);
  nodes.finish();
  return graph;
}

}  // namespace

Graph fuse(Graph graph) {
  const auto join_norms = [late = find_late_sums(graph)](Rewriter& nodes, NodeId id) {
    join_norm_grads(nodes, id, late);
  };
  graph = rewrite(std::move(graph), drop_copy, add_in_place, add_after_norm, join_norms);
  graph = fuse_elementwise(std::move(graph));
  // These come last, since they would keep element-wise nodes from joining each other.
  return rewrite(std::move(graph), add_before_norm, concat_in_place, join_ranges);
}

}  // namespace ppl

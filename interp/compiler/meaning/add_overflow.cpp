#include "interp/compiler/meaning/add_overflow.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "interp/compiler/graph/ops.h"
#include "kernels/map.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

const Op overflow_op{.name = "overflow", .transparent = true};

bool is_in_round(const Node& node) {
  return node.op->role == Role::compute && node.origin.route != no_route;
}

// Makes one `overflow` node, for some of the results that leave a route's rows.
class RoundBuilder {
 public:
  RoundBuilder(const Graph& graph, const std::vector<Nodes>& readers, const Route& route)
      : graph_(graph), readers_(readers), route_(route), b_(round_) {
    b_.job = JobKind::input;
  }

  // Its first outputs stand for those of the sinks, unless it accumulates.
  Node build(const Nodes& sinks) {
    const Node& last = graph_.nodes[sinks.back()];
    node_ = {.op = &overflow_op,
             .origin = last.origin,
             .job = last.job,
             .most_repeats = static_cast<int32_t>(route_.most_rounds - 1)};
    if (last.job == JobKind::forward) node_.name = fmt::format("{}.overflow", last.name);
    b_.origin = last.origin;
    if (std::ranges::all_of(sinks, [&](NodeId sink) { return accumulation_of(sink) != no_id; })) {
      for (const NodeId sink : sinks) accumulate(sink);
    } else {
      for (const NodeId sink : sinks) argument(graph_.output(sink));
      for (const NodeId sink : sinks) complete(sink);
    }
    for (Node& node : round_.nodes) node.origin.forward = no_id;
    node_.round = std::make_shared<const Graph>(std::move(round_));
    return std::move(node_);
  }

  NodeId accumulation_of(NodeId sink) const {
    const Nodes& readers = readers_[sink];
    const bool adds = readers.size() == 1 && !is_in_round(graph_.nodes[readers[0]]) &&
                      graph_.nodes[readers[0]].accumulator != no_id;
    return adds ? readers[0] : no_id;
  }

 private:
  Value argument(Value x) {
    const auto [entry, fresh] = arguments_.try_emplace({x.node, x.output}, round_.size());
    if (fresh) {
      const Value whole = graph_.output(x.node, x.output);
      ops::read(b_, static_cast<VariableId>(node_.inputs.size()), whole.dtype(), whole.shape());
      node_.inputs.push_back(whole);
    }
    x.node = entry->second;
    x.output = 0;
    return x;
  }

  // The rows that are sent are sorted again, since the tokens take less room.
  Value copy_of(Value x) {
    const Node& source = graph_.nodes[x.node];
    if (!is_in_round(source) && !source.operation_if<kernel::Dispatch>()) return argument(x);
    if (!copies_.contains(x.node)) {
      const NodeId copy = add(with_inputs(x.node));
      copies_[x.node] = copy;
    }
    x.node = copies_[x.node];
    return x;
  }

  Node with_inputs(NodeId id) {
    Node node = graph_.nodes[id];
    for (Value& x : node.inputs) x = is_in_round(node) ? copy_of(x) : argument(x);
    if (node.name.empty() && node.origin.forward != no_id)
      node.name = graph_.nodes[node.origin.forward].name;
    return node;
  }

  NodeId add(Node node) {
    node.job = JobKind::input;
    node.transient = false;
    round_.nodes.push_back(std::move(node));
    return round_.size() - 1;
  }

  // A product that adds to its result needs no tensor of the weights' size.
  std::optional<Node> as_adding_product(NodeId sink) {
    const auto* product = graph_.nodes[sink].operation_if<kernel::GroupedMatmulGrad>();
    if (!product || graph_.output(sink).dtype() != DType::f32 || readers_[sink].size() > 1)
      return std::nullopt;
    Node node = with_inputs(sink);
    node.attributes = kernel::GroupedMatmulGrad{product->usual_rows, true};
    return node;
  }

  void accumulate(NodeId sink) {
    Node sum = graph_.nodes[accumulation_of(sink)];
    if (node_.accumulator != no_id) node_.stored_in.push_back(node_.accumulator);
    node_.accumulator = sum.accumulator;
    node_.outputs.push_back(sum.outputs[0]);
    const bool takes_all = sum.outputs[0].elements() == graph_.output(sink).elements();
    if (std::optional<Node> product = takes_all ? as_adding_product(sink) : std::nullopt) {
      product->accumulator = sum.accumulator;
      sum = std::move(*product);
    } else {
      sum.inputs[0] = copy_of(sum.inputs[0]);
    }
    add(std::move(sum));
  }

  void complete(NodeId sink) {
    const Value result = argument(graph_.output(sink));
    node_.outputs.push_back(result.tensor);
    if (graph_.nodes[sink].is_all_to_all()) {
      add(with_inputs(sink));
    } else if (std::optional<Node> product = as_adding_product(sink)) {
      add(std::move(*product));
    } else {
      ops::arithmetic(b_, kernel::Arithmetic::add, result, copy_of(graph_.output(sink)));
    }
    round_.nodes.back().inputs.push_back(result);
    round_.nodes.back().adds_to_input = true;
  }

  const Graph& graph_;
  const std::vector<Nodes>& readers_;
  const Route& route_;
  Node node_;
  Graph round_;
  Builder b_;
  std::map<std::pair<NodeId, int32_t>, NodeId> arguments_;
  std::map<NodeId, NodeId> copies_;
};

// By route, and by the kind of job that needs them.
std::map<std::pair<int32_t, JobKind>, Nodes> find_sinks(const Graph& graph,
                                                        const std::vector<Nodes>& readers) {
  std::map<std::pair<int32_t, JobKind>, Nodes> sinks;
  const auto is_outside = [&](NodeId reader) { return !is_in_round(graph.nodes[reader]); };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (is_in_round(node) && std::ranges::any_of(readers[id], is_outside))
      sinks[{node.origin.route, node.is_all_to_all() ? node.job : JobKind::weight}].push_back(id);
  }
  return sinks;
}

// Each added node follows the one that it is listed under, and its readers wait for it.
Nodes order_with(const Graph& graph, NodeId old_size, const std::multimap<NodeId, NodeId>& after) {
  Nodes order;
  Nodes waiting;
  std::vector<bool> is_listed(graph.size());
  const auto list = [&](NodeId id) {
    is_listed[id] = std::ranges::all_of(graph.nodes[id].inputs,
                                        [&](const Value& x) -> bool { return is_listed[x.node]; });
    (is_listed[id] ? order : waiting).push_back(id);
  };
  for (NodeId id = 0; id < old_size; ++id) {
    list(id);
    for (auto added = after.lower_bound(id); added != after.upper_bound(id); ++added) {
      list(added->second);
      std::ranges::for_each(std::exchange(waiting, {}), list);
    }
  }
  if (!waiting.empty()) throw InternalError("add_overflow: a node waits for itself");
  return order;
}

}  // namespace

Graph add_overflow(Graph graph) {
  if (graph.mesh.ep == 1) return graph;
  const std::vector<Route> routes = list_routes(graph);
  const std::vector<Nodes> readers = graph.readers();
  const NodeId old_size = graph.size();
  std::multimap<NodeId, NodeId> after;
  std::map<NodeId, std::pair<NodeId, int32_t>> completed;  // Where each sink's whole result is.
  for (const auto& [key, sinks] : find_sinks(graph, readers)) {
    const Route& route = routes.at(key.first);
    if (!route.can_overflow()) continue;
    RoundBuilder builder(graph, readers, route);
    Node overflow = builder.build(sinks);
    NodeId last = sinks.back();
    for (int32_t i = 0; i < std::ssize(sinks); ++i) {
      if (overflow.accumulator == no_id) {
        completed[sinks[i]] = {graph.size(), i};
      } else {
        last = std::max(last, builder.accumulation_of(sinks[i]));
      }
    }
    after.emplace(last, graph.size());
    graph.nodes.push_back(std::move(overflow));
  }
  for (Node& node : std::span(graph.nodes).first(old_size)) {
    for (Value& x : node.inputs) {
      const auto whole = completed.find(x.node);
      if (whole != completed.end() && !is_in_round(node))
        std::tie(x.node, x.output) = whole->second;
    }
  }
  graph.rearrange(order_with(graph, old_size, after));
  return graph;
}

}  // namespace ppl

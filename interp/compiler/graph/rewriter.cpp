#include "interp/compiler/graph/rewriter.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/map.h"
#include "support/diagnostic.h"

namespace ppl {

Rewriter::Rewriter(Graph& graph) : graph(graph), last_read_(graph.size(), no_id) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value& x : graph.nodes[id].inputs) note_read(id, x.node);
  }
}

void Rewriter::note_read(NodeId reader, NodeId source) {
  const auto index = static_cast<int32_t>(reads_.size());
  reads_.push_back({reader, std::exchange(last_read_[source], index)});
}

std::vector<NodeId> Rewriter::readers(NodeId id, int32_t output) const {
  const auto is_it = [&](const Value& x) { return x.node == id && x.output == output; };
  std::vector<NodeId> found;
  for (int32_t read = last_read_[id]; read != no_id; read = reads_[read].earlier) {
    const NodeId reader = reads_[read].reader;
    if (std::ranges::any_of(graph.nodes[reader].inputs, is_it)) found.push_back(reader);
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

NodeId Rewriter::sole_reader(NodeId id, int32_t output) const {
  const Value* only = nullptr;
  NodeId reader = no_id;
  for (int32_t read = last_read_[id]; read != no_id; read = reads_[read].earlier) {
    for (const Value& x : graph.nodes[reads_[read].reader].inputs) {
      if (x.node != id || x.output != output) continue;
      if (only && only != &x) return no_id;
      only = &x;
      reader = reads_[read].reader;
    }
  }
  const bool is_whole = only && only->tensor.is_dense() &&
                        only->elements() == graph.nodes[id].outputs[output].elements();
  return is_whole ? reader : no_id;
}

NodeId Rewriter::adopt() {
  const NodeId id = graph.size() - 1;
  last_read_.push_back(no_id);
  for (const Value& x : graph.nodes[id].inputs) note_read(id, x.node);
  return id;
}

void Rewriter::replace(NodeId id, Node node) {
  for (const Value& x : node.inputs) note_read(id, x.node);
  graph.nodes[id] = std::move(node);
  has_changed_ = true;
}

void Rewriter::set_input(NodeId id, size_t index, Value input) {
  note_read(id, input.node);
  graph.nodes[id].inputs[index] = std::move(input);
  has_changed_ = true;
}

void Rewriter::remove(NodeId id) {
  Node& node = graph.nodes[id];
  node.op = nullptr;
  node.attributes = {};
  node.inputs.clear();
  has_changed_ = true;
}

void Rewriter::move_readers(NodeId id, int32_t output, const Value& to) {
  redirect(id, output, [node = to.node, index = to.output, first = to.offset](const Value& x) {
    return Value{node, index, x.tensor, first + x.offset};
  });
}

// Reports know a gradient by the name of its forward node.
void Rewriter::name_gradient(Node& node) const {
  const NodeId forward = std::exchange(node.origin.forward, no_id);
  if (forward == no_id || !node.name.empty()) return;
  const auto merged = merged_names_.find(forward);
  node.name = merged == merged_names_.end() ? graph.nodes[forward].name : merged->second;
}

void Rewriter::merge(NodeId at, const std::vector<NodeId>& members,
                     const std::vector<NodeId>& makers, Node merged) {
  Fusion fusion;
  fusion.members.reserve(members.size());
  fusion.makers.resize(makers.size());
  for (const NodeId id : members) {
    Node member = std::exchange(graph.nodes[id], {});
    merged.urgent |= member.urgent;
    merged.transient &= member.transient;
    if (!member.name.empty()) merged_names_.try_emplace(id, member.name);
    member.inputs.clear();
    for (size_t i = 0; i < makers.size(); ++i) {
      if (makers[i] == id) fusion.makers[i] = fusion.members.size() + member.members().size() - 1;
    }
    if (member.fusion) {
      std::ranges::copy(member.members(), std::back_inserter(fusion.members));
    } else {
      fusion.members.push_back(std::move(member));
    }
  }
  for (Node& member : fusion.members) name_gradient(member);
  merged.fusion = std::make_shared<const Fusion>(std::move(fusion));
  replace(at, std::move(merged));
}

void Rewriter::finish() {
  if (!has_changed_) return;
  std::vector<NodeId> order;
  std::vector<bool> is_listed(graph.size());
  const auto list = [&](const auto& self, NodeId id) -> void {
    if (is_listed[id]) return;
    is_listed[id] = true;
    Node& node = graph.nodes[id];
    if (!node.op) throw InternalError("a node that was removed is still read");
    for (const Value& x : node.inputs) self(self, x.node);
    if (merged_names_.contains(node.origin.forward)) name_gradient(node);
    order.push_back(id);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.nodes[id].op) list(list, id);
  }
  graph.rearrange(order);
}

bool are_same(const Value& a, const Value& b) {
  return a.node == b.node && a.output == b.output && a.offset == b.offset && a.tensor == b.tensor;
}

bool is_plain(const Node& node, const kernel::Map& map) {
  const auto* own = node.operation_if<kernel::Map>();
  return own && node.op->role == Role::compute && !node.adds_to_input &&
         *own->program == *map.program;
}

bool is_plain_add(const Node& node) {
  static const kernel::Map add = kernel::binary(kernel::Arithmetic::add);
  return is_plain(node, add);
}

}  // namespace ppl

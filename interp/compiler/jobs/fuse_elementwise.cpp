// Groups grow greedily, in the graph's order. Each will run at the position of one of its members.
// A group that nothing else has read yet is open, and can sink to a later node that joins it. To
// join one that is closed, a node rises to its position, if its other inputs are made by then.

#include "interp/compiler/jobs/fuse_elementwise.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <utility>

#include "interp/compiler/graph/rewriter.h"
#include "kernels/map.h"

namespace ppl {
namespace {

using kernel::MapProgram;
using kernel::Opcode;
using kernel::Scalar;
using kernel::ScalarInstruction;

const kernel::Map& map_of(const Node& node) { return node.operation<kernel::Map>(); }

bool is_fusable(const Node& node) {
  return node.op->role == Role::compute && node.operation_if<kernel::Map>() && !has_effect(node) &&
         !node.adds_to_input;
}

// The instruction that can take the place of a constant node, if it is one number.
std::optional<ScalarInstruction> as_immediate(const Node& node) {
  if (node.op->role != Role::constant || !node.operation_if<kernel::Map>()) return std::nullopt;
  const std::vector<ScalarInstruction>& instructions = map_of(node).program->instructions;
  ScalarInstruction number = instructions[0];
  if (instructions.size() != 2 || number.opcode != Opcode::constant) return std::nullopt;
  switch (node.outputs[0].dtype) {
    case DType::bf16:
      number.word = std::bit_cast<uint32_t>(widen(narrow(std::bit_cast<float>(number.word))));
      break;
    case DType::f32:
    case DType::i32: break;
  }
  return number;
}

// Whether the last instruction makes the only output, and so can round it too.
bool ends_with_its_output(const MapProgram& program) {
  return program.outputs.size() == 1 && program.outputs[0] + 1U == program.instructions.size() &&
         program.instructions.back().dtype != DType::bf16;
}

// What a set of nodes reads from outside, and gives to it.
struct Boundary {
  std::vector<const Value*> inputs;
  std::vector<std::pair<NodeId, int32_t>> outputs;  // From the last member's back.
  bool is_elementwise = true;                       // Members read each other element for element.
};

struct Group {
  std::vector<NodeId> members;  // In order.
  NodeId position = no_id;
  bool open = true;
};

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), group_of_(graph.size(), no_id), last_reader_(graph.size(), no_id) {
    for (const Node& node : graph.nodes) {
      first_output_.push_back(reads_.size());
      reads_.resize(reads_.size() + node.outputs.size());
      for (const Value& x : node.inputs) ++reads_[first_output_[x.node] + x.output];
    }
  }

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) visit(id);
    name_gradients();
    bool has_changed = false;
    for (const Group& group : groups_) has_changed |= rewrite(group);
    if (has_changed) reorder();
  }

 private:
  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (is_fusable(node)) {
      group_of_[id] = static_cast<int32_t>(groups_.size());
      groups_.push_back({{id}, id});
      for (const Value& x : node.inputs) try_to_join(id, x.node);
      // Neighbours that read one tensor need to read it only once.
      for (const Value& x : node.inputs) {
        if (!x.tensor.is_dense() || graph_.nodes[x.node].op->role == Role::constant) continue;
        const NodeId sibling = std::exchange(last_reader_[x.node], id);
        if (sibling != no_id && position_of(sibling) > last_other_) try_to_join(id, sibling);
      }
    } else if (node.op->role == Role::compute) {
      last_other_ = id;
    }
    for (const Value& x : node.inputs) {
      const int32_t group = group_of_[x.node];
      if (group != no_id && group != group_of_[id]) groups_[group].open = false;
    }
  }

  NodeId position_of(NodeId id) const {
    return group_of_[id] == no_id ? id : groups_[group_of_[id]].position;
  }

  void try_to_join(NodeId id, NodeId other) {
    if (group_of_[other] == no_id || group_of_[other] == group_of_[id]) return;
    const Node& a = graph_.nodes[id];
    const Node& b = graph_.nodes[other];
    if (std::tie(a.stage, a.job, a.variant, a.origin.sublayer, a.outputs[0].shape) !=
        std::tie(b.stage, b.job, b.variant, b.origin.sublayer, b.outputs[0].shape)) {
      return;
    }
    Group& own = groups_[group_of_[id]];
    Group& earlier = groups_[group_of_[other]];
    // While other kernels run, a group that waits holds its inputs in place of its outputs.
    if (earlier.open && earlier.position < last_other_ && frees_memory(earlier))
      earlier.open = false;
    if (!own.open && !earlier.open) return;
    const bool own_moves = !earlier.open;
    const NodeId position = own_moves ? earlier.position : own.position;
    if (!is_ready_at(own_moves ? own : earlier, position)) return;

    std::vector<NodeId> members;
    std::ranges::merge(own.members, earlier.members, std::back_inserter(members));
    if (!make_one_kernel(members)) return;
    for (const NodeId member : std::exchange(earlier.members, {}))
      group_of_[member] = group_of_[id];
    own = {std::move(members), position, own.open && earlier.open};
  }

  // Leaves can move up with it.
  bool is_ready_at(const Group& group, NodeId position) const {
    for (const NodeId id : group.members) {
      for (const Value& x : graph_.nodes[id].inputs) {
        if (graph_.nodes[x.node].op->role == Role::compute && group_of_[x.node] != group_of_[id] &&
            position_of(x.node) > position) {
          return false;
        }
      }
    }
    return true;
  }

  bool frees_memory(const Group& group) const {
    const Boundary boundary = boundary_of(group.members);
    const JobKind part = graph_.nodes[group.members[0]].job;
    int64_t bytes = 0;
    for (const Value* x : boundary.inputs) {
      const Node& source = graph_.nodes[x->node];
      if (source.op->role == Role::compute && source.job == part)
        bytes += source.outputs[x->output].bytes();
    }
    for (const auto& [id, output] : boundary.outputs)
      bytes -= graph_.nodes[id].outputs[output].bytes();
    return bytes > 0;
  }

  Boundary boundary_of(const std::vector<NodeId>& members) const {
    Boundary boundary;
    std::vector<std::pair<NodeId, int32_t>> inner_reads;
    for (const NodeId id : members) {
      for (const Value& x : graph_.nodes[id].inputs) {
        if (std::ranges::binary_search(members, x.node)) {
          inner_reads.emplace_back(x.node, x.output);
          boundary.is_elementwise &= views_every_element(x, graph_.nodes[x.node]);
        } else if (std::ranges::none_of(boundary.inputs,
                                        [&](const Value* known) { return are_same(*known, x); })) {
          boundary.inputs.push_back(&x);
        }
      }
    }
    for (auto id = members.rbegin(); id != members.rend(); ++id) {
      for (int32_t output = 0; output < std::ssize(graph_.nodes[*id].outputs); ++output) {
        const int64_t reads = reads_[first_output_[*id] + output];
        if (reads == 0 || reads > std::ranges::count(inner_reads, std::pair(*id, output)))
          boundary.outputs.emplace_back(*id, output);
      }
    }
    return boundary;
  }

  bool make_one_kernel(const std::vector<NodeId>& members) const {
    const Boundary boundary = boundary_of(members);
    size_t instructions = boundary.inputs.size();
    int masks = 0;
    bool has_replay = false;
    bool has_original = false;
    for (const NodeId id : members) {
      const Node& node = graph_.nodes[id];
      const MapProgram& program = *map_of(node).program;
      instructions += program.instructions.size() - node.inputs.size() +
                      (ends_with_its_output(program) ? 0 : program.outputs.size());
      masks += program.has(Opcode::dropout) ? 1 : 0;
      has_replay |= node.replay && !node.transient;
      has_original |= !node.replay;
    }
    const auto operands =
        std::ssize(boundary.outputs) + std::ranges::count_if(boundary.inputs, [&](const Value* x) {
          return !as_immediate(graph_.nodes[x->node]);
        });
    // What a rule replays may run before the gradient arrives, so it joins no gradient's kernel.
    return boundary.is_elementwise && instructions <= MapProgram::max_instructions &&
           operands < static_cast<int64_t>(max_operands) && masks <= 1 &&
           !(has_replay && has_original);
  }

  // Reports know a gradient by the name of its forward node, which may be about to go.
  void name_gradients() {
    const auto is_joined = [&](NodeId id) {
      return group_of_[id] != no_id && groups_[group_of_[id]].members.size() > 1;
    };
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node& node = graph_.nodes[id];
      const NodeId forward = node.origin.forward;
      if (forward == no_id || !(is_joined(id) || is_joined(forward))) continue;
      if (node.name.empty()) node.name = graph_.nodes[forward].name;
      node.origin.forward = no_id;
    }
  }

  // Puts one node at the group's position, unless it would be the same.
  bool rewrite(const Group& group) {
    const auto is_immediate = [&](const Value& x) {
      return as_immediate(graph_.nodes[x.node]).has_value();
    };
    if (group.members.empty() ||
        (group.members.size() == 1 &&
         std::ranges::none_of(graph_.nodes[group.position].inputs, is_immediate))) {
      return false;
    }
    const Boundary boundary = boundary_of(group.members);
    const Node& last = graph_.nodes[boundary.outputs[0].first];
    Node fused = last;
    fused.inputs.clear();
    fused.outputs.clear();
    fused.layouts.clear();
    fused.attributes = join_programs(group.members, boundary, fused.inputs);
    for (const NodeId id : group.members) {
      fused.replay &= graph_.nodes[id].replay;
      fused.transient &= graph_.nodes[id].transient;
      fused.urgent |= graph_.nodes[id].urgent;
    }
    Fusion fusion;
    for (const auto& [id, output] : boundary.outputs) {
      const Node& maker = graph_.nodes[id];
      if (fused.layouts.size() == fused.outputs.size() && output < std::ssize(maker.layouts))
        fused.layouts.push_back(maker.layouts[output]);
      moved_.push_back(
          {first_output_[id] + output, group.position, static_cast<int32_t>(fused.outputs.size())});
      fused.outputs.push_back(maker.outputs[output]);
      fusion.makers.push_back(std::ranges::find(group.members, id) - group.members.begin());
    }
    if (group.members.size() > 1) {
      for (const NodeId id : group.members)
        fusion.members.emplace_back(graph_.nodes[id]).inputs.clear();
      fused.fusion = std::make_shared<const Fusion>(std::move(fusion));
    }
    graph_.nodes[group.position] = std::move(fused);
    return true;
  }

  kernel::Map join_programs(const std::vector<NodeId>& members, const Boundary& boundary,
                            std::vector<Value>& inputs) const {
    kernel::MapBuilder m;
    std::vector<Scalar> of_input;
    for (const Value* x : boundary.inputs) {
      // A node that computes keeps an input, even if all of them are constants.
      const bool is_needed = inputs.empty() && x == boundary.inputs.back();
      const std::optional<ScalarInstruction> number = as_immediate(graph_.nodes[x->node]);
      of_input.push_back(number && !is_needed ? m.add(*number) : m.input(x->dtype()));
      if (!number || is_needed) inputs.push_back(*x);
    }
    std::vector<std::vector<Scalar>> results;  // Of each member.
    const auto result_of = [&](NodeId id, int32_t output) {
      return results[std::ranges::find(members, id) - members.begin()][output];
    };
    const auto scalar_of = [&](const Value& x) {
      const auto outer = std::ranges::find_if(
          boundary.inputs, [&](const Value* known) { return are_same(*known, x); });
      return outer == boundary.inputs.end() ? result_of(x.node, x.output)
                                            : of_input[outer - boundary.inputs.begin()];
    };
    kernel::Mask mask;
    for (const NodeId id : members) {
      const Node& node = graph_.nodes[id];
      if (map_of(node).program->has(Opcode::dropout)) mask = map_of(node).mask;
      std::vector<Scalar> arguments;
      for (const Value& x : node.inputs) arguments.push_back(scalar_of(x));
      results.push_back(append(m, node, arguments));
    }
    std::vector<Scalar> outputs;
    for (const auto& [id, output] : boundary.outputs) outputs.push_back(result_of(id, output));
    return m.finish(std::move(outputs), mask);
  }

  // Returns the node's outputs, rounded as it would store them.
  static std::vector<Scalar> append(kernel::MapBuilder& m, const Node& node,
                                    const std::vector<Scalar>& inputs) {
    const MapProgram& program = *map_of(node).program;
    std::vector<Scalar> values;
    for (ScalarInstruction instruction : program.instructions) {
      for (Scalar& x : std::span(instruction.arguments).first(count_arguments(instruction.opcode)))
        x = values[x];
      if (values.size() == program.outputs[0] && ends_with_its_output(program))
        instruction.dtype = node.outputs[0].dtype;
      values.push_back(instruction.opcode == Opcode::input ? inputs[instruction.word]
                                                           : m.add(instruction));
    }
    std::vector<Scalar> outputs;
    for (size_t i = 0; i < program.outputs.size(); ++i)
      outputs.push_back(m.convert(values[program.outputs[i]], node.outputs[i].dtype));
    return outputs;
  }

  void reorder() {
    std::vector<const Moved*> moves(reads_.size());
    for (const Moved& move : moved_) moves[move.from] = &move;
    std::vector<bool> is_read(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (position_of(id) != id) continue;
      for (Value& x : graph_.nodes[id].inputs) {
        if (const Moved* move = moves[first_output_[x.node] + x.output]) {
          x.node = move->node;
          x.output = move->output;
        }
        is_read[x.node] = true;
      }
    }
    std::vector<NodeId> order;
    std::vector<bool> is_listed(graph_.size());
    const auto list = [&](NodeId id) {
      if (!is_listed[id]) order.push_back(id);
      is_listed[id] = true;
    };
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      // A microbatch's constants are stored by another graph.
      const bool is_dead = node.op->role == Role::constant && !is_read[id] &&
                           (is_scheduled(node.job) || !has_effect(node));
      if (position_of(id) != id || is_dead) continue;
      for (const Value& x : node.inputs) {
        if (graph_.nodes[x.node].op->role != Role::compute) list(x.node);
      }
      list(id);
    }
    graph_.rearrange(order);
  }

  // A member's output, and what it has become.
  struct Moved {
    size_t from;
    NodeId node;
    int32_t output;
  };

  Graph& graph_;
  std::vector<size_t> first_output_;  // Numbers the outputs of all nodes.
  std::vector<int32_t> reads_;        // Of each output.
  std::vector<Group> groups_;         // Those that joined another are empty.
  std::vector<int32_t> group_of_;
  std::vector<NodeId> last_reader_;  // Of each node, among those that can be fused.
  NodeId last_other_ = no_id;        // The latest node that computes, and can't be fused.
  std::vector<Moved> moved_;
};

}  // namespace

bool views_every_element(const Value& x, const Node& source) {
  return x.shape() == source.outputs[x.output].shape && x.tensor.is_dense();
}

Graph fuse_elementwise(Graph graph) {
  Fuser(graph).run();
  return graph;
}

}  // namespace ppl

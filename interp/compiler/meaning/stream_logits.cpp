#include "interp/compiler/meaning/stream_logits.h"

#include <algorithm>
#include <map>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/meaning/token_blocks.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

bool is_product(const Node& node) { return node.operation_if<kernel::Matmul>() != nullptr; }

// x [tokens, dim] times w [dim, vocab].
bool may_be_head(const Graph& graph, const Node& node) {
  const Shape& shape = node.outputs[0].shape;
  return node.job == JobKind::forward && is_product(node) && shape.size() == 2 &&
         shape[1] >= graph.vocabulary;
}

// The work on a head's logits and on their gradients.
struct Region {
  std::map<NodeId, BlockForm> forms;  // Of its nodes.
  std::vector<bool> depends;          // Whether each node is in it, or depends on one that is.
  std::vector<bool> precedes;         // Whether each node is in it, or one that is depends on that.
  int64_t wide_tensors = 0;           // Those that are about as large as the logits.
};

// Every tensor that is about as large as the logits is made and read within the region, and so is
// whatever lies on a path from the region back into it.
class RegionFinder {
 public:
  RegionFinder(const Graph& graph, const std::vector<Nodes>& readers, NodeId head)
      : graph_(graph),
        readers_(readers),
        head_(graph.nodes[head]),
        is_inside_(graph.size()),
        is_wide_(graph.size()) {
    take_wide(head);
  }

  std::optional<Region> find() {
    Region region{.depends = is_inside_, .precedes = is_inside_};
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Value& x : graph_.nodes[id].inputs)
        region.depends[id] = region.depends[id] || region.depends[x.node];
    }
    for (NodeId id = graph_.size(); id-- > 0;) {
      for (const Value& x : graph_.nodes[id].inputs)
        region.precedes[x.node] = region.precedes[x.node] || region.precedes[id];
    }
    const auto is_blocked = [&](NodeId id) { return region.depends[id] && region.precedes[id]; };
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      const bool moves = region.depends[id] && node.job == JobKind::forward;
      if ((moves || is_blocked(id)) && !is_beside_head(node)) return std::nullopt;
      if (!is_blocked(id)) continue;
      std::optional<BlockForm> form =
          find_block_form(graph_, node, head_.outputs[0].shape[0], is_blocked);
      if (!form || node.accumulator != no_id) return std::nullopt;
      // A sum is whole only after the last block. A product's would take too much room in fp32.
      const auto can_wait = [&](NodeId reader) {
        return !is_blocked(reader) && is_beside_head(graph_.nodes[reader]);
      };
      if (form->sums_tokens && (!std::ranges::all_of(readers_[id], can_wait) ||
                                (is_product(node) && node.outputs[0].dtype != DType::f32))) {
        return std::nullopt;
      }
      region.forms.emplace(id, std::move(*form));
    }
    region.wide_tensors = std::ranges::count(is_wide_, true);
    return region;
  }

 private:
  bool is_beside_head(const Node& node) const {
    return node.origin.sublayer == head_.origin.sublayer;
  }

  bool has_wide_output(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](const Tensor& output) {
      return 2 * output.elements() > head_.outputs[0].elements();
    });
  }

  void take_wide(NodeId id) {
    if (is_wide_[id]) return;
    is_wide_[id] = true;
    take(id);
    for (const NodeId reader : readers_[id]) take(reader);
  }

  // A product is where the region ends: its other side may be as wide, but is no logits.
  void take(NodeId id) {
    if (is_inside_[id]) return;
    is_inside_[id] = true;
    const Node& node = graph_.nodes[id];
    if (is_product(node)) return;
    if (has_wide_output(node)) take_wide(id);
    for (const Value& x : node.inputs) {
      const Node& source = graph_.nodes[x.node];
      if (source.op->role == Role::compute && is_beside_head(source) && has_wide_output(source))
        take_wide(x.node);
    }
  }

  const Graph& graph_;
  const std::vector<Nodes>& readers_;
  const Node& head_;
  std::vector<bool> is_inside_;
  std::vector<bool> is_wide_;
};

// A plain loss holds a block's logits and their gradient. Any other holds at least one tensor more,
// and makes up for that with smaller blocks.
int64_t choose_block_tokens(const Node& head, bool is_plain) {
  constexpr int64_t least_bytes = 16 << 20;
  constexpr int64_t most_blocks = 8;
  constexpr int64_t tile_rows = 128;
  const int64_t tokens = head.outputs[0].shape[0];
  // Each block passes over the weight's whole gradient, which a smaller one would not outweigh.
  const int64_t least_tokens = std::max(2 * tile_rows, head.inputs[0].shape()[1] / 2);
  int64_t blocks = std::clamp<int64_t>(
      std::min(head.outputs[0].bytes() / least_bytes, tokens / least_tokens), 1, most_blocks);
  if (!is_plain) blocks += blocks / 2;
  return ((tokens - 1) / (blocks * tile_rows) + 1) * tile_rows;
}

class Streamer {
 public:
  Streamer(Graph& graph, const Region& region, const std::vector<Nodes>& readers)
      : graph_(graph), b_(graph), region_(region), readers_(readers), old_size_(graph.size()) {
    b_.job = JobKind::input;
  }

  void run(int64_t tokens, int64_t block_tokens) {
    for (int64_t first = 0; first < tokens; first += block_tokens) {
      for (const auto& [id, form] : region_.forms)
        add_block(id, form, first, std::min(block_tokens, tokens - first));
    }
    for (const auto& [id, form] : region_.forms) {
      if (form.sums_tokens) {
        finish_sum(id);
      } else {
        join_blocks(id);
      }
    }
    reorder();
  }

 private:
  bool is_blocked(NodeId id) const { return region_.forms.contains(id); }

  // Rules see the first block's ops, under the names that the model gave them.
  void add_block(NodeId id, const BlockForm& form, int64_t first, int64_t count) {
    Node node = for_block(form, first, count, [&](NodeId source) { return is_blocked(source); });
    for (Value& x : node.inputs) {
      if (is_blocked(x.node)) x.node = blocks_.at(x.node).back();
    }
    if (form.sums_tokens) add_to_sum(id, node);
    blocks_[id].push_back(graph_.size());
    const NodeId forward = node.job == JobKind::forward ? id : node.origin.forward;
    node.origin.forward = blocks_.contains(forward) ? blocks_[forward].front() : no_id;
    if (first > 0) node.name.clear();
    node.job = JobKind::input;
    node.urgent = true;
    node.layouts.clear();
    graph_.nodes.push_back(std::move(node));
  }

  // The node that adds all of a sum to an accumulator, if nothing else reads it.
  NodeId sole_accumulation(NodeId sum) const {
    if (readers_[sum].size() != 1) return no_id;
    const Node& reader = graph_.nodes[readers_[sum][0]];
    const bool takes_all = reader.inputs[0].elements() == graph_.output(sum).elements() &&
                           reader.outputs[0].elements() == graph_.output(sum).elements();
    return reader.accumulator != no_id && takes_all ? readers_[sum][0] : no_id;
  }

  // The blocks' terms go to the accumulator, or else add up in the first one's memory.
  void add_to_sum(NodeId id, Node& term) {
    term.outputs[0].dtype = DType::f32;
    if (const NodeId accumulation = sole_accumulation(id); accumulation != no_id) {
      term.accumulator = graph_.nodes[accumulation].accumulator;
    } else if (blocks_.contains(id)) {
      term.inputs.push_back(graph_.output(blocks_[id].back()));
      term.adds_to_input = true;
    } else {
      return;
    }
    std::visit(
        [](auto& operation) {
          if constexpr (requires { operation.accumulate; }) operation.accumulate = true;
        },
        std::get<kernel::Operation>(term.attributes));
  }

  // Its readers stay in the job whose temporary it is.
  void finish_sum(NodeId id) {
    if (const NodeId accumulation = sole_accumulation(id); accumulation != no_id) {
      absorbed_.push_back(accumulation);
      return;
    }
    b_.origin = graph_.nodes[blocks_[id].back()].origin;
    redirect(id, 0, ops::cast(b_, graph_.output(blocks_[id].back()), graph_.output(id).dtype()));
    for (const NodeId reader : readers_[id]) graph_.nodes[reader].urgent = true;
  }

  void join_blocks(NodeId id) {
    b_.origin = graph_.nodes[blocks_[id].front()].origin;
    for (int32_t output = 0; output < std::ssize(graph_.nodes[id].outputs); ++output) {
      const auto reads_whole = [&](NodeId reader) {
        return !is_blocked(reader) &&
               std::ranges::any_of(graph_.nodes[reader].inputs, [&](const Value& x) {
                 return x.node == id && x.output == output;
               });
      };
      if (std::ranges::none_of(readers_[id], reads_whole)) continue;
      std::vector<Value> parts;
      for (const NodeId block : blocks_[id]) parts.push_back(graph_.output(block, output));
      redirect(id, output, ops::concat(b_, parts, 0));
      graph_.nodes.back().urgent = true;
    }
  }

  void redirect(NodeId old, int32_t output, const Value& to) {
    for (const NodeId reader : readers_[old]) {
      for (Value& x : graph_.nodes[reader].inputs) {
        if (x.node == old && x.output == output) x = {to.node, to.output, x.tensor, x.offset};
      }
    }
  }

  // The blocks open the backward pass, and what the forward pass did with their results follows.
  void reorder() {
    Nodes order;
    Nodes later;
    for (NodeId id = 0; id < old_size_; ++id) {
      if (is_blocked(id) || std::ranges::count(absorbed_, id) > 0) continue;
      Node& node = graph_.nodes[id];
      const bool is_forward = node.job == JobKind::forward;
      (!region_.depends[id] && (is_forward || region_.precedes[id]) ? order : later).push_back(id);
      if (is_forward && region_.depends[id]) {
        node.job = JobKind::input;
        node.origin.forward = id;
      }
    }
    for (NodeId added = old_size_; added < graph_.size(); ++added) order.push_back(added);
    order.insert(order.end(), later.begin(), later.end());
    graph_.rearrange(order);
  }

  Graph& graph_;
  Builder b_;
  const Region& region_;
  const std::vector<Nodes>& readers_;
  NodeId old_size_;
  std::map<NodeId, Nodes> blocks_;  // Each node's copies so far.
  Nodes absorbed_;                  // Accumulations that the blocks make themselves.
};

// No forward node gets a higher number.
void stream_head(Graph& graph, NodeId head) {
  const int64_t tokens = graph.output(head).shape()[0];
  if (choose_block_tokens(graph.nodes[head], true) >= tokens) return;
  const std::vector<Nodes> readers = graph.readers();
  const std::optional<Region> region = RegionFinder(graph, readers, head).find();
  if (!region) return;
  const int64_t block_tokens = choose_block_tokens(graph.nodes[head], region->wide_tensors <= 2);
  Streamer(graph, *region, readers).run(tokens, block_tokens);
}

}  // namespace

Graph stream_logits(Graph graph) {
  // With tp a rank has only a slice of the logits, and each block would need its own collectives.
  if (graph.mesh.tp > 1) return graph;
  // A model may have several heads, which are alike.
  std::optional<std::pair<int32_t, int64_t>> last_kind;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (!may_be_head(graph, node)) continue;
    const std::pair kind{node.origin.sublayer, node.outputs[0].shape[1]};
    if (!last_kind) last_kind = kind;
    if (kind == last_kind) stream_head(graph, id);
  }
  return graph;
}

}  // namespace ppl

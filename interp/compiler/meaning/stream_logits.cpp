#include "interp/compiler/meaning/stream_logits.h"

#include <algorithm>

#include "interp/compiler/graph/ops.h"

namespace ppl {
namespace {

using Nodes = std::vector<NodeId>;

// x [tokens, dim] times w [dim, vocab], and all that reads the result or its gradient.
struct Head {
  NodeId logits = no_id;
  NodeId loss = no_id;
  NodeId logits_grad = no_id;
  NodeId input_grad = no_id;  // Either of these two is absent if its operand is frozen.
  NodeId weight_grad = no_id;
};

int64_t choose_block_tokens(const Node& logits) {
  constexpr int64_t least_bytes = 16 << 20;
  constexpr int64_t most_blocks = 8;
  constexpr int64_t tile_rows = 128;
  const int64_t tokens = logits.outputs[0].shape[0];
  // Each block passes over the weight's whole gradient, which a smaller one would not outweigh.
  const int64_t least_tokens = std::max(2 * tile_rows, logits.inputs[0].shape()[1] / 2);
  const int64_t blocks = std::clamp<int64_t>(
      std::min(logits.outputs[0].bytes() / least_bytes, tokens / least_tokens), 1, most_blocks);
  return ((tokens - 1) / (blocks * tile_rows) + 1) * tile_rows;
}

std::optional<Head> find_head(const Graph& graph, const std::vector<Nodes>& readers, NodeId grad) {
  const Node& node = graph.nodes[grad];
  Head head{.logits = node.inputs[1].node, .loss = node.inputs[3].node, .logits_grad = grad};
  const Node& logits = graph.nodes[head.logits];
  const Tensor& whole = logits.outputs[0];
  const auto is_beside = [&](NodeId id) {
    return graph.nodes[id].part != JobKind::forward &&
           graph.nodes[id].origin.sublayer == logits.origin.sublayer;
  };
  // The gradient of the losses must be known before they are.
  if (!logits.operation_if<kernel::Matmul>() || whole.shape.size() != 2 ||
      node.outputs[0].elements() != whole.elements() ||
      node.outputs[0].shape.back() != whole.shape[1] ||
      readers[head.logits] != Nodes{head.loss, grad} ||
      node.inputs[0].node >= readers[head.loss].front() ||
      !std::ranges::all_of(readers[head.loss], is_beside)) {
    return std::nullopt;
  }
  const Tensor transposed{whole.dtype, {whole.shape[1], whole.shape[0]}, {1, whole.shape[1]}};
  for (const NodeId id : readers[grad]) {
    const Node& reader = graph.nodes[id];
    if (!reader.operation_if<kernel::Matmul>()) return std::nullopt;
    const auto takes = [&](size_t index, const Tensor& as) {
      return reader.inputs[index].node == grad && reader.inputs[index].tensor == as;
    };
    if (takes(0, whole)) {
      head.input_grad = id;
    } else if ((takes(0, transposed) || takes(1, whole)) && reader.outputs[0].dtype == DType::f32 &&
               std::ranges::all_of(readers[id], is_beside)) {
      head.weight_grad = id;
    } else {
      return std::nullopt;
    }
  }
  return head;
}

class Streamer {
 public:
  Streamer(Graph& graph, const Head& head, const std::vector<Nodes>& readers)
      : graph_(graph), b_(graph), head_(head), readers_(readers), old_size_(graph.size()) {
    if (head.weight_grad == no_id) return;
    const Nodes& next = readers[head.weight_grad];
    if (next.size() != 1) return;
    const Node& reader = graph.nodes[next[0]];
    if (reader.accumulator != no_id &&
        reader.inputs[0].elements() == graph.output(head.weight_grad).elements()) {
      accumulate_ = next[0];
    }
  }

  void run(int64_t block_tokens) {
    const int64_t tokens = graph_.output(head_.logits).shape()[0];
    for (first_ = 0; first_ < tokens; first_ += count_) {
      count_ = std::min(block_tokens, tokens - first_);
      add_block();
    }
    join(head_.loss, losses_);
    join(head_.input_grad, input_grads_);
    if (weight_grad_ && accumulate_ == no_id) {
      for (const NodeId id : readers_[head_.weight_grad]) graph_.nodes[id].urgent = true;
      redirect(head_.weight_grad, weight_grad_->node);
    }
    replace_old_nodes();
  }

 private:
  // The block's part of x, whose tokens lie along `axis`.
  Value rows(Value x, size_t axis = 0) const {
    x.offset += first_ * x.tensor.strides[axis];
    x.tensor.shape[axis] = count_;
    return x;
  }

  // Of a dense x with one element for each token.
  Value elements(Value x) const {
    x.tensor = Tensor::dense(x.dtype(), {x.elements()});
    return rows(x);
  }

  // Rules see the first block's ops, under the names that the model gave them.
  Value add_like(NodeId old, std::vector<Value> inputs, const Shape& shape) {
    Node node = graph_.nodes[old];
    node.inputs = std::move(inputs);
    for (Tensor& output : node.outputs) output = Tensor::dense(output.dtype, shape);
    if (first_ > 0) node.name.clear();
    // The first block starts with its logits and its losses.
    node.origin.forward = old_size_ + (old == head_.loss || old == head_.logits_grad ? 1 : 0);
    node.part = JobKind::input;
    node.urgent = true;
    node.layouts.clear();
    graph_.nodes.push_back(std::move(node));
    return graph_.output(graph_.size() - 1);
  }

  Value input(NodeId id, size_t index) const { return graph_.nodes[id].inputs[index]; }

  void add_block() {
    const Value w = input(head_.logits, 1);
    const Value logits =
        add_like(head_.logits, {rows(input(head_.logits, 0)), w}, {count_, w.shape()[1]});
    const Value targets = elements(input(head_.loss, 1));
    const Value loss = losses_.emplace_back(add_like(head_.loss, {logits, targets}, {count_}));
    const Value grad = add_like(
        head_.logits_grad,
        {elements(input(head_.logits_grad, 0)), logits, targets, graph_.output(loss.node, 1)},
        logits.shape());
    if (head_.input_grad != no_id) {
      input_grads_.push_back(
          add_like(head_.input_grad, {grad, input(head_.input_grad, 1)}, {count_, w.shape()[0]}));
    }
    if (head_.weight_grad != no_id) add_weight_grad(grad);
  }

  // The blocks' terms go to the weight's accumulator, or else add up in the first one's memory.
  void add_weight_grad(const Value& grad) {
    std::vector inputs{rows(input(head_.weight_grad, 0), 1), rows(input(head_.weight_grad, 1))};
    for (Value& x : inputs) {
      if (x.node == head_.logits_grad) x = {grad.node, 0, x.tensor};
    }
    const bool adds = weight_grad_ && accumulate_ == no_id;
    if (adds) inputs.push_back(*weight_grad_);
    weight_grad_ =
        add_like(head_.weight_grad, std::move(inputs), graph_.output(head_.weight_grad).shape());
    Node& node = graph_.nodes.back();
    node.attributes = kernel::Matmul{.accumulate = adds || accumulate_ != no_id};
    node.adds_to_input = adds;
    if (accumulate_ != no_id) node.accumulator = graph_.nodes[accumulate_].accumulator;
  }

  void join(NodeId old, const std::vector<Value>& blocks) {
    if (old == no_id) return;
    b_.origin = graph_.nodes[blocks[0].node].origin;
    b_.part = JobKind::input;
    redirect(old, ops::concat(b_, blocks, 0).node);
    graph_.nodes.back().urgent = true;
  }

  void redirect(NodeId old, NodeId to) {
    for (const NodeId id : readers_[old]) {
      for (Value& x : graph_.nodes[id].inputs) {
        if (x.node == old) x.node = to;
      }
    }
  }

  // The blocks go before the first reader of the losses.
  void replace_old_nodes() {
    const Nodes replaced{head_.logits,     head_.loss,        head_.logits_grad,
                         head_.input_grad, head_.weight_grad, accumulate_};
    Nodes order;
    for (NodeId id = 0; id < old_size_; ++id) {
      if (id == readers_[head_.loss].front()) {
        for (NodeId added = old_size_; added < graph_.size(); ++added) order.push_back(added);
      }
      if (std::ranges::count(replaced, id) == 0) order.push_back(id);
    }
    graph_.rearrange(order);
  }

  Graph& graph_;
  Builder b_;
  Head head_;
  const std::vector<Nodes>& readers_;
  NodeId old_size_;
  NodeId accumulate_ = no_id;  // If that alone reads the weight's gradient, and reads all of it.
  int64_t first_ = 0;          // The current block's tokens.
  int64_t count_ = 0;
  std::vector<Value> losses_, input_grads_;
  std::optional<Value> weight_grad_;
};

}  // namespace

Graph stream_logits(Graph graph) {
  // With tp a rank has only a slice of the logits, and each block would need its own collectives.
  if (graph.mesh.tp > 1) return graph;
  const auto grad = std::ranges::find_if(graph.nodes, [](const Node& node) {
    return node.operation_if<kernel::CrossEntropyGrad>() != nullptr;
  });
  if (grad == graph.nodes.end()) return graph;
  const std::vector<Nodes> readers = graph.readers();
  const auto head = find_head(graph, readers, static_cast<NodeId>(grad - graph.nodes.begin()));
  if (!head) return graph;
  const Node& logits = graph.nodes[head->logits];
  const int64_t block_tokens = choose_block_tokens(logits);
  if (block_tokens < logits.outputs[0].shape[0]) Streamer(graph, *head, readers).run(block_tokens);
  return graph;
}

}  // namespace ppl

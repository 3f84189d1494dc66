#include "interp/compiler/meaning/mask_padding.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "interp/compiler/graph/ops.h"

namespace ppl {
namespace {

class PaddingMasker {
 public:
  explicit PaddingMasker(Graph& graph) : graph_(graph), b_(graph), is_shared_(graph.size()) {}

  void run() && {
    for (NodeId id = 0; id < std::ssize(is_shared_); ++id) place(id);
    if (graph_.size() > std::ssize(is_shared_)) graph_.rearrange(order_);
  }

 private:
  void place(NodeId id) {
    Node node = graph_.nodes[id];
    if (const Route* route = node.counted_route()) open_ = {{*route}, std::nullopt};
    const auto is_shared = [&](const Value& x) -> bool { return is_shared_[x.node]; };
    const bool reads_weights = std::ranges::any_of(node.inputs, is_shared);
    const bool computes_rows = node.origin.route != no_route && node.op->role != Role::view;
    is_shared_[id] = node.weight_use() ||
                     (reads_weights && !computes_rows && !node.operation_if<kernel::Dispatch>());

    // A weight comes either repeated for each row, or whole, as that of a product or a norm.
    const bool meets = reads_weights && computes_rows && !node.is_grouped();
    const bool meets_whole = meets && std::ranges::any_of(node.inputs, [&](const Value& x) {
                               return is_shared(x) && graph_.nodes[x.node].origin.route == no_route;
                             });
    b_.origin = node.origin;
    for (Value& x : node.inputs) {
      const bool has_rows = graph_.nodes[x.node].origin.route != no_route;
      const bool is_masked =
          meets_whole ? &x == node.inputs.data() : meets && has_rows && is_shared(x);
      if (const auto masked = results_.find(x.node); masked != results_.end())
        x.node = masked->second;
      if (is_masked) x = mask(x);
    }
    graph_.nodes[id] = std::move(node);
    order_.push_back(id);
    if (meets_whole) results_[id] = mask(graph_.output(id)).node;
  }

  // A column that is 1 for each real row, and otherwise 0.
  Value real_rows() {
    const int32_t id = std::exchange(b_.origin.route, no_route);
    const Route& route = open_.route.route;
    const Value one = ops::constant(b_, 1, graph_.precision, {});
    const Value ones = ops::dense(b_, ops::broadcast(b_, one, {route.experts, 1, 1}));
    b_.origin.route = id;
    const Value column = ops::broadcast(b_, one, {route.room, 1});
    return ops::compare(b_, kernel::Comparison::equal,
                        ops::grouped_matmul(b_, open_.route, column, ones), column);
  }

  Value mask(const Value& x) {
    const NodeId first = graph_.size();
    if (!open_.real_rows) open_.real_rows = real_rows();
    const int32_t id = std::exchange(b_.origin.route, no_route);
    const Value zero = ops::constant(b_, 0, x.dtype(), {});
    b_.origin.route = id;
    const int64_t room = open_.route.route.room;
    Shape column(x.axes(), 1);
    column[0] = x.shape()[0];
    const Value each = ops::broadcast(b_, *open_.real_rows, {room, column[0] / room});
    Value masked = ops::where(b_, ops::reshape(b_, each, column), x, zero, x.dtype());
    for (NodeId added = first; added < graph_.size(); ++added) order_.push_back(added);
    return masked;
  }

  Graph& graph_;
  Builder b_;
  std::vector<bool> is_shared_;  // Whether a node follows from weights, and from no rows.
  struct {
    ops::OpenRoute route;
    std::optional<Value> real_rows;
  } open_;
  std::map<NodeId, NodeId> results_;  // What the readers of a node take instead.
  std::vector<NodeId> order_;
};

}  // namespace

void mask_padding(Graph& graph) { PaddingMasker(graph).run(); }

}  // namespace ppl

#include "interp/compiler/graph/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "interp/compiler/graph/ops.h"
#include "kernels/map.h"

namespace ppl {
namespace {

bool follows_its_index(const kernel::MapProgram& program) {
  return program.has(kernel::Opcode::row) || program.has(kernel::Opcode::column);
}

// How many of the node's first inputs must have a row for each of its own. With 0 it mixes rows.
size_t count_aligned_inputs(const Node& node) {
  using namespace kernel;
  const size_t all = node.inputs.size();
  if (const auto* map = node.operation_if<Map>()) return follows_its_index(*map->program) ? 0 : all;
  if (const auto* concat = node.operation_if<Concat>()) return concat->axis > 0 ? all : 0;
  if (const auto* take = node.operation_if<Take>()) return take->axis > 0 ? all : 0;
  if (node.operation_if<Matmul>() && node.inputs[0].axes() > 2) return all;
  if (node.op->role == Role::view) {
    const Tensor& x = node.inputs[0].tensor;
    const auto keeps_rows = [&](const Tensor& y) {
      return !y.shape.empty() && y.shape[0] * y.strides[0] == x.shape[0] * x.strides[0];
    };
    return std::ranges::all_of(node.outputs, keeps_rows) ? 1 : 0;
  }
  const bool by_rows = node.is_grouped() || node.is_all_to_all() || node.operation_if<Matmul>() ||
                       node.operation_if<Sum>() || node.operation_if<Norm>() ||
                       node.operation_if<Softmax>() || node.operation_if<LogSumExp>() ||
                       node.operation_if<TopK>();
  return by_rows && node.inputs[0].axes() > 1 ? 1 : 0;
}

class RowMarker {
 public:
  RowMarker(Graph& graph, const Route& route, NodeId dispatch, const Span& span)
      : graph_(graph), route_(route), dispatch_(dispatch), span_(span) {}

  void run(const Value& result) {
    for (NodeId id = dispatch_ + 1; id < graph_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      const auto is_rows = [&](const Value& x) { return has_rows(x); };
      if (node.is_grouped() || std::ranges::any_of(node.inputs, is_rows)) mark(id, id);
    }
    if (!has_rows(result))
      throw Diagnostic(span_, "what the experts return doesn't depend on their rows");
  }

 private:
  bool has_rows(const Value& x) const {
    return x.node == dispatch_ || graph_.nodes[x.node].origin.route == route_.id;
  }

  // `reader` is the node for which it needs the rows.
  void mark(NodeId id, NodeId reader) {
    Node& node = graph_.nodes[id];
    node.origin.route = route_.id;
    const auto* map = node.operation_if<kernel::Map>();
    if (map && map->program->has(kernel::Opcode::dropout)) {
      throw refusal(reader, "`dropout` can't draw a mask for the rows of experts")
          .note("its mask follows a token's place in the batch, which a row doesn't have")
          .help("drop out before `route` or after it, and give `lora` no `dropout` on experts");
    }
    const size_t aligned = count_aligned_inputs(node);
    const auto is_whole_rows = [&](const Tensor& y) { return y.shape[0] % route_.room == 0; };
    if (aligned == 0 || !std::ranges::all_of(node.outputs, is_whole_rows)) throw mixing(reader);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& x = node.inputs[i];
      if (i >= aligned && has_rows(x)) throw mixing(reader);
      if (i >= aligned) {
        refuse_batch(x, reader);
      } else if (!has_rows(x)) {
        adopt(x, reader);
      }
    }
  }

  // What is the same for all rows gets them from a broadcast.
  void adopt(const Value& x, NodeId reader) {
    Node& node = graph_.nodes[x.node];
    if (x.node < dispatch_ || node.inputs.empty()) {
      refuse_batch(x, reader);
      throw mixing(reader);
    }
    const Value& source = node.inputs[0];
    const bool repeats = node.op->role == Role::view && x.tensor.strides[0] == 0 &&
                         x.elements() > source.elements() &&
                         (source.axes() < x.axes() || source.shape()[0] == 1);
    if (!repeats) return mark(x.node, reader);
    refuse_batch(source, reader);
    node.origin.route = route_.id;
  }

  // Under `ep`, a rank's rows come from other ranks' samples.
  void refuse_batch(const Value& x, NodeId reader) {
    for (std::vector pending{x.node}; !pending.empty();) {
      const Node& node = graph_.nodes[pending.back()];
      const bool is_new = seen_.insert(pending.back()).second;
      pending.pop_back();
      if (node.op->role == Role::batch) {
        throw refusal(reader, "an expert reads a tensor that depends on the batch")
            .note("it sees only its rows, the weights, and what is computed from those")
            .help("`concat` it to the vectors that `route` takes");
      }
      for (size_t i = 0; is_new && i < node.inputs.size(); ++i)
        pending.push_back(node.inputs[i].node);
    }
  }

  Diagnostic refusal(NodeId reader, std::string_view headline) const {
    const Span& own = graph_.nodes[reader].origin.span;
    return Diagnostic(own.is_users() ? own : span_, "{}", headline);
  }

  Diagnostic mixing(NodeId reader) const {
    return refusal(reader,
                   fmt::format("this `{}` doesn't treat each of the experts' rows by itself",
                               graph_.nodes[reader].op->name))
        .note("the rows stay along the first axis, since which of them meet depends on the mesh");
  }

  Graph& graph_;
  const Route& route_;
  NodeId dispatch_;
  const Span& span_;
  std::set<NodeId> seen_;
};

void size_route(Route& route, const Shape& choices, double capacity, const Span& span) {
  route.rows = count_elements(choices);
  const int64_t all = route.over.size * route.rows;
  if (all > std::numeric_limits<int32_t>::max())
    throw Diagnostic(span, "the experts get {} rows in a microbatch, and the limit is 2^31", all);
  const double wanted = std::ceil(capacity * static_cast<double>(route.rows));
  route.room = static_cast<int64_t>(std::min(wanted, static_cast<double>(all)));
  const int64_t most = all / choices.back() * std::min(choices.back(), route.own_experts());
  route.most_rounds = (most - 1) / route.room + 1;
}

}  // namespace

void mark_rows(Graph& graph, const Route& route, NodeId dispatch, const Value& result,
               const Span& span) {
  RowMarker(graph, route, dispatch, span).run(result);
}

// Routes don't nest, so a node belongs to the latest.
void size_rows(Graph& graph) {
  std::vector<int64_t> rows(graph.size());  // Of each node that has them.
  Shape choices;
  Route route;
  int64_t nominal = 1;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    if (node.operation_if<kernel::GroupRows>()) choices = node.inputs[0].shape();
    if (auto* own = std::get_if<Route>(&node.attributes)) {
      nominal = own->room;
      size_route(*own, choices, graph.mesh.expert_capacity, node.origin.span);
      route = *own;
    }
    if (ops::is_room(node)) node.attributes = kernel::fill(static_cast<double>(route.room));
    if (node.is_grouped()) node.attributes = kernel::GroupedMatmul{route.rows};

    const bool is_at_tokens =
        node.operation_if<kernel::Dispatch>() ||
        (node.is_all_to_all() && node.collective()->kind == Collective::Kind::from_experts);
    rows[id] = is_at_tokens ? route.rows : node.origin.route != no_route ? route.room : 0;
    const auto resize = [&](Tensor& tensor, int64_t count) {
      if (count > 0) tensor.shape[0] = tensor.shape[0] / nominal * count;
    };
    for (Value& x : node.inputs) resize(x.tensor, rows[x.node]);
    for (Tensor& y : node.outputs) resize(y, rows[id]);
  }
}

}  // namespace ppl

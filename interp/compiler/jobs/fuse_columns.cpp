#include "interp/compiler/jobs/fuse_columns.h"

#include <algorithm>
#include <set>
#include <utility>

namespace ppl {
namespace {

using kernel::Rope;

// A dense tensor with rows of `count` elements, as a part of one with longer rows.
struct Columns {
  int64_t first;
  int64_t count;
  int64_t whole;

  // How a view of the part sees the whole, unless one of its axes runs across the ends of rows.
  std::optional<Value> widen(Value x) const {
    int64_t last_column = x.offset % count;
    x.offset = x.offset / count * whole + first + last_column;
    for (int axis = 0; axis < x.axes(); ++axis) {
      int64_t& stride = x.tensor.strides[axis];
      if (stride % count == 0) {
        stride = stride / count * whole;
      } else {
        last_column += (x.shape()[axis] - 1) * stride;
      }
    }
    return last_column < count ? std::optional(std::move(x)) : std::nullopt;
  }
};

// The parts of `rows` rows each, one after another.
std::vector<Columns> lay_out(const Graph& graph, const std::vector<Value>& parts, int64_t rows) {
  std::vector<Columns> columns;
  int64_t whole = 0;
  for (const Value& part : parts) {
    columns.push_back({whole, graph.nodes[part.node].outputs[part.output].elements() / rows});
    whole += columns.back().count;
  }
  for (Columns& own : columns) own.whole = whole;
  return columns;
}

// The first parts' RoPE nodes, which one kernel can stand for.
struct Ropes {
  std::vector<NodeId> ids;

  // Takes the next part's, if it is alike and turns rows of these columns.
  bool take(const Rewriter& nodes, NodeId id, const Node& beside,
            const std::vector<Columns>& columns) {
    if (id == no_id || !nodes[id].operation_if<Rope>() || nodes[id].fusion ||
        !in_one_job(nodes[id], beside))
      return false;
    const Node& rope = nodes[id];
    const Node& first = ids.empty() ? rope : nodes[ids[0]];
    const Shape& shape = rope.outputs[0].shape;
    const bool fits =
        shape[2] * shape[3] == columns[ids.size()].count && columns[0].whole % shape[3] == 0 &&
        rope.operation<Rope>().inverse == first.operation<Rope>().inverse &&
        are_same(rope.inputs[1], first.inputs[1]) && are_same(rope.inputs[2], first.inputs[2]) &&
        nodes[rope.inputs[1].node].op->role != Role::compute;
    if (fits) ids.push_back(id);
    return fits;
  }

  // The kernel, on the first output of `source`.
  Node join(const Rewriter& nodes, NodeId source, const std::vector<Columns>& columns) const {
    Node rope = nodes[ids[0]];
    const Columns& last = columns[ids.size() - 1];
    Shape shape = rope.outputs[0].shape;
    shape[2] = last.whole / shape[3];
    rope.attributes =
        Rope{rope.operation<Rope>().inverse, shape[2] - (last.first + last.count) / shape[3]};
    rope.outputs[0] = Tensor::dense(rope.outputs[0].dtype, shape);
    rope.inputs[0] = {source, 0, rope.outputs[0]};
    return rope;
  }
};

// The bits of these don't follow their operands' strides, as long as those keep their alignment.
bool takes_strides(const Node& node, size_t input) {
  return node.operation_if<kernel::Map>() || node.operation_if<kernel::Concat>() ||
         (node.operation_if<Rope>() && input == 0) ||
         (node.operation_if<kernel::Attention>() && input < 3) ||
         (node.operation_if<kernel::AttentionGrad>() && input < 4);
}

// The jobs for which the part is held, if all its readers can find it among other columns.
std::optional<std::set<JobKind>> find_holders(const Rewriter& nodes, NodeId id, Columns columns) {
  std::set<JobKind> jobs;
  for (const NodeId next : nodes.readers(id)) {
    const Node& reader = nodes[next];
    if (reader.stage != nodes[id].stage) return std::nullopt;
    if (reader.job != nodes[id].job) jobs.insert(reader.job);
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      const Value& x = reader.inputs[i];
      if (x.node == id && !(takes_strides(reader, i) && columns.widen(x))) return std::nullopt;
    }
  }
  return jobs;
}

// From the given one on, in order. It is empty unless all are in that one's job.
std::vector<NodeId> find_ranges(const Rewriter& nodes, NodeId first, int64_t whole_columns) {
  const Value& weights = nodes[first].inputs[1];
  const std::vector<NodeId> readers = nodes.readers(weights.node);
  std::vector<NodeId> ranges;
  for (int64_t column = 0; column < whole_columns;
       column += nodes[ranges.back()].outputs[0].shape[1]) {
    const auto next = std::ranges::find_if(readers, [&](NodeId id) {
      const auto* op = nodes[id].operation_if<kernel::Matmul>();
      return op && op->whole_columns > 0 && in_one_job(nodes[id], nodes[first]) &&
             nodes[id].inputs[1].offset == column * weights.shape()[0] &&
             are_same(nodes[id].inputs[0], nodes[first].inputs[0]);
    });
    if (next == readers.end()) return {};
    ranges.push_back(*next);
  }
  return ranges;
}

}  // namespace

void concat_in_place(Rewriter& nodes, NodeId id) {
  constexpr int64_t vector_elements = 8;
  const Node& concat = nodes[id];
  const auto* op = concat.operation_if<kernel::Concat>();
  if (!op) return;
  const auto is_own = [&](const Value& x, NodeId reader) {
    return nodes.sole_reader(x.node, x.output) == reader;
  };
  std::vector<Value> parts = concat.inputs;
  if (!std::ranges::all_of(parts, [&](const Value& x) { return is_own(x, id); })) return;
  const std::vector<Columns> columns =
      lay_out(nodes.graph, parts, folded_at(concat.outputs[0].shape, op->axis)[0]);
  Ropes ropes;
  for (Value& part : parts) {
    if (!ropes.take(nodes, part.node, concat, columns)) break;
    part = nodes[part.node].inputs[0];
    if (!is_own(part, ropes.ids.back())) return;
  }

  const NodeId from = parts[0].node;
  const Node& source = nodes[from];
  if (source.op->role != Role::compute || !in_one_job(source, concat) || !source.results.empty() ||
      !(source.operation_if<kernel::Map>() || source.operation_if<kernel::AttentionGrad>()) ||
      parts.size() != source.outputs.size()) {
    return;
  }
  Node fused = source;
  fused.outputs = concat.outputs;
  fused.layouts = concat.layouts;
  fused.results.resize(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].node != from || columns[i].count % vector_elements != 0) return;
    std::optional<Value> result = columns[i].widen({no_id, 0, source.outputs[parts[i].output]});
    if (!result) return;
    fused.results[parts[i].output] = std::move(*result);
  }

  // Reports need to know of a concat only if the model wrote it.
  if (concat.name.empty()) {
    nodes.replace(from, std::move(fused));
    nodes.remove(id);
  } else {
    nodes.merge(from, {from, id}, {id}, std::move(fused));
  }
  if (ropes.ids.empty()) return nodes.move_readers(id, 0, {from});
  nodes.merge(id, ropes.ids, {ropes.ids[0]}, ropes.join(nodes, from, columns));
}

void join_ranges(Rewriter& nodes, NodeId id) {
  const auto* op = nodes[id].operation_if<kernel::Matmul>();
  if (!op || op->whole_columns == 0 || nodes[id].inputs[1].offset != 0) return;
  const std::vector<NodeId> ranges = find_ranges(nodes, id, op->whole_columns);
  if (ranges.size() < 2) return;
  std::vector<Value> parts;
  for (const NodeId range : ranges) parts.push_back({range});
  const int64_t rows = nodes[id].outputs[0].shape[0];
  const std::vector<Columns> columns = lay_out(nodes.graph, parts, rows);
  Ropes ropes;
  for (Value& part : parts) {
    if (!ropes.take(nodes, nodes.sole_reader(part.node), nodes[id], columns)) break;
    part.node = ropes.ids.back();
  }

  // Otherwise the parts that are held would hold the others too.
  const auto holders = find_holders(nodes, parts[0].node, columns[0]);
  for (size_t i = 1; i < parts.size(); ++i) {
    if (!holders || find_holders(nodes, parts[i].node, columns[i]) != holders) return;
  }

  for (size_t i = 0; i < parts.size(); ++i) {
    nodes.redirect(parts[i].node, 0, [&](Value x) {
      x.node = parts[0].node;
      return columns[i].widen(std::move(x)).value();
    });
  }
  if (!ropes.ids.empty())
    nodes.merge(ropes.ids[0], ropes.ids, {ropes.ids[0]}, ropes.join(nodes, id, columns));
  Node product = nodes[id];
  product.inputs[1].tensor.shape[1] = columns[0].whole;
  product.outputs[0] = Tensor::dense(product.outputs[0].dtype, {rows, columns[0].whole});
  nodes.merge(id, ranges, {}, std::move(product));
}

}  // namespace ppl

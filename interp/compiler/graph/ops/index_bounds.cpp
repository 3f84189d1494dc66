// No kernel reports a bad index. So the compiler works out the interval in which each integer lies,
// and refuses an index that might leave its tensor.

#include <algorithm>
#include <limits>
#include <map>

#include "interp/compiler/graph/ops.h"

namespace ppl::ops {
namespace {

// From `low` to `high`, both included.
struct Bounds {
  int64_t low = std::numeric_limits<int32_t>::min();
  int64_t high = std::numeric_limits<int32_t>::max();
};

// What overflows wraps around, and may then be anything.
Bounds spanning(std::initializer_list<int64_t> values) {
  const auto [low, high] = std::minmax(values);
  return low < Bounds{}.low || high > Bounds{}.high ? Bounds{} : Bounds{low, high};
}

Bounds either(Bounds a, Bounds b) { return spanning({a.low, a.high, b.low, b.high}); }

Bounds bounds_of(kernel::Arithmetic operation, Bounds a, Bounds b) {
  using enum kernel::Arithmetic;
  const auto exactly = [&](int64_t x, int64_t y) -> int64_t {
    return integer_arithmetic(operation, static_cast<int32_t>(x), static_cast<int32_t>(y));
  };
  switch (operation) {
    case add: return spanning({a.low + b.low, a.high + b.high});
    case subtract: return spanning({a.low - b.high, a.high - b.low});
    case multiply:
    case multiply_no_nan:
      return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case modulo: return a.low >= 0 && a.high < b.low ? a : spanning({0, b.high - 1});
    case divide:
    case floor_divide:
    case maximum:
    case minimum: break;
  }
  return spanning({exactly(a.low, b.low), exactly(a.low, b.high), exactly(a.high, b.low),
                   exactly(a.high, b.high)});
}

// The integers that an index is computed from.
class IndexSources {
 public:
  IndexSources(const Graph& graph, const Value& ids) : graph_(graph) {
    for (std::vector pending{ids.node}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!bounds_.try_emplace(id).second) continue;
      for (const Value& input : copied_or_read(graph.nodes[id])) {
        if (!is_float(input.dtype())) pending.push_back(input.node);
      }
    }
  }

  bool has(BatchField wanted) const {
    return any([&](const Node& node) {
      const auto* field = std::get_if<BatchField>(&node.attributes);
      return field && *field == wanted;
    });
  }

  bool has(kernel::Opcode opcode) const {
    return any([&](const Node& node) {
      const auto* map = node.operation_if<kernel::Map>();
      return map && map->program->has(opcode);
    });
  }

  // Of the index, if tokens and documents are below `limit` and the graph's own limits.
  Bounds under(int64_t limit) {
    for (auto& [id, bounds] : bounds_) bounds = of_node(graph_.nodes[id], limit);
    return bounds_.rbegin()->second;
  }

 private:
  // The inputs that the values of a node's result depend on.
  static std::span<const Value> copied_or_read(const Node& node) {
    const size_t count = node.operation_if<kernel::TopK>()   ? 0
                         : node.operation_if<kernel::Take>() ? 1
                                                             : node.inputs.size();
    return std::span(node.inputs).first(count);
  }

  bool any(const auto& holds) const {
    return std::ranges::any_of(bounds_,
                               [&](const auto& entry) { return holds(graph_.nodes[entry.first]); });
  }

  Bounds of_value(const Value& x) const {
    return is_float(x.dtype()) ? Bounds{} : bounds_.at(x.node);
  }

  Bounds of_node(const Node& node, int64_t limit) const {
    if (const auto* field = std::get_if<BatchField>(&node.attributes)) {
      const int64_t seq_len = node.outputs[0].shape.back();
      if (*field == BatchField::positions) return {0, seq_len - 1};
      const bool of_documents = *field == BatchField::documents;
      const int64_t own = of_documents ? std::min(graph_.documents, seq_len) : graph_.vocabulary;
      return spanning({0, std::min(own, limit) - 1});
    }
    if (node.operation_if<kernel::TopK>()) return {0, node.inputs[0].shape().back() - 1};
    if (const auto* map = node.operation_if<kernel::Map>()) return of_program(*map->program, node);
    const std::span<const Value> moved = copied_or_read(node);
    Bounds bounds = moved.empty() ? Bounds{} : of_value(moved[0]);
    for (const Value& x : moved) bounds = either(bounds, of_value(x));
    return bounds;
  }

  Bounds of_program(const kernel::MapProgram& program, const Node& node) const {
    std::vector<Bounds> values;
    const auto of_instruction = [&](const kernel::ScalarInstruction& instruction) -> Bounds {
      using enum kernel::Opcode;
      const auto& [opcode, dtype, arguments, word] = instruction;
      if (is_float(dtype)) return {};
      switch (opcode) {
        case input: return of_value(node.inputs[word]);
        case constant: return spanning({static_cast<int32_t>(word)});
        case row:
        case column: return {0, word - 1};
        case convert: return values[arguments[0]];
        case arithmetic:
          return bounds_of(static_cast<kernel::Arithmetic>(word), values[arguments[0]],
                           values[arguments[1]]);
        case compare: return {0, 1};
        case select: return either(values[arguments[1]], values[arguments[2]]);
        case dropout:
        case function:
        case slope: break;
      }
      return {};
    };
    for (const auto& instruction : program.instructions)
      values.push_back(of_instruction(instruction));
    return values[program.outputs[0]];
  }

  const Graph& graph_;
  std::map<NodeId, Bounds> bounds_;  // The last is the index itself.
};

}  // namespace

void need_ids_below(Builder& b, std::string_view op, const Value& ids, int64_t count) {
  if (is_float(ids.dtype())) {
    throw b.error("`{}` takes integer ids, such as tokens, but was given {}", op,
                  name_of(ids.dtype()));
  }
  IndexSources sources(b.graph, ids);
  const auto fits = [&](int64_t limit) {
    const Bounds bounds = sources.under(limit);
    return bounds.low >= 0 && bounds.high < count;
  };
  constexpr int64_t no_limit = int64_t{1} << 31;
  if (fits(no_limit)) return;

  // An interval knows nothing of a `where`'s condition, so it would turn away data that is right.
  if (fits(1) && !sources.has(kernel::Opcode::select)) {
    int64_t limit = 1;
    for (int64_t step = no_limit / 2; step > 0; step /= 2) limit += fits(limit + step) ? step : 0;
    if (sources.has(BatchField::tokens) || sources.has(BatchField::targets))
      b.graph.vocabulary = std::min(b.graph.vocabulary, limit);
    if (sources.has(BatchField::documents)) b.graph.documents = std::min(b.graph.documents, limit);
    return;
  }

  const Bounds bounds = sources.under(fits(1) ? no_limit : 1);
  if (sources.has(BatchField::positions) && !sources.has(kernel::Opcode::arithmetic) &&
      !sources.has(kernel::Opcode::select)) {
    throw b.error("`data.seq_len` is {}, but this `{}` has only {} positions", bounds.high + 1, op,
                  count);
  }
  throw b
      .error("this `{}` takes indices from 0 to {}, but may be given {}", op, count - 1,
             bounds.low < 0 ? bounds.low : bounds.high)
      .note("ppl bounds each integer from the ops that compute it, before anything runs")
      .help(fmt::format("if they never leave that range, say so with `clamp(indices, 0, {})`",
                        count - 1));
}

}  // namespace ppl::ops

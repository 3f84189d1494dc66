#include "interp/compiler/meaning/call_on_shards.h"

#include <algorithm>

#include "interp/compiler/graph/ops.h"
#include "runtime/plan/plan.h"

namespace ppl {
namespace {

bool repeats_one_number(const Value& x) {
  for (int axis = 0; axis < x.axes(); ++axis) {
    if (x.shape()[axis] > 1 && x.tensor.strides[axis] != 0) return false;
  }
  return true;
}

// Whether each result follows from the operands' elements alone, and not from its own index.
bool is_elementwise(const Node& node) {
  using enum kernel::Opcode;
  const auto* map = node.operation_if<kernel::Map>();
  return map && !map->program->has(row) && !map->program->has(column) &&
         !map->program->has(dropout);
}

class ShardedCall {
 public:
  ShardedCall(Builder& b, const Graph& function, const Variable& like, bool may_gather)
      : b_(b),
        function_(function),
        like_(like),
        shape_(b.graph.weights[like.owner].block_shape()),
        may_gather_(may_gather),
        first_scalar_(step_input::count + b.graph.weights[like.owner].first_scalar),
        forms_(function.size()) {
    const Weight& weight = b.graph.weights[like.owner];
    if (like.shard.slice.over.size > 1) slices_ = Layout::of({weight.split.value()});
    if (like.is_sharded()) shards_ = Layout::of({{.over = like.shard.shards}});
  }

  void add(NodeId id, const std::vector<Value>& arguments) {
    const Node& node = function_.nodes[id];
    b_.origin.span = node.origin.span;
    if (node.op->role == Role::variable) {
      const bool is_shard =
          node.stored_in[0] != TracedFunction::scalars && node.outputs[0].shape == shape_;
      Forms& forms = forms_[id].emplace_back();
      (is_shard ? forms.shard : forms.whole) = arguments[node.stored_in[0]];
      return;
    }
    if (node.op->role == Role::view && node.outputs == std::vector{node.inputs[0].tensor}) {
      forms_[id] = {forms_of(node.inputs[0])};
      return;
    }
    const bool on_shards =
        is_elementwise(node) && node.outputs[0].shape == shape_ &&
        std::ranges::any_of(node.inputs, [&](const Value& x) { return !forms_of(x).whole; });
    std::vector<Value> inputs;
    for (const Value& x : node.inputs) inputs.push_back(on_shards ? shard(x) : whole(x));
    std::vector<Tensor> outputs = node.outputs;
    if (on_shards) {
      for (Tensor& output : outputs) output = Tensor::dense(output.dtype, {like_.elements});
    }
    const NodeId added = b_.add(*node.op, node.attributes, std::move(inputs), outputs).node;
    for (int32_t i = 0; i < std::ssize(outputs); ++i) {
      Forms& forms = forms_[id].emplace_back();
      (on_shards ? forms.shard : forms.whole) = b_.graph.output(added, i);
    }
  }

  Value shard(const Value& x) {
    Forms& forms = forms_of(x);
    if (forms.shard) return *forms.shard;
    Value all = whole(x);
    if (repeats_one_number(all)) {
      all.tensor = {all.dtype(), {like_.elements}, {0}};
      return all;
    }
    const Value slice = ops::dense(b_, ops::take_slices(b_, all, shape_, {}, slices_));
    const Value flat = ops::reshape(b_, slice, {slice.elements()});
    return *(forms.shard = ops::take_slices(b_, flat, flat.shape(), {}, shards_));
  }

  // It lies in memory as it does in the function's graph.
  Value whole(Value x) {
    Forms& forms = forms_of(x);
    if (!forms.whole) forms.whole = gather(forms.shard.value());
    const Value& memory = b_.graph.base(*forms.whole);
    const Node& origin = function_.nodes[function_.base(x).node];
    if (origin.op->role == Role::variable && origin.stored_in[0] == TracedFunction::scalars)
      x.offset += first_scalar_;
    x.node = memory.node;
    x.output = memory.output;
    return x;
  }

 private:
  // Of one output.
  struct Forms {
    std::optional<Value> shard;
    std::optional<Value> whole;
  };

  Forms& forms_of(const Value& x) { return forms_[x.node][x.output]; }

  Value gather(Value x) const {
    if (!may_gather_) {
      throw b_.error("an optimizer's state starts from the weight element by element")
          .help("for a tensor of another shape, write `full(shape, 0)`");
    }
    if (like_.is_sharded()) x = ops::all_gather(b_, x, like_.shard.shards);
    x.tensor = Tensor::dense(x.dtype(), slices_.local_shape(shape_));  // Without the padding.
    return slices_.splits.empty() ? x : ops::join_slices(b_, x, shape_, slices_);
  }

  Builder& b_;
  const Graph& function_;
  const Variable& like_;
  Shape shape_;  // Of the weight, or of the rank's own experts.
  bool may_gather_;
  int64_t first_scalar_;  // In the step's inputs.
  Layout slices_;         // Of the weight, over `tp`.
  Layout shards_;         // Of a flat slice, over `dp`.
  std::vector<std::vector<Forms>> forms_;
};

}  // namespace

std::vector<Value> call_on_shards(Builder& b, const TracedFunction& function,
                                  const std::vector<Value>& arguments, const Variable& like,
                                  bool may_gather) {
  ShardedCall call(b, function.graph, like, may_gather);
  for (NodeId id = 0; id < function.graph.size(); ++id) call.add(id, arguments);
  const Shape shape = b.graph.weights[like.owner].block_shape();
  std::vector<Value> results;
  for (const Value& x : function.results)
    results.push_back(x.shape() == shape ? call.shard(x) : call.whole(x));
  return results;
}

}  // namespace ppl

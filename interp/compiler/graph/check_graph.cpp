#include "interp/compiler/graph/check_graph.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/graph/op.h"
#include "kernels/map.h"
#include "support/diagnostic.h"

namespace ppl {
namespace {

bool is_index(int64_t index, const auto& list) { return index >= 0 && index < std::ssize(list); }

bool is_well_formed(const Tensor& tensor) {
  return tensor.shape.size() <= max_axes && tensor.strides.size() == tensor.shape.size() &&
         std::ranges::all_of(tensor.shape, [](int64_t extent) { return extent >= 1; }) &&
         std::ranges::all_of(tensor.strides, [](int64_t stride) { return stride >= 0; });
}

int64_t last_element(const Value& value) {
  int64_t last = value.offset;
  for (int axis = 0; axis < value.axes(); ++axis)
    last += (value.shape()[axis] - 1) * value.tensor.strides[axis];
  return last;
}

template <typename... Operations>
bool launches_one_of(const Node& node) {
  return (node.operation_if<Operations>() || ...);
}

class GraphChecker {
 public:
  GraphChecker(const Graph& graph, std::string_view pass) : graph_(graph), pass_(pass) {}

  void run() {
    for (const Weight& weight : graph_.weights) check_weight(weight);
    for (id_ = 0; id_ < graph_.size(); ++id_) {
      const Node& node = graph_.nodes[id_];
      check_outputs(node);
      check_origin(node);
      for (const Value& input : node.inputs) check_input(node, input);
      check_role(node);
      check_variables(node);
      if (node.op->role == Role::compute && is_microbatch()) check_place(node);
      if (node.accumulator != no_id) check_accumulation(node);
    }
    id_ = no_id;
    if (!has_folded_views()) {
      for (const Mean& mean : graph_.means) check_mean(mean);
    }
    if (is_differentiated() && is_microbatch()) check_accumulators();
  }

 private:
  void require(bool holds, std::string_view fault) const {
    if (holds) return;
    if (id_ == no_id) throw InternalError("after {}, {}", pass_, fault);
    const Node& node = graph_.nodes[id_];
    throw InternalError("after {}, node {} ({}) {}", pass_, id_, node.op ? node.op->name : "?",
                        fault);
  }

  bool is_differentiated() const { return graph_.variables != nullptr; }
  bool has_folded_views() const { return graph_.means[0].values.node == no_id; }
  bool is_microbatch() const { return !graph_.nodes.empty() && is_scheduled(graph_.nodes[0].job); }

  bool is_within_peers(MeshAxis over) const {
    return over.size >= 1 && over.stride >= 1 &&
           graph_.mesh.peers().size % (over.size * over.stride) == 0;
  }

  void check_weight(const Weight& weight) const {
    require(!weight.paths.empty(), "a weight has no path");
    if (!weight.split) return;
    const Split& split = *weight.split;
    require(is_index(split.axis, weight.shape) && split.parts >= 1 &&
                weight.shape[split.axis] % split.parts == 0 && is_within_peers(split.over),
            "a weight has a split that doesn't suit its shape or the mesh");
  }

  void check_outputs(const Node& node) const {
    require(node.op != nullptr, "has no op");
    require(!node.outputs.empty(), "has no output");
    for (const Tensor& output : node.outputs) {
      require(is_well_formed(output), "has a malformed output");
      require(node.op->role == Role::view || output.is_dense(), "has an output that isn't dense");
    }
  }

  void check_origin(const Node& node) const {
    const Origin& origin = node.origin;
    require(origin.scope == no_id || is_index(origin.scope, graph_.scopes), "is in no scope");
    require(origin.sublayer >= 0 && origin.sublayer < graph_.sublayers(),
            "is in no sublayer of the model");
    require(origin.forward >= no_id && origin.forward <= id_, "precedes its forward node");
  }

  void check_input(const Node& node, const Value& value) const {
    require(value.node >= 0 && value.node < id_, "reads a node that doesn't precede it");
    require(is_index(value.output, graph_.nodes[value.node].outputs),
            "reads an output that doesn't exist");
    require(is_well_formed(value.tensor), "reads a malformed view");
    const Value& base = graph_.base(value);
    const Tensor& memory = graph_.nodes[base.node].outputs[base.output];
    require(value.dtype() == memory.dtype, "reads a tensor as another dtype");
    require(value.offset >= 0 && last_element(value) < memory.elements(), "reads outside a tensor");
    const Node& source = graph_.nodes[value.node];
    require(source.accumulator == no_id || source.variable_of(value.output) == no_id,
            "reads what went to an accumulator");
    require(source.loop == no_id || source.loop == node.loop,
            "reads a tensor of a loop from outside");
    require(source.variant == node.variant, "reads a node of another variant");
  }

  void check_role(const Node& node) const {
    const bool launches = std::holds_alternative<kernel::Operation>(node.attributes);
    switch (node.op->role) {
      case Role::compute:
        require(!node.inputs.empty(), "has no input, and is no constant");
        if (node.round || node.counted_route()) return;
        require(launches || node.is_asynchronous(), "has no kernel, collective or copy");
        if (node.host_copy())
          return require(node.inputs[0].tensor == node.outputs[0], "copies a part of a tensor");
        return launches ? check_kernel(node) : check_collective(node);
      case Role::view:
        require(!has_folded_views(), "is a view, though views have been folded");
        return require(!node.inputs.empty(), "is a view of nothing");
      case Role::variable:
        return is_microbatch() ? check_weight_leaf(node)
                               : require(node.variable_of(0) != no_id, "reads no variable");
      case Role::batch:
        return require(node.inputs.empty() && std::holds_alternative<BatchField>(node.attributes),
                       "is no field of the batch");
      case Role::constant: return require(node.inputs.empty() && launches, "is not constant");
    }
  }

  void check_weight_leaf(const Node& node) const {
    const WeightUse* use = node.weight_use();
    require(use && is_index(use->weight, graph_.weights), "names no weight");
    if (!node.inputs.empty()) return check_joined_weights(node);
    const Weight& weight = graph_.weights[use->weight];
    const Tensor& tensor = node.outputs[0];
    // A traced graph has whole weights, and already their splits.
    require(tensor.shape == weight.local_shape() ||
                (!is_differentiated() &&
                 (tensor.shape == weight.shape || tensor.shape == weight.block_shape())),
            "lacks its weight's shape");
    require(tensor.dtype == graph_.dtype_of(use->weight), "is a weight in another precision");
  }

  void check_joined_weights(const Node& node) const {
    VariableId expected = node.variable_of(0);
    int64_t elements = 0;
    for (const Value& part : node.inputs) {
      const VariableId id = graph_.nodes[part.node].variable_of(0);
      const Variable& weight = graph_.variable(id);
      require(weight.is_sharded() || (id == expected && weight.elements == part.elements()),
              "joins weights that lie apart");
      expected = weight.next;
      elements += part.elements();
    }
    require(elements == node.outputs[0].elements(), "lacks its weights' size");
  }

  // What kernel.h asks of the commonest kernels' operands.
  void check_kernel(const Node& node) const {
    using namespace kernel;
    std::span<const Value> operands(node.inputs);
    std::vector<Tensor> results;
    for (const Value& y : graph_.results_of(id_)) {
      require(is_index(y.output, node.outputs) && y.offset >= 0 &&
                  last_element(y) < node.outputs[y.output].elements(),
              "writes outside a tensor");
      results.push_back(y.tensor);
    }
    const Tensor& result = results[0];
    if (node.adds_to_input) {
      require(operands.back().tensor == result && operands.back().offset == 0,
              "adds to an input that is unlike its output");
      operands = operands.first(operands.size() - 1);
    }
    require(
        operands.size() + results.size() <= (is_microbatch() ? max_operands : max_launch_operands),
        "has too many operands");
    if (const auto* product = node.operation_if<Matmul>())
      check_product(*product, operands, result);
    require(!node.is_grouped() || node.origin.route != no_route,
            "is a grouped product of no route");
    if (const auto* map = node.operation_if<Map>()) check_map(*map->program, operands, results);
    for (const Value& x : operands) {
      if (launches_one_of<Map, Softmax, SoftmaxGrad>(node))
        require(x.shape() == result.shape, "has operands of different shapes");
      if (launches_one_of<Concat, Reslice>(node))
        require(x.dtype() == result.dtype, "has operands of different dtypes");
      if (launches_one_of<Reslice, Sum, Softmax, SoftmaxGrad, LogSumExp, TopK, Take, TakeGrad, Norm,
                          NormGrad, Embedding, EmbeddingGrad, CrossEntropy, CrossEntropyGrad,
                          GroupRows, Dispatch, Combine, GateGrad, GroupedMatmulGrad>(node)) {
        require(x.tensor.is_dense(), "has an operand that isn't dense");
      }
    }
  }

  void check_map(const kernel::MapProgram& program, std::span<const Value> operands,
                 const std::vector<Tensor>& outputs) const {
    int64_t inputs = 0;
    for (const kernel::ScalarInstruction& instruction : program.instructions) {
      if (instruction.opcode != kernel::Opcode::input) continue;
      ++inputs;
      require(is_index(instruction.word, operands) &&
                  is_float(instruction.dtype) == is_float(operands[instruction.word].dtype()),
              "lacks an input that its program reads");
    }
    require(inputs == std::ssize(operands) && program.outputs.size() == outputs.size(),
            "has operands that its program lacks");
    for (size_t i = 0; i < outputs.size(); ++i) {
      require(outputs[i].shape == outputs[0].shape, "has operands of different shapes");
      require(
          is_float(program.instructions[program.outputs[i]].dtype) == is_float(outputs[i].dtype),
          "mixes integers and floats");
    }
  }

  void check_product(const kernel::Matmul& op, std::span<const Value> operands,
                     const Tensor& result) const {
    require(operands.size() == (op.epilogue == kernel::Epilogue::none ? 2 : 3) &&
                result.shape.size() >= 2,
            "is no product of two matrices");
    const Value& a = operands[0];
    const Value& b = operands[1];
    require(a.axes() >= 2, "is no product of two matrices");
    Shape left = result.shape;
    Shape right = result.shape;
    left.back() = right.end()[-2] = a.shape().back();
    require(a.shape() == left && b.shape() == right, "has shapes that don't multiply");
    require(a.dtype() == b.dtype() && (result.dtype == a.dtype() || result.dtype == DType::f32),
            "has operands of different dtypes");
  }

  void check_collective(const Node& node) const {
    const auto [kind, over] = *node.collective();
    require(is_within_peers(over) || (!is_microbatch() && over == graph_.mesh.pipeline_axis()),
            "communicates over no axis of the mesh");
    if (node.is_all_to_all()) {
      const Value& rows = node.inputs[0];
      return require(node.origin.route != no_route && rows.tensor.is_dense() &&
                         rows.dtype() == node.outputs[0].dtype &&
                         rows.shape().back() == node.outputs[0].shape.back(),
                     "swaps no rows of a route");
    }
    const std::vector<Value> results = graph_.results_of(id_);
    require(node.inputs.size() == results.size(), "lacks a result for each input");
    const int64_t gathers = kind == Collective::Kind::all_gather ? over.size : 1;
    const int64_t scatters = kind == Collective::Kind::reduce_scatter ? over.size : 1;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& from = node.inputs[i];
      const Tensor& to = results[i].tensor;
      require(
          from.tensor.is_dense() && from.dtype() == to.dtype && to.dtype == node.outputs[0].dtype,
          "needs dense inputs of its own dtype");
      require(from.elements() * gathers == to.elements() * scatters,
              "has sizes that don't suit its group");
    }
  }

  // Every schedule runs F up the stages, then I down them, and each stage's W after its I. So a
  // node may read only what that order has made. Leaves are at hand everywhere.
  void check_place(const Node& node) {
    const bool forward = node.job == JobKind::forward;
    require(forward || node.job == JobKind::input || node.job == JobKind::weight,
            "is in none of F, I and W");
    require(!(forward && node.replay), "is a replay in the forward pass");
    require(!(node.urgent && node.job == JobKind::weight), "is urgent, but in W");
    require(stage_of_sublayer_.try_emplace(node.origin.sublayer, node.stage).first->second ==
                node.stage,
            "is on another stage than the rest of its sublayer");
    for (const Value& input : node.inputs) {
      const Node& source = graph_.nodes[graph_.base(input).node];
      if (source.op->role != Role::compute) continue;
      if (source.job == JobKind::forward) {
        require(source.stage <= node.stage, "reads an activation of a later stage");
        continue;
      }
      require(!forward, "is in the forward pass, but reads the backward pass");
      require(source.stage >= node.stage, "reads a gradient of an earlier stage");
      require(source.job == JobKind::input ||
                  (node.job == JobKind::weight && source.stage == node.stage),
              "waits for a W job");
    }
  }

  void check_accumulation(const Node& node) {
    require(is_differentiated() && is_index(node.accumulator, *graph_.variables),
            "adds to no accumulator");
    require(node.op->role == Role::compute && node.job != JobKind::forward,
            "accumulates outside the backward pass");
    const auto accumulates = [](const auto& operation) {
      if constexpr (requires { operation.accumulate; }) return operation.accumulate;
      return false;
    };
    const auto* operation = std::get_if<kernel::Operation>(&node.attributes);
    require(node.round || (operation && std::visit(accumulates, *operation)),
            "overwrites its accumulator");
    int64_t elements = 0;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.variable_of(i) == no_id) continue;
      require(node.outputs[i].dtype == DType::f32, "accumulates other than fp32");
      elements += node.outputs[i].elements();
    }
    const std::vector<VariableId> sums = graph_.accumulators_of(node);
    for (const VariableId sum : sums) elements -= elements_of(graph_.variable(sum));
    require(elements == 0, "lacks its accumulator's size");

    // Otherwise the order of the sum would depend on the schedule. The last pass settles the jobs.
    for (const VariableId sum : sums) {
      const Node& first = *first_writers_.try_emplace(sum, &node).first->second;
      require(
          first.stage == node.stage && (first.job == node.job || pass_ != "split_variants_alike"),
          "adds to an accumulator that another kind of job adds to");
      written_.emplace(sum, node.variant);
    }
  }

  int64_t elements_of(const Variable& sum) const {
    require(sum.owner == no_id || !graph_.weights[sum.owner].frozen,
            "accumulates the gradient of a frozen weight");
    for (const MeshAxis group : sum.partial)
      require(is_within_peers(group), "is partial over no axis of the mesh");
    return std::min(sum.elements, sum.shard.slice_elements);
  }

  // A microbatch assigns no variable, or the schedule would change the result.
  void check_variables(const Node& node) const {
    if (node.accumulator != no_id) return;
    require(node.stored_in.empty() || !is_microbatch() || node.op->role == Role::constant ||
                fills_cache(node),
            "assigns a variable in a microbatch");
    for (size_t i = 0; i < node.stored_in.size(); ++i) {
      if (node.stored_in[i] == no_id) continue;
      require(is_differentiated() && is_index(node.stored_in[i], *graph_.variables),
              "names no variable");
      const Variable& variable = graph_.variable(node.stored_in[i]);
      require(node.outputs[i].dtype == variable.dtype &&
                  node.outputs[i].elements() == variable.elements,
              "lacks its variable's dtype or size");
    }
  }

  void check_mean(const Mean& mean) const {
    require(is_index(mean.values.node, graph_.nodes) && is_index(mean.weights.node, graph_.nodes) &&
                mean.values.elements() == mean.weights.elements() * mean.width &&
                mean.values.dtype() == DType::f32,
            "a mean lacks an fp32 value for each of its weights");
  }

  void check_accumulators() const {
    const int64_t variants = graph_.variants.empty() ? 1 : std::ranges::max(graph_.variants) + 1;
    const auto gradients = std::ranges::count_if(*graph_.variables, [](const Variable& variable) {
      return variable.kind == Variable::Kind::gradients && variable.within == no_id;
    });
    require(std::ssize(written_) == variants * (gradients + std::ssize(graph_.means)),
            "some microbatches add nothing to an accumulator");
  }

  const Graph& graph_;
  std::string_view pass_;
  NodeId id_ = no_id;  // The node that is being checked, if any.
  std::map<int32_t, int32_t> stage_of_sublayer_;
  std::map<int32_t, const Node*> first_writers_;  // By accumulator.
  std::set<std::pair<int32_t, int32_t>>
      written_;  // Accumulators, and the variants that add to them.
};

}  // namespace

void check_graph(const Graph& graph, std::string_view after_pass) {
  GraphChecker(graph, after_pass).run();
  if (after_pass != "add_state") return;  // No later pass changes these.
  for (const Graph* once : {&graph.state->initialize, &graph.state->setup, &graph.state->update})
    GraphChecker(*once, after_pass).run();
}

}  // namespace ppl

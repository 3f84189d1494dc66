#include "interp/compiler/meaning/declare_state.h"

#include <algorithm>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/graph/optimizer_rule.h"

namespace ppl {
namespace {

using Kind = Variable::Kind;

class Declarer {
 public:
  explicit Declarer(Graph& graph) : graph_(graph), variables_(*graph.variables) {}

  ModelState run() {
    const auto weights = static_cast<WeightId>(graph_.weights.size());
    state_.weights.resize(weights);
    for (VariableId id = 0; id < std::ssize(variables_); ++id) {
      if (variables_[id].kind == Kind::gradients)
        state_.weights[variables_[id].owner].gradients.push_back({id});
    }
    declare_numbers();
    for (WeightId id = 0; id < weights; ++id) declare_values(id);
    for (WeightId id = 0; id < weights; ++id) {
      if (!state_.weights[id].gradients.empty()) declare_optimizer(id);
    }
    for (Node& node : graph_.nodes) {
      if (node.op->role == Role::constant || fills_cache(node)) declare_result(node);
    }
    graph_.variables = std::make_shared<const std::vector<Variable>>(std::move(variables_));
    return std::move(state_);
  }

 private:
  VariableId add(Variable variable) {
    variables_.push_back(std::move(variable));
    return static_cast<VariableId>(variables_.size() - 1);
  }

  VariableId add_part(std::string name, VariableId whole, int64_t offset, int64_t elements = 1) {
    return add({.name = std::move(name), .elements = elements, .within = whole, .offset = offset});
  }

  // The elements of `whole` that go with those of `like`.
  VariableId add_shard(VariableId whole, const Variable& like) {
    Variable shard = variables_[whole];
    if (shard.is_sharded() == like.is_sharded()) return whole;
    shard.elements = like.elements;
    shard.shard = like.shard;
    shard.within = whole;
    variables_[whole].elements = like.elements * like.shard.shards.size;
    return add(std::move(shard));
  }

  void save(VariableId id, SavedVariable::Kind kind, WeightId weight) {
    const Variable& variable = variables_[id];
    const bool is_state = kind == SavedVariable::Kind::state;
    state_.saved.push_back({is_state ? variable.name : graph_.weights[weight].path(), kind, weight,
                            !is_state && !graph_.weights[weight].initializer, variable.dtype,
                            variable.shape, variable.shard, variable.elements});
    state_.saved_ids.push_back(id);
  }

  void declare_numbers() {
    int64_t scalars = 0;
    for (const Weight& weight : graph_.weights)
      scalars += weight.optimizer ? weight.optimizer->scalars : 0;
    state_.inputs = add({.name = "inputs", .elements = step_input::count + scalars});

    int64_t means_end = step_input::count;
    for (const Mean& mean : graph_.means) means_end += mean.width;
    const int64_t totals = means_end + std::ssize(graph_.weights);
    state_.totals = add({.name = "totals", .elements = totals});
    state_.own_signals = add_part("totals", state_.totals, 0, step_input::count);
    state_.own_means = add_part("totals", state_.totals, 0, means_end);
    int64_t offset = step_input::count;
    for (size_t mean = 0; mean < graph_.means.size(); ++mean) {
      Variable& sum = variables_[graph_.accumulator_of_mean(mean)];
      sum.within = state_.totals;
      sum.offset = offset;
      offset += sum.elements;
    }

    state_.outputs = add({.name = "outputs", .elements = step_output::flag + totals});
    state_.summed = add_part("outputs", state_.outputs, step_output::flag, totals);
    state_.grad_norm = add_part("grad_norm", state_.outputs, step_output::grad_norm);
    state_.grad_scale = add_part("grad_scale", state_.outputs, step_output::grad_scale);
  }

  // Only a frozen weight does without fp32, since nothing will be added to it.
  void declare_values(WeightId id) {
    WeightVariables& own = state_.weights[id];
    const bool trained = !own.gradients.empty();
    const bool frozen = graph_.weights[id].frozen && !graph_.weights[id].is_buffer;
    Variable master =
        graph_.variable_like(id, trained ? Kind::optimizer : Kind::weights, DType::f32);
    master.name += ":master";
    own.values = own.copy = add_shard(id, master);
    if (graph_.dtype_of(id) != DType::f32 && !frozen) own.values = add(std::move(master));
    using Saved = SavedVariable::Kind;
    save(own.values, frozen ? Saved::frozen : trained ? Saved::trained : Saved::unused, id);
  }

  void declare_optimizer(WeightId id) {
    WeightVariables& own = state_.weights[id];
    const Weight& weight = graph_.weights[id];
    const Variable like = graph_.variable_like(id, Kind::optimizer, DType::f32);
    for (auto& [accumulator, reduced] : own.gradients) reduced = add_shard(accumulator, like);
    own.squared_norm = add_part(weight.path() + ":squared_norm", state_.totals,
                                variables_[state_.own_means].elements + id);

    const OptimizerRule& rule = *weight.optimizer;
    for (size_t i = 0; i < rule.state_names.size(); ++i) {
      Variable state = like;
      state.name += ":" + rule.state_names[i];
      // A tensor of another shape is whole on each rank that has the weight.
      if (const Value& start = rule.start.results[i]; start.shape() != weight.block_shape()) {
        state.shape = start.shape();
        state.elements = start.elements();
        state.shard = {};
      }
      own.state.push_back(add(std::move(state)));
      save(own.state.back(), SavedVariable::Kind::state, id);
    }
  }

  // It is on the ranks that read it.
  void declare_result(Node& node) {
    const Tensor& tensor = node.outputs[0];
    node.stored_in = {add({.name = std::string(node.op->name),
                           .dtype = tensor.dtype,
                           .elements = tensor.elements(),
                           .owner = static_cast<VariableId>(variables_.size())})};
  }

  Graph& graph_;
  std::vector<Variable> variables_;
  ModelState state_;
};

}  // namespace

ModelState declare_state(Graph& microbatch) { return Declarer(microbatch).run(); }

}  // namespace ppl

#pragma once

#include <vector>

#include "interp/compiler/graph/graph.h"
#include "runtime/plan/plan.h"

namespace ppl {

// The variables that go with one weight.
struct WeightVariables {
  struct Gradient {
    VariableId accumulator = no_id;
    VariableId reduced = no_id;  // The part of its sum over all ranks that goes with `values`.
  };

  VariableId values = no_id;  // What is drawn, updated and saved. In bf16, the fp32 master weights.
  VariableId copy = no_id;    // The same elements of the weight itself, which may be `values`.

  // Only a weight that is trained has the rest.
  std::vector<Gradient> gradients;  // They add up.
  VariableId squared_norm = no_id;
  std::vector<VariableId> state;
};

// All that a model keeps between microbatches, and the graphs that work on that alone.
struct ModelState {
  std::vector<WeightVariables> weights;

  VariableId inputs = no_id;  // See step_input and step_output.
  VariableId outputs = no_id;
  VariableId totals = no_id;  // A rank's terms of the outputs that are sums, from the flag on.
  // Parts of those three.
  VariableId own_signals = no_id;  // The flag and `abort`.
  VariableId own_means = no_id;    // Those, and the means.
  VariableId summed = no_id;
  VariableId grad_norm = no_id;
  VariableId grad_scale = no_id;

  // What a checkpoint has, and the variable that each is.
  std::vector<SavedVariable> saved;
  std::vector<VariableId> saved_ids;

  Graph initialize;  // See RankPlan for these two.
  Graph setup;
  Graph update;  // The jobs that run once in a step. Each node's `job` is its job's kind.
};

}  // namespace ppl

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A function of whole tensors. Its graph reads argument i as variable i.
struct TracedFunction {
  // The state's tensors follow these. Each scalar is read at its index in one vector.
  enum Argument : uint8_t { weight, gradient, scalars, first_state };

  Graph graph;
  std::vector<Value> results;  // In fp32.
};

// What an optimizer does for weights of one shape. It knows nothing of the mesh, of clipping, or of
// steps that make no update.
struct OptimizerRule {
  std::vector<std::string> state_names;
  int64_t scalars = 0;  // The numbers that the host works out for each step.

  TracedFunction start;   // From the weight alone, the state.
  TracedFunction update;  // The weight, and then the state.

  // If set, this kernel stands for `update`. It takes the gradient's scale and the scalars, and in
  // place changes the gradient to zeros, the weight, the state, and any copy of the weight.
  // One that has a field `weights` takes so many at once: all their scalars, and then each one's
  // rest.
  std::optional<kernel::Operation> fused;
};

}  // namespace ppl

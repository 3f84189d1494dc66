#pragma once

#include <vector>

#include "interp/compiler/compile.h"
#include "interp/compiler/search/request.h"

namespace ppl {

// Whole layers are easier to read and to write rules for, so a finer cut must gain this much.
inline constexpr double least_gain_inside_a_layer = 0.01;

// Proposes cuts, by simulating the step with each layer's own times. Those leave out memory and
// messages, so the real plans must decide.
class Balancer {
 public:
  // The layers' times include the replays of these rules. The graph and request must outlive it.
  Balancer(const Graph& graph, const std::vector<EachRule>& rules, const Request& request,
           const CompileOptions& options);

  // Cuts between whole layers: the fastest that it finds, and then slower ones to fall back on, of
  // which the last is even. If the request leaves no choice, there is only the strategy's cut.
  std::vector<StageSizes> by_layers() const;

  // Cuts between any sublayers that seem faster than `known`, the fastest first. Unless that one
  // `fits`, the cut that shares the sublayers evenly follows.
  std::vector<StageSizes> by_sublayers(const StageSizes& known, bool fits) const;

  // Of the step with this cut, as far as it can tell. The request must leave the cut open.
  double seconds(const StageSizes& sizes) const;

 private:
  const Graph& graph_;
  const Request& request_;
  bool guesses_;
  StageSizes plain_;
  // A layer takes less time than its sublayers would apart, since its collectives overlap its work.
  std::vector<StageCost> layers_;
  std::vector<StageCost> sublayers_;
};

}  // namespace ppl

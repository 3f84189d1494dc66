#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Where weights are sharded, has each sublayer gather its own from the replicas, once in
// each job that reads them. No gathered weight outlives its job.
Graph gather_weights(Graph graph);

}  // namespace ppl

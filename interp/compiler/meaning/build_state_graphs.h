#pragma once

// Each fills in one of a ModelState's graphs, which it takes empty.

#include "interp/compiler/graph/model_state.h"

namespace ppl {

Graph build_initialize(Graph graph, const ModelState& state);
Graph build_setup(Graph graph, const ModelState& state, const Graph& microbatch);

// It follows the sublayers and not the stages, so that no message and no sum depends on the cut:
//  - where each replica updates a shard but reads all, the weights are gathered;
//  - gradients are summed over the replicas, and then over any other ranks that share them. The
//    tensors of one sublayer are a bucket, which travels in one call;
//  - all ranks agree on the means and the gradient norm;
//  - its optimizer takes the clipped gradient. Unless the norm and every loss are finite, all that
//    the optimizer returns is ignored.
Graph build_update(Graph graph, const ModelState& state, const Graph& microbatch, double clip_norm);

}  // namespace ppl

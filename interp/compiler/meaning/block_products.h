#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Has a product that reads a gather over `tp`, or that a sum over `tp` reads, run on
// `mesh.tp_blocks` blocks of its rows in turn. Each block's collective then runs beside another
// block's product. The blocks may change a product's bits and a sum's order, so they are the same
// in every plan.
//
// It needs a graph without views.
Graph block_products(Graph graph);

}  // namespace ppl

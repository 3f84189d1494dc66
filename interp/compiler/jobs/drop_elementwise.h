#pragma once

#include "interp/compiler/graph/graph.h"

namespace ppl {

// Marks as transient the element-wise results that the backward pass can make again at almost no
// cost: inside the fused kernels that read them, from tensors that it holds anyway, or from one
// that is smaller than they are together. So an activation that is written as several ops holds
// only its input, as a built-in one does.
//
// It needs a differentiated graph without views. It looks at no rule, so all plans have one result.
Graph drop_elementwise(Graph graph);

}  // namespace ppl

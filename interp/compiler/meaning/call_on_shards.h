#pragma once

#include <vector>

#include "interp/compiler/graph/builder.h"
#include "interp/compiler/graph/optimizer_rule.h"

namespace ppl {

// Adds a call of one of a weight's optimizer's functions. Every argument or result that has the
// weight's shape is flat, and has only the elements that a rank has of `like`. The others are
// whole, and the scalars are all the step's inputs.
//
// Element-wise ops work on those shards. For any other, each rank gathers the tensor, and all
// compute the same. So an optimizer says nothing of the mesh, and one that needs no matrix sends
// nothing. Unless it `may_gather`, such an op is a mistake, on any mesh.
std::vector<Value> call_on_shards(Builder& b, const TracedFunction& function,
                                  const std::vector<Value>& arguments, const Variable& like,
                                  bool may_gather);

}  // namespace ppl

#pragma once

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/settings.h"

namespace ppl {

// The machine that the program's `cluster` block describes, or else `own`, with its speeds.
// Throws a Diagnostic if the mesh doesn't suit its nodes.
Machine choose_cluster(const Evaluator& evaluator, const Settings& settings, const Machine& own);

// What each rank's plan may take. On a CPU, the batches need the same memory.
int64_t memory_of_each(const Settings& settings, const Machine& own, const Mesh& mesh);

// What each rank may offload.
int64_t host_memory_of_each(const Settings& settings, const Machine& own);

}  // namespace ppl

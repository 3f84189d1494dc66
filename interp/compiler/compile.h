#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "interp/compiler/compiled.h"

namespace ppl {

// A search's plans never run, so it neither verifies them nor prices their rules. For a guess it
// needs no fine balance either.
enum class Thoroughness : uint8_t { guess, plan, report };

// Sees the graph of the plan that is chosen, after each pass by name. The first is "trace".
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

// Of the passes that give one variant's graph, in their order.
std::vector<std::string_view> pass_names();

struct CompileOptions {
  const Rates& rates;      // By which the plan is timed.
  const Machine& machine;  // Whose kernels' workspace it has.
  Thoroughness thoroughness = Thoroughness::report;
  PassObserver after_pass;  // May be empty.
};

// From a traced forward pass to a verified plan. Throws a Diagnostic if the strategy doesn't suit
// the model; a plan that doesn't fit is still returned.
Compiled compile(Graph traced, const Strategy& strategy, const CompileOptions& options);

// The rest are the stretches of compile(), in its order. A search runs once those that come before
// its choice, and repeats only the others.

// What one rank computes for one microbatch, in any pipeline.
struct Meaning {
  Graph graph;
  double model_flops = 0;  // Of the microbatch, on all its ranks.
  std::vector<Diagnostic> warnings;
};
Meaning fix_meaning(Graph traced, const Strategy& strategy, const PassObserver& observer);

// Adds each variant's replays to a graph that has been cut, and then calls divide_jobs().
Graph form_jobs(Graph cut, const Variants& variants, const PassObserver& observer = {});
Graph divide_jobs(Graph replayed, const PassObserver& observer = {});

// For the one plan that is kept. The meaning's graph has been cut, and `variants` are its marks.
Compiled finish_plan(Compiled compiled, Meaning cut, const Variants& variants,
                     const Strategy& strategy, const CompileOptions& options);

}  // namespace ppl

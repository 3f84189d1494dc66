#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "interp/compiler/recompute_rules.h"
#include "interp/compiler/schedule/order.h"
#include "interp/compiler/stage_sizes.h"
#include "runtime/plan/batch_shape.h"

namespace ppl {

// How a model is to be trained, with nothing left to search for. The spans are where the program
// said so.
struct Strategy {
  BatchShape batch;
  double clip_norm = 1;  // Infinite for no clipping.
  bool whole_logits = false;
  Span mesh_span;
  Span cp_span;
  Span ep_span;

  Pipeline pipeline;                      // Checked.
  std::optional<StageSizes> stage_sizes;  // Even, if absent.
  Span layers_span;
  std::vector<EachRule> recompute;

  bool pairs_jobs = true;  // Where that hides all-to-alls.
  bool evaluates = false;  // If so, the plan also has a step of forward jobs alone.

  int threads = 1;                                                  // Of each rank.
  int64_t memory_bytes = 0;                                         // Of each rank.
  int64_t host_memory_bytes = std::numeric_limits<int64_t>::max();  // For what each offloads.
  Span span;  // For what concerns the plan as a whole.
};

}  // namespace ppl

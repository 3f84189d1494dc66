#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interp/compiler/cost/estimate_step.h"
#include "interp/compiler/cost/price_rules.h"
#include "interp/compiler/lower/assemble.h"

namespace ppl {

// A collective inside a job, when no expert overflows.
struct JobCollective {
  std::string name;  // "MODULE_PATH:all_reduce"
  Collective collective;
  JobType job;
  bool replay = false;
  int64_t bytes = 0;
};

struct Compiled {
  Graph graph;  // After the last pass.
  Assembly assembly;
  StageSizes stage_sizes;
  std::optional<Rates> rates;  // By which it was timed.
  Costs costs;
  std::vector<RuleEffect> recompute;
  std::optional<std::vector<EachRule>> fitted;  // Those rules, if `fit` wrote them.
  std::vector<std::string> kept;                // In the model's order.
  std::vector<JobCollective> collectives;
  std::map<int, std::vector<std::string>>
      narrowed;  // Weights split in fewer ways than tp, by ways.
  std::vector<Diagnostic> warnings;

  int64_t parameters = 0;
  int64_t active_parameters = 0;  // That one token uses.
  double model_flops = 0;         // Of a step.
  double mfu = 0;
  StepEstimate step;              // With any experts equally loaded.
  double worst_step_seconds = 0;  // However the tokens choose.
  int64_t memory_bytes = 0;       // That each rank may take.
  int64_t host_memory_bytes = std::numeric_limits<int64_t>::max();

  bool fits() const { return assembly.fits(memory_bytes) && fits_on_host(); }
  bool fits_on_host() const { return assembly.host_bytes() <= host_memory_bytes; }
  // The share of the step for which the busiest rank copies to its host. It copies as much back.
  double host_link_load() const;
  double tokens_per_s() const {
    return static_cast<double>(assembly.plan.batch.tokens()) / step.seconds;
  }
};

// Fills in the lists that reports show. `cut` and `variants` are what the jobs were formed from.
void list_for_reports(Compiled& compiled, const Graph& cut, const Variants& variants);

}  // namespace ppl

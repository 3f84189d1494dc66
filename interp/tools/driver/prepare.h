#pragma once

#include <optional>
#include <string>
#include <vector>

#include "interp/compiler/compile.h"
#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/settings.h"
#include "interp/tools/driver/stored_weights.h"

namespace ppl {

// Where a program is to run.
struct Target {
  static constexpr int max_threads = 1024;

  Machine machine;
  std::optional<int> threads;  // Of each rank on a CPU. By default the ranks share out the cores.
  double timeout_seconds = 0;  // Of `run()`.
  bool runs = false;  // If so, the plan has the workspace that this machine's kernels need.
  Thoroughness thoroughness = Thoroughness::report;
  PassObserver after_pass = {};
};

// A program, compiled. No data or weights have been opened.
struct Prepared {
  Settings settings;
  Compiled compiled;
  Machine machine;
  Machine cluster;  // What the plan is timed for: `machine`, unless the program describes another.
  int64_t vocabulary = 0;
  std::vector<StoredModel> stored;
  OptimizerScalars scalars;
};

// `file` is the place of errors that have no better one.
Prepared prepare(Evaluator& evaluator, const Program& program, const Span& file,
                 const Target& target);

void require_model_and_mesh(const Settings& settings, const Span& file);

// Its `compiled` has only the assembly and the limit of memory.
struct PreparedGeneration {
  Prepared prepared;
  int64_t prefill_tokens = 0;  // As in GenerationPlan.
};

// For a sample of `length` tokens, of the evaluator's current program.
PreparedGeneration prepare_generation(Evaluator& evaluator, Settings settings, int64_t length,
                                      int64_t known_tokens, const Target& target);

// Throws a Diagnostic, which says what takes the memory, unless the plan fits.
void require_fit(const Prepared& prepared);
void require_fit_on_host(const Prepared& prepared);  // Of what it offloads, alone.

// The program must be the evaluator's current one: the rate may depend on its settings.
double learning_rate(Evaluator& evaluator, const Settings& settings, int64_t step);

// For a setting that has no default.
Diagnostic unset(const Settings& settings, std::string_view key, std::string_view example);

}  // namespace ppl

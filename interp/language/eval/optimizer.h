#pragma once

// Optimizers as values of the language, and what the host computes for them in each step.

#include <functional>
#include <map>
#include <vector>

#include "interp/language/eval/callable.h"

namespace ppl {

struct Graph;
struct Naming;
struct Settings;

// Either a rule for a weight, or groups of weights with an optimizer each.
struct Optimizer {
  static constexpr std::string_view name = "an optimizer, such as `adamw(lr = 1e-3)`";

  struct Group {
    Object selector;  // A list of globs, or a function of the weight.
    Object optimizer;
    Span span;
  };

  Object state;   // fn(weight), or `none`.
  Object update;  // fn(weight, gradient, state, step)
  std::vector<Group> groups;

  Object learning_rate;  // For the log: a number, or a function of the step.
  Record settings;       // For checkpoints, to say what has changed.
};

// What functions have returned for a step, so that each is called once.
using KnownRates = std::map<std::pair<const Boxed*, double>, double>;

// Where one weight's optimizer is in a run.
struct StepCount {
  Evaluator& evaluator;
  int64_t step = 1;
  int64_t updates = 1;  // Fewer, after skipped steps or if the weight was frozen.
  KnownRates& rates;

  // Of a number, or of a function at that step. Throws a Diagnostic unless it is at least 0.
  double rate(const Object& learning_rate, const Object& at, const Span& span) const;
};

// An update's `step`, and any arithmetic on it and numbers alone. The host works it out for each
// step in fp64. To any other op it is an fp32 tensor without axes.
struct StepNumber final : Boxed {
  std::string_view kind() const override { return "a tensor"; }

  std::function<Object(const StepCount&)> value;
};

// Of a StepNumber or a number.
Object value_at(const Object& number, const StepCount& count);

// The numbers that a model's optimizers take from the host.
class OptimizerScalars {
 public:
  // Traces `settings.optimizer`, and gives each weight that isn't frozen its rule. If that has no
  // rate for the log, it gets the first that its updates ask for.
  static OptimizerScalars trace(Evaluator& evaluator, Settings& settings, const Naming& naming,
                                Graph& model, std::vector<Diagnostic>& warnings);

  // As Weight::first_scalar numbers them. `updates` gives a weight's count, with this step's.
  void compute(Evaluator& evaluator, int64_t step, const std::function<int64_t(size_t)>& updates,
               std::vector<float>& scalars) const;

 private:
  std::vector<std::vector<Object>> of_rule_;
  std::vector<std::pair<size_t, size_t>> weights_;  // Each with its rule.
};

}  // namespace ppl

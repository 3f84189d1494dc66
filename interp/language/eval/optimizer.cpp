#include "interp/language/eval/optimizer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "interp/compiler/graph/optimizer_rule.h"
#include "interp/language/eval/fused_update.h"
#include "interp/language/eval/tracer.h"

namespace ppl {
namespace {

// Finds each weight's optimizer among the groups.
class GroupFinder {
 public:
  GroupFinder(Evaluator& evaluator, const Graph& model) : evaluator_(evaluator), model_(model) {}

  const Optimizer* find(const Optimizer& optimizer, const Weight& weight) {
    if (optimizer.groups.empty()) return &optimizer;
    for (const Optimizer::Group& group : optimizer.groups) {
      if (!selects(group, weight)) continue;
      used_.insert(&group);
      return find(group.optimizer.as<Opaque<Optimizer>>()->value, weight);
    }
    throw Diagnostic(optimizer.groups.back().span, "no group has an optimizer for `{}`",
                     weight.path())
        .help("end the list with `[\"*\", adamw()]`, or put the weight in `train.freeze`");
  }

  // A group that can take no weight is a mistake, such as a misspelled path.
  void require_all_used(const Optimizer& optimizer, const Span& setting,
                        std::vector<Diagnostic>& warnings) const {
    for (const Optimizer::Group& group : optimizer.groups) {
      const Span& span = group.span.is_users() ? group.span : setting;
      if (const List* globs = group.selector.as<List>()) {
        for (const Object& glob : globs->items)
          require_match(model_.weights, {span, glob.as<Text>()->text}, "by_path");
        if (!used_.contains(&group) && globs->items != std::vector<Object>{Text("*")}) {
          warnings.push_back(
              Diagnostic(span, "the group {} trains no weight", describe(group.selector))
                  .note("those that it matches are frozen, or an earlier group takes them")
                  .as_warning());
        }
      } else if (!used_.contains(&group)) {
        const auto* closure = group.selector.as<Closure>();
        throw Diagnostic(span, "{} holds for no weight that this optimizer trains",
                         closure && !closure->title.empty() ? fmt::format("`{}`", closure->title)
                                                            : "a group's function");
      }
      if (used_.contains(&group))
        require_all_used(group.optimizer.as<Opaque<Optimizer>>()->value, setting, warnings);
    }
  }

 private:
  bool selects(const Optimizer::Group& group, const Weight& weight) const {
    if (const List* globs = group.selector.as<List>()) {
      return std::ranges::any_of(globs->items, [&](const Object& glob) {
        return matches(glob.as<Text>()->text, weight.paths);
      });
    }
    const Record facts{{"path", Text(weight.path())},
                       {"shape", list_of(weight.shape)},
                       {"in_layer", weight.in_layer},
                       {"stacks_experts", weight.stacks_experts}};
    const auto budget = evaluator_.fresh_budget();
    const Object holds = evaluator_.call_with(group.selector, {facts}, group.span);
    if (holds.as<bool>()) return *holds.as<bool>();
    throw Diagnostic(group.span, "a group's function returns a boolean, but this one returned {}",
                     holds.kind());
  }

  Evaluator& evaluator_;
  const Graph& model_;
  std::set<const Optimizer::Group*> used_;
};

// Traces one optimizer's two functions for one shape.
class RuleTracer {
 public:
  RuleTracer(Evaluator& evaluator, const Settings& settings, const Optimizer& optimizer,
             const Weight& weight)
      : evaluator_(evaluator),
        settings_(settings),
        optimizer_(optimizer),
        weight_(weight),
        span_(settings.span_of("train.optimizer")) {}

  OptimizerRule trace() {
    if (!optimizer_.state.is_none()) rule_.start = traced([&](Tracer& t) { return start(t); });
    rule_.update = traced([&](Tracer& t) { return update(t); });
    rule_.scalars = std::ssize(scalars);
    return std::move(rule_);
  }

  std::vector<Object> scalars;
  Object first_rate;

 private:
  template <typename Body>
  TracedFunction traced(Body body) {
    Tracer tracer(settings_);
    if (weight_.stacks_experts) tracer.stack_of_experts = weight_.shape;
    const Scoped tracing(evaluator_.tracer, &tracer);
    const auto budget = evaluator_.fresh_budget();
    std::vector<Value> results = body(tracer);
    if (!rule_.fused) scalars = std::move(tracer.scalars);
    first_rate = tracer.first_rate;
    return {std::move(tracer.at(span_).graph), std::move(results)};
  }

  Object argument(Tracer& tracer, size_t index, const Shape& shape) const {
    return Traced({ops::read(tracer.at(span_), static_cast<VariableId>(index), DType::f32, shape)});
  }

  // A number stands for a tensor of that shape.
  Value result(Tracer& tracer, const Object& value, std::string_view name,
               const Shape& shape) const {
    const Argument given{value, &span_, name};
    Builder& b = tracer.at(span_);
    return value.is_number() ? ops::constant(b, given.fp32(), DType::f32, shape)
                             : ops::cast(b, tracer.tensor(given).value, DType::f32);
  }

  std::vector<Value> start(Tracer& tracer) {
    const Object state = evaluator_.call_with(
        optimizer_.state, {argument(tracer, TracedFunction::weight, weight_.shape)}, span_);
    if (!state.as<Record>()) {
      throw Diagnostic(span_, "an optimizer's `state` returns a record, but this one returned {}",
                       state.kind());
    }
    std::vector<Value> results;
    for (const auto& [name, value] : state.as<Record>()->fields) {
      rule_.state_names.push_back(name);
      results.push_back(result(tracer, value, name, weight_.shape));
    }
    return results;
  }

  std::vector<Value> update(Tracer& tracer) {
    Record state;
    for (const std::string& name : rule_.state_names) {
      const size_t i = state.fields.size();
      state.add(name,
                argument(tracer, TracedFunction::first_state + i, rule_.start.results[i].shape()));
    }
    StepNumber step;
    step.value = [](const StepCount& count) { return Object(count.updates); };
    const Object next = evaluator_.call_with(
        optimizer_.update,
        {argument(tracer, TracedFunction::weight, weight_.shape),
         argument(tracer, TracedFunction::gradient, weight_.shape), state, step},
        span_);
    if (const auto* fused = next.as<Opaque<FusedUpdate>>()) return take(fused->value);

    const Record* record = next.as<Record>();
    const Object* returned = record ? record->find("state") : nullptr;
    const Record none;
    const Record* next_state = returned ? returned->as<Record>() : &none;
    if (!record || !record->find("weight") || !next_state ||
        record->fields.size() != (returned ? 2 : 1) ||
        !std::ranges::is_permutation(next_state->names(), rule_.state_names)) {
      throw Diagnostic(span_, "an optimizer's `update` returns its new `weight` and `state`")
          .note("this one returned " + describe(next, 100))
          .note(rule_.state_names.empty()
                    ? "its `state` function gives no tensor"
                    : fmt::format("the state has `{}`", fmt::join(rule_.state_names, "`, `")));
    }
    std::vector results{checked(tracer, *record->find("weight"), "weight", weight_.shape)};
    for (const auto& [name, old] : state.fields)
      results.push_back(checked(tracer, *next_state->find(name), name, shape_of(old)));
    return results;
  }

  Value checked(Tracer& tracer, const Object& value, std::string_view name,
                const Shape& shape) const {
    Value x = result(tracer, value, name, shape);
    if (x.shape() == shape) return x;
    throw Diagnostic(span_, "the update of `{}` gives `{}` the shape {}, but it has {}",
                     weight_.path(), name, describe(x.shape()), describe(shape));
  }

  std::vector<Value> take(const FusedUpdate& fused) {
    if (weight_.is_buffer)
      throw Diagnostic(span_, "the buffer `{}` has no gradient for AdamW to follow",
                       weight_.path());
    const auto alike = std::ranges::count(rule_.start.results, weight_.shape, &Value::shape);
    if (fused.states != rule_.state_names.size() || std::cmp_not_equal(alike, fused.states)) {
      throw Diagnostic(span_, "this fused update needs a state of {} tensors of the weight's shape",
                       fused.states);
    }
    rule_.fused = fused.operation;
    scalars = fused.scalars;
    return {};
  }

  Evaluator& evaluator_;
  const Settings& settings_;
  const Optimizer& optimizer_;
  const Weight& weight_;
  const Span& span_;
  OptimizerRule rule_;
};

}  // namespace

double StepCount::rate(const Object& learning_rate, const Object& at, const Span& span) const {
  if (learning_rate.is_number()) return learning_rate.number();
  const std::pair key{learning_rate.boxed(), at.number()};
  if (const auto known = rates.find(key); known != rates.end()) return known->second;
  const auto budget = evaluator.fresh_budget();
  const Object result = evaluator.call_with(learning_rate, {at}, span);
  if (result.is_number() && result.number() >= 0) return rates[key] = result.number();
  throw Diagnostic(span, "the learning rate of step {} is {}, not a number of at least 0",
                   describe(at), describe(result, 60));
}

Object value_at(const Object& number, const StepCount& count) {
  return number.is_number() ? number : number.as<StepNumber>()->value(count);
}

// Weights of one shape share a trace, which keeps a deep model as quick to plan as a shallow one.
OptimizerScalars OptimizerScalars::trace(Evaluator& evaluator, Settings& settings,
                                         const Naming& naming, Graph& model,
                                         std::vector<Diagnostic>& warnings) {
  OptimizerScalars all;
  GroupFinder groups(evaluator, model);
  std::map<std::tuple<const Optimizer*, Shape, bool, bool>, size_t> known;
  std::vector<std::shared_ptr<const OptimizerRule>> rules;
  Object& logged_rate = settings.optimizer.learning_rate;
  int64_t scalars = 0;
  for (size_t id = 0; id < model.weights.size(); ++id) {
    Weight& weight = model.weights[id];
    const auto* own = naming.weights[id].param->optimizer.as<Opaque<Optimizer>>();
    if (weight.frozen || (weight.is_buffer && !own)) continue;
    const Optimizer& optimizer = *groups.find(own ? own->value : settings.optimizer, weight);
    const auto [entry, fresh] = known.try_emplace(
        {&optimizer, weight.shape, weight.stacks_experts, weight.is_buffer}, rules.size());
    if (fresh) {
      RuleTracer tracer(evaluator, settings, optimizer, weight);
      rules.push_back(std::make_shared<const OptimizerRule>(tracer.trace()));
      all.of_rule_.push_back(std::move(tracer.scalars));
      if (logged_rate.is_none() && !own) logged_rate = tracer.first_rate;
    }
    weight.optimizer = rules[entry->second];
    weight.first_scalar = std::exchange(scalars, scalars + weight.optimizer->scalars);
    all.weights_.emplace_back(id, entry->second);
  }
  if (logged_rate.is_none()) logged_rate = 0;
  groups.require_all_used(settings.optimizer, settings.span_of("train.optimizer"), warnings);
  return all;
}

void OptimizerScalars::compute(Evaluator& evaluator, int64_t step,
                               const std::function<int64_t(size_t)>& updates,
                               std::vector<float>& scalars) const {
  KnownRates rates;
  std::map<std::pair<size_t, int64_t>, size_t> known;  // Where a rule's are, at a count of updates.
  scalars.clear();
  for (const auto& [weight, rule] : weights_) {
    const StepCount count{evaluator, step, updates(weight), rates};
    const auto [first, fresh] = known.try_emplace({rule, count.updates}, scalars.size());
    for (size_t i = 0; i < of_rule_[rule].size(); ++i) {
      const float scalar = fresh ? static_cast<float>(value_at(of_rule_[rule][i], count).number())
                                 : scalars[first->second + i];
      scalars.push_back(scalar);
    }
  }
}

}  // namespace ppl

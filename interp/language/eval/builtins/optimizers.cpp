// What stdlib's optimizers and users' own are made of, and the further numbers of the log.

#include <algorithm>

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/fused_update.h"
#include "interp/language/eval/tracer.h"

namespace ppl {
namespace {

const Object& function_of(const Argument& argument, std::string_view parameters) {
  const auto* closure = argument.value.as<Closure>();
  const bool has_too_few =
      closure && std::ssize(closure->function->parameters) <= std::ranges::count(parameters, ',');
  if (is_function(argument.value) && !has_too_few) return argument.value;
  throw argument.mismatch(fmt::format("a function of ({})", parameters));
}

const Object& rate_of(const Argument& argument) {
  if (!is_function(argument.value)) argument.number_at_least(0);
  return argument.value;
}

Object make_optimizer(const Call& call) {
  Opaque<Optimizer> result({.update = function_of(call[0], "weight, gradient, state, step")});
  if (call[1].given()) result.value.state = function_of(call[1], "weight");
  if (call[2].given()) result.value.learning_rate = rate_of(call[2]);
  if (call[3].given()) result.value.settings = call[3].as<Record>();
  for (const Argument& argument : call.arguments) result.hold(argument.value, call.span);
  return result;
}

Object by_path(const Call& call) {
  Opaque<Optimizer> result({});
  Optimizer& all = result.value;
  for (const Argument& entry : call[0].items()) {
    const auto* pair = entry.value.as<List>();
    if (!pair || pair->items.size() != 2)
      throw entry.mismatch("pairs such as `[\"*.bias\", adamw(weight_decay = 0)]`");
    const Arguments both = entry.items();
    Object selector = both[0].value;
    if (!is_function(selector)) {
      selector =
          list_of(both[0].one_or_more(), [](const Argument& glob) { return Text(glob.text()); });
    }
    const auto& own = both[1].unwrap<Optimizer>();
    if (all.groups.empty()) all.learning_rate = own.learning_rate;
    const std::string prefix = fmt::format("{}.", all.groups.size());
    if (own.learning_rate.is_number())
      all.settings.add(prefix + "lr", own.learning_rate, call.span);
    for (const auto& [name, value] : own.settings.fields)
      all.settings.add(prefix + name, value, call.span);
    all.groups.push_back({std::move(selector), both[1].value, *call[0].span});
  }
  if (all.groups.empty()) throw call[0].mismatch("at least one group");
  result.hold(call[0].value, call.span);
  return result;
}

Object rate_at(const Call& call) {
  const Object& rate = rate_of(call[0]);
  if (!call[1].value.as<StepNumber>()) {
    KnownRates rates;
    call[1].number();
    return StepCount{.evaluator = call.evaluator, .rates = rates}.rate(rate, call[1].value,
                                                                       call.span);
  }
  Tracer& tracer = Tracer::of(call.evaluator, call.span);
  if (tracer.first_rate.is_none()) tracer.first_rate = rate;
  StepNumber number;
  number.value = [rate, step = call[1].value,
                  span = tracer.settings.span_of("train.optimizer")](StepCount count) {
    count.updates = count.step;
    return Object(count.rate(rate, value_at(step, count), span));
  };
  number.hold(rate, call.span);
  number.hold(call[1].value, call.span);
  return number;
}

Object fused_adamw(const Call& call) {
  const auto beta = [&](size_t i) { return call[i].number_at_least(0); };
  Opaque<FusedUpdate> result({kernel::AdamW{beta(0), beta(1), call[2].number_at_least(1e-30)}, 2});
  for (const Argument& factor : std::span(call.arguments).subspan(3)) {
    if (!factor.value.as<StepNumber>()) factor.number();
    result.value.scalars.push_back(factor.value);
    result.hold(factor.value, call.span);
  }
  return result;
}

Object stacks_experts(const Call& call) {
  if (!is_tensor(call[0].value)) throw call[0].mismatch("a tensor");
  const Tracer* tracer = call.evaluator.tracer;
  return tracer && tracer->stack_of_experts == shape_of(call[0].value);
}

Object log_mean(const Call& call, std::optional<double> loss_weight) {
  Tracer::of(call.evaluator, call.span).add_mean(call[0], call[1], loss_weight);
  return call[1].value;
}

}  // namespace

Builtins optimizer_builtins() {
  return {
      {"optimizer", {"update", "state?", "lr?", "settings?"}, make_optimizer},
      {"by_path", {"groups"}, by_path},
      {"stacks_experts", {"weight"}, stacks_experts},
      {"current_batch",
       {},
       [](const Call& call) { return Tracer::of(call.evaluator, call.span).batch(call.span); }},
      {"tally",
       {"buffer", "x"},
       [](const Call& call) {
         Tracer::of(call.evaluator, call.span).tally(call[0], call[1]);
         return call[1].value;
       }},
      {"rate_at", {"lr", "step"}, rate_at},
      {"fused_adamw",
       {"beta1", "beta2", "eps", "decay", "step_size", "root_correction"},
       fused_adamw},
      {"add_loss",
       {"name", "x", "weight?"},
       [](const Call& call) { return log_mean(call, call[2].given() ? call[2].fp32() : 1); }},
      {"metric", {"name", "x"}, [](const Call& call) { return log_mean(call, std::nullopt); }},
  };
}

}  // namespace ppl

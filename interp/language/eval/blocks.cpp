#include "interp/language/eval/blocks.h"

#include <algorithm>

#include "interp/language/eval/settings.h"

namespace ppl {
namespace {

// The search for a chain's paths grows with its length, and no real chain comes near.
constexpr size_t max_chain = 16;
// Each rule is priced on the whole graph.
constexpr size_t max_rules = 1000;

std::vector<Label> labels(const std::vector<ast::Name>& names) {
  std::vector<Label> labels;
  labels.reserve(names.size());
  for (const ast::Name& name : names) labels.push_back({name.span, name.text});
  return labels;
}

KeepRule read_keep(Evaluator& evaluator, const ast::Keep& keep, const Env& env) {
  if (keep.after.size() + keep.ops.size() + keep.before.size() > max_chain) {
    throw Diagnostic(keep.span, "a `keep` rule names at most {} ops", max_chain);
  }
  KeepRule rule{keep.span, std::nullopt, labels(keep.after), labels(keep.ops), labels(keep.before)};
  if (keep.count) {
    // As in Paddle, a negative count means all.
    if (const int64_t count = evaluator.argument(*keep.count, env, "keep").integer(); count >= 0)
      rule.count = count;
  }
  return rule;
}

bool mentions(const ast::Each& each, std::string_view name) {
  return std::ranges::count(each.variables, name, &ast::Name::text) > 0;
}

// `where CONDITION`
struct Condition {
  Evaluator* evaluator;
  const ast::Each* each;
  Env env;

  bool operator==(const Condition&) const = default;

  bool operator()(const RuleContext& op) const {
    if (!op.layer && mentions(*each, "layer")) return false;
    Env inner = extend(extend(env, "layer", op.layer.value_or(0)), "stage", op.stage);
    inner = extend(extend(inner, "rank", op.rank), "microbatch", op.microbatch);
    return evaluator->argument(*each->condition, inner, "where").flag();
  }
};

std::function<bool(const RuleContext&)> read_condition(Evaluator& evaluator, const ast::Each& each,
                                                       const Env& env) {
  if (!each.condition) return {};
  return Condition{&evaluator, &each, env};
}

bool same_place(const Span& a, const Span& b) { return a.source == b.source && a.begin == b.begin; }

bool same_rule(const EachRule& a, const EachRule& b) {
  if (!same_place(a.span, b.span) ||
      !std::ranges::equal(a.keeps, b.keeps, {}, &KeepRule::count, &KeepRule::count)) {
    return false;
  }
  const auto *first = a.condition.target<Condition>(), *second = b.condition.target<Condition>();
  return first && second ? *first == *second : !a.condition && !b.condition;
}

bool same_split(const SplitRule& a, const SplitRule& b) {
  return a.syntax == b.syntax && a.axis == b.axis && a.parts == b.parts &&
         std::ranges::equal(a.globs, b.globs, {}, &Label::text, &Label::text);
}

std::vector<EachRule> read_recompute(Evaluator& evaluator, const ast::Recompute& block,
                                     const Env& env) {
  if (block.fit && !block.rules.empty()) {
    throw Diagnostic(*block.fit, "`fit` chooses all the rules, so it can't stand beside others")
        .help("to change its choice, paste the rules that `ppl plan` prints, and edit them");
  }
  std::vector<EachRule> rules;
  size_t count = 0;
  for (const ast::Each& each : block.rules) {
    if ((count += 1 + each.keeps.size()) > max_rules) {
      throw Diagnostic(each.span, "`recompute` takes at most {} rules", max_rules);
    }
    rules.push_back({each.span,
                     {each.target.span, each.target.text},
                     read_condition(evaluator, each, env),
                     {},
                     mentions(each, "rank"),
                     mentions(each, "microbatch"),
                     each.offloads});
    for (const ast::Keep& keep : each.keeps)
      rules.back().keeps.push_back(read_keep(evaluator, keep, env));
  }
  return rules;
}

}  // namespace

bool Program::has(std::string_view key) const {
  const auto found = settings.find(key);
  return found != settings.end() && !found->second.value.is_none();
}

void Program::override_with(const Program& later) {
  for (const auto& [key, setting] : later.settings) {
    for (const std::string_view other : later.has(key) ? displaced_by(key) : dependents_of(key)) {
      if (has(other)) settings.find(other)->second = {Object(), setting.span};
    }
  }
  for (const auto& [key, setting] : later.settings) settings[key] = setting;
  if (later.recompute) {
    recompute = later.recompute;
    fit = later.fit;
  }
  for (const SplitRule& rule : later.layout) {
    std::erase_if(layout, [&](const SplitRule& earlier) { return earlier.syntax == rule.syntax; });
    layout.push_back(rule);
  }
}

bool same_blocks(const Program& a, const Program& b) {
  const auto same_setting = [](const auto& x, const auto& y) {
    const Object &first = x.second.value, &second = y.second.value;
    return x.first == y.first && same_place(x.second.span, y.second.span) &&
           first.boxed() == second.boxed() && (first.boxed() || first == second);
  };
  const std::vector<EachRule> none;
  return a.fit == b.fit && std::ranges::equal(a.settings, b.settings, same_setting) &&
         std::ranges::equal(a.layout, b.layout, same_split) &&
         std::ranges::equal(a.recompute ? *a.recompute : none, b.recompute ? *b.recompute : none,
                            same_rule);
}

std::string describe(const Program::Setting& setting) {
  const Object& value = setting.value;
  if (const auto* word = value.as<Text>()) return word->text;
  return !value.boxed() || value.as<List>() ? describe(value, 1000)
                                            : std::string(setting.span.text());
}

std::string describe(const SplitRule& rule) {
  const Span& first = rule.syntax->globs[0]->span;
  return fmt::format("split {}",
                     Span{first.source, first.begin, rule.syntax->mesh_axis.span.end}.text());
}

bool is_block(const ast::Statement& statement) {
  return !declared_name(statement) && !std::holds_alternative<ast::Import>(statement.node) &&
         !std::holds_alternative<ast::Test>(statement.node);
}

void apply_block(Evaluator& evaluator, const ast::Statement& block, const Env& env,
                 Program& program) {
  if (const auto* model = std::get_if<ast::Model>(&block.node)) {
    apply_model(evaluator, *model->value, env, program);
  } else if (const auto* recompute = std::get_if<ast::Recompute>(&block.node)) {
    program.recompute = read_recompute(evaluator, *recompute, env);
    program.fit = recompute->fit.has_value();
  } else if (const auto* layout = std::get_if<ast::Layout>(&block.node)) {
    read_layout(evaluator, *layout, env, program.layout);
  } else {
    const auto& [name, entries] = std::get<ast::Settings>(block.node);
    check_block_name(name);
    // An entry may read the ones before it, but contradicts only those of earlier blocks.
    Program own;
    for (const ast::Entry& entry : entries) {
      const std::string key = apply_setting(evaluator, name, entry.name, *entry.value, env, own);
      program.settings[key] = own.settings[key];
    }
    program.override_with(own);
  }
}

std::string apply_setting(Evaluator& evaluator, const ast::Name& block, const ast::Name& setting,
                          const ast::Expr& value, const Env& env, Program& program) {
  std::string key = check_setting_name(block, setting);
  try {
    const Argument argument = evaluator.argument(value, env, key);
    Settings().set(argument);  // A wrong value is a mistake even if a later block overrides it.
    program.settings[key] = {argument.value, value.span};
  } catch (Diagnostic& error) {
    throw with_choices(std::move(error), key, value);
  }
  return key;
}

void apply_model(Evaluator& evaluator, const ast::Expr& value, const Env& env, Program& program) {
  const Argument model = evaluator.argument(value, env, "model");
  if (model.value.as<ModuleType>())
    throw model.mismatch("a module").help("call it, with its arguments");
  Settings().set(model);
  program.settings["model"] = {model.value, value.span};
}

void read_layout(Evaluator& evaluator, const ast::Layout& layout, const Env& env,
                 std::vector<SplitRule>& rules) {
  for (const ast::Split& split : layout.rules) {
    if (split.mesh_axis.text != "tp" && split.mesh_axis.text != "ep") {
      throw Diagnostic(split.mesh_axis.span, "weights are split over `tp` or `ep`, not `{}`",
                       split.mesh_axis.text);
    }
    SplitRule rule{.syntax = &split,
                   .axis = evaluator.argument(*split.axis, env, "along").integer(),
                   .of_experts = split.mesh_axis.text == "ep"};
    if (split.parts) rule.parts = evaluator.argument(*split.parts, env, "parts").integer(1);
    if (rule.of_experts && (rule.axis != 0 || rule.parts != 1)) {
      throw Diagnostic(split.axis->span, "`ep` splits a stack of experts along 0, and in one part");
    }
    for (const ast::ExprPtr& globs : split.globs) {
      for (const Argument& glob : evaluator.argument(*globs, env, "split").one_or_more()) {
        rule.globs.push_back({globs->span, glob.text()});
      }
    }
    rules.push_back(std::move(rule));
  }
}

}  // namespace ppl

#include "interp/tools/driver/model_arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "interp/language/eval/from_json.h"
#include "support/files/json.h"

namespace ppl {
namespace {

constexpr std::string_view of_model = "model.";

// "config" for "model.config.rope_theta".
std::string_view argument_of(std::string_view key) {
  key.remove_prefix(of_model.size());
  return key.substr(0, key.find('.'));
}

// Plain data reads as JSON, and one of stdlib's functions was saved by its name. Throws RunError.
Object read_value(const Evaluator& evaluator, const std::string& text) {
  if (const Object* global = evaluator.globals.find(text)) return *global;
  return from_json(parse_json(text, "a saved argument"), {});
}

// The argument's value before these changes, which are to it or to its fields. Absent if it wasn't
// given. Throws RunError.
std::optional<Object> undo(const Evaluator& evaluator, const Object& now,
                           const std::vector<Change>& changes) {
  Record fields = now.as<Record>() ? *now.as<Record>() : Record();
  for (const Change& change : changes) {
    const size_t dot = change.key.find('.', of_model.size());
    if (dot == std::string::npos) {
      if (change.before) return read_value(evaluator, *change.before);
      continue;
    }
    const std::string name = change.key.substr(dot + 1);
    std::erase_if(fields.fields, [&](const Record::Field& field) { return field.first == name; });
    if (change.before) fields.add(name, read_value(evaluator, *change.before));
  }
  return fields.fields.empty() ? std::nullopt : std::optional<Object>(std::move(fields));
}

std::optional<std::string> hash_before(Evaluator& evaluator, const Instance& model,
                                       std::string_view name, const std::vector<Change>& changes,
                                       TracedBatch batch) {
  const Span& span = model.type.as<ModuleType>()->module->name.span;
  Arguments arguments = model.arguments;
  const auto given = std::ranges::find(arguments, name, &Argument::name);
  const Object now = given == arguments.end() ? Object() : given->value;
  if (given != arguments.end()) arguments.erase(given);
  try {
    if (const auto before = undo(evaluator, now, changes))
      arguments.push_back({*before, &span, name});
    const auto budget = evaluator.fresh_budget();
    return hash_function(evaluator, evaluator.instantiate(model.type, arguments, span), batch);
  } catch (const RunError&) {
    return std::nullopt;
  } catch (const Diagnostic&) {
    return std::nullopt;
  }
}

}  // namespace

std::string compare_arguments(Evaluator& evaluator, const Object& model, const SavedSettings& saved,
                              TracedBatch batch) {
  const Instance& instance = *model.as<Instance>();
  std::map<std::string, std::vector<Change>> by_argument;
  for (const Change& change : find_changes(saved, describe_arguments(instance))) {
    if (!change.key.starts_with(of_model)) continue;
    by_argument[std::string(argument_of(change.key))].push_back(change);
  }
  if (by_argument.empty()) return "";

  const std::optional<std::string> now = hash_function(evaluator, model, batch);
  for (const auto& [name, changes] : by_argument) {
    if (now && hash_before(evaluator, instance, name, changes, batch) == now) continue;
    std::vector<std::string> differences;
    for (const Change& change : changes) {
      differences.push_back(
          fmt::format("its `{}` is {}, and the program's is {}", change.key.substr(of_model.size()),
                      change.before.value_or("unset"), change.now.value_or("unset")));
    }
    return fmt::format("{}", fmt::join(differences, "; "));
  }
  return "";
}

}  // namespace ppl

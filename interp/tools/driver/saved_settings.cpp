#include "interp/tools/driver/saved_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/script.h"
#include "interp/tools/driver/data.h"
#include "runtime/data/source.h"

namespace ppl {
namespace {

constexpr size_t longest_text = 1000;
constexpr std::string_view before_folder = ", from ";

std::string on_one_line(const Span& span) {
  std::istringstream words{std::string(span.text())};
  std::string line;
  for (std::string word; line.size() < longest_text && words >> word;) {
    line += (line.empty() ? "" : " ") + word;
  }
  return line;
}

// What has no value to show is shown by its name, or as it was written.
std::string describe_value(const Object& value, const Span& written) {
  if (const auto* closure = value.as<Closure>(); closure && !closure->title.empty()) {
    return std::string(closure->title);
  }
  const bool plain = !value.boxed() || value.as<Text>() || value.as<List>() || value.as<Record>();
  return plain || !written.source ? describe(value, longest_text) : on_one_line(written);
}

void add_argument(const std::string& key, const Object& value, SavedSettings& saved) {
  if (const auto* record = value.as<Record>()) {
    for (const auto& [name, field] : record->fields) {
      if (!field.as<Record>()) add_argument(key + "." + name, field, saved);
    }
  } else if (!value.is_none()) {
    saved[key] = describe_value(value, {});
  }
}

void add_rules(const Program& program, SavedSettings& saved) {
  std::vector<std::string> rules;
  if (program.fit) rules.emplace_back("fit");
  for (const EachRule& each : program.recompute.value_or(std::vector<EachRule>{})) {
    rules.push_back(on_one_line(each.span));
    for (const KeepRule& keep : each.keeps) rules.push_back(on_one_line(keep.span));
  }
  if (!rules.empty()) saved["recompute"] = fmt::format("{}", fmt::join(rules, "; "));

  rules.clear();
  for (const SplitRule& split : program.layout) {
    for (const Label& glob : split.globs) {
      rules.push_back(fmt::format("split \"{}\" along {}", glob.text, split.axis) +
                      (split.parts > 1 ? fmt::format(" in {} parts", split.parts) : ""));
    }
  }
  if (!rules.empty()) saved["layout"] = fmt::format("{}", fmt::join(rules, "; "));
}

// Equal numbers have one text, whether or not they were written as integers.
std::string describe_plainly(const Object& value) {
  if (value.is_number()) return fmt::format("{}", value.number());
  if (!value.as<List>()) return describe_value(value, {});
  std::vector<std::string> items;
  for (const Object& item : value.as<List>()->items) items.push_back(describe_plainly(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

// These have defaults, and are the same whether or not the program spells them out.
void add_typed(const Settings& settings, SavedSettings& saved) {
  const auto add = [&](const char* key, const auto& value) {
    saved[key] = fmt::format("{}", value);
  };
  add("mesh.dp", settings.mesh.dp);
  if (settings.mesh.cp == 1) saved.erase("mesh.cp");
  if (settings.mesh.ep == 1) saved.erase("mesh.ep");
  if (!settings.optimizer_on_host) saved.erase("train.optimizer_state");
  add("mesh.tp", settings.mesh.tp);
  add("mesh.pp", settings.mesh.pp);
  add("mesh.zero", settings.mesh.zero);
  add("mesh.sequence_parallel", settings.mesh.sequence_parallel);
  if (settings.mesh.tp_blocks > 0) add("mesh.tp_blocks", settings.mesh.tp_blocks);
  if (settings.schedule.is_none()) add("pipeline.schedule", settings.searches ? "auto" : "vpp");
  add("pipeline.chunks", settings.chunks);
  add("pipeline.split_backward", settings.splits());
  add("data.shuffle", settings.shuffle);
  add("data.documents", settings.isolated ? "isolated" : "joined");
  if (settings.whole_examples) saved.erase("data.packing");
  if (settings.too_long == TooLong::refuse) saved.erase("data.too_long");
  add("train.micro_batch", settings.micro_batch);
  add("train.clip_norm", settings.clip_norm);
  add("train.precision", name_of(settings.precision));
  add("train.seed", settings.seed);
  add("train.deterministic", settings.deterministic);

  const Optimizer& optimizer = settings.optimizer;
  for (const auto& [name, value] : optimizer.settings.fields)
    saved["train.optimizer." + name] = describe_plainly(value);
  if (!optimizer.learning_rate.is_number()) return;
  add("train.optimizer.lr", optimizer.learning_rate.number());
  if (optimizer.groups.empty() && !optimizer.settings.fields.empty())
    saved.erase("train.optimizer");
}

// A `let` may hide these from the setting's text.
void add_ingredients(std::string_view key, const DataSource* source, SavedSettings& saved) {
  if (!source) return;
  const std::vector<Ingredient>& all = source->ingredients;
  double total = 0;
  for (const Ingredient& one : all) total += one.weight;
  for (size_t i = 0; i < all.size(); ++i) {
    saved[fmt::format("{}[{}]", key, i)] =
        (all.size() > 1 ? fmt::format("{:g} of ", all[i].weight / total) : "") + name_of(all[i]);
  }
}

}  // namespace

SavedSettings describe_settings(const Program& program, const Settings& settings) {
  SavedSettings saved;
  for (const auto& [key, setting] : program.settings) {
    // The folder may move, and its checkpoints with it.
    if (setting.value.is_none() || key == "checkpoint.dir") continue;
    saved[key] = describe_value(setting.value, setting.span);
  }
  const Instance& model = *settings.model.as<Instance>();
  saved["model"] = model.type_name();
  if (std::error_code ignored; model.folder) {
    saved["model"] += before_folder;
    saved["model"] += std::filesystem::weakly_canonical(*model.folder, ignored).string();
  }
  saved.merge(describe_arguments(model));
  add_rules(program, saved);
  add_typed(settings, saved);
  add_ingredients("data.source", settings.source.get(), saved);
  add_ingredients("data.validation", settings.validation.get(), saved);
  return saved;
}

SavedSettings describe_arguments(const Instance& model) {
  SavedSettings saved;
  for (const Argument& argument : model.arguments) {
    add_argument(fmt::format("model.{}", argument.name), argument.value, saved);
  }
  return saved;
}

SavedSettings describe_overridden_names(const Script& script) {
  SavedSettings saved;
  for (const Script::Override& change : script.overrides()) {
    if (change.used) saved["--set " + change.name.text] = on_one_line(change.value->span);
  }
  return saved;
}

std::optional<std::filesystem::path> pretrained_folder(const SavedSettings& saved) {
  const auto model = saved.find("model");
  const size_t at = model == saved.end() ? std::string::npos : model->second.find(before_folder);
  if (at == std::string::npos) return std::nullopt;
  return model->second.substr(at + before_folder.size());
}

bool bears_on_results(std::string_view key) {
  // The text of `model` has its folder's path, which may move.
  constexpr std::array<std::string_view, 14> others{"mesh",
                                                    "pipeline",
                                                    "recompute",
                                                    "layout",
                                                    "cluster",
                                                    "device",
                                                    "checkpoint",
                                                    "model",
                                                    "train.steps",
                                                    "train.epochs",
                                                    "train.micro_batch",
                                                    "train.optimizer_state",
                                                    "train.whole_logits",
                                                    "train.deterministic"};
  const std::string_view block = key.substr(0, key.find('.'));
  return key.starts_with("model.") ||
         (std::ranges::count(others, key) == 0 && std::ranges::count(others, block) == 0);
}

std::string Change::text() const {
  return fmt::format("{}: {} -> {}", key, before.value_or("unset"), now.value_or("unset"));
}

std::vector<Change> find_changes(const SavedSettings& before, const SavedSettings& now) {
  std::map<std::string, Change> both;
  for (const auto& [key, value] : before) both[key].before = value;
  for (const auto& [key, value] : now) both[key].now = value;
  std::vector<Change> changes;
  for (auto& [key, change] : both) {
    change.key = key;
    if (change.before != change.now) changes.push_back(std::move(change));
  }
  return changes;
}

}  // namespace ppl

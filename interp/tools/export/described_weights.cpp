#include "interp/tools/export/described_weights.h"

#include <algorithm>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/from_json.h"
#include "interp/tools/export/export_folder.h"
#include "runtime/checkpoint/safetensors.h"
#include "support/error.h"
#include "support/files/json.h"

namespace ppl {
namespace {

Diagnostic undescribed(const Span& span, const std::string& path) {
  return Diagnostic(span, "config.json doesn't describe the weight `{}`", path)
      .note("transformers would drop it, and load another model than was trained")
      .help("export a model that has only the weights of its `model_type`, by their names there");
}

void compare_with_module(const std::vector<MergedWeight>& weights, const Naming& wanted,
                         nlohmann::ordered_json& config, const Span& span) {
  std::map<std::string, const Param*> by_path;
  for (const auto& [param, paths, within_expert] : wanted.weights) {
    for (const std::string& path : paths) by_path[path] = param;
  }
  std::set<const Param*> supplied;
  for (const auto& [param, paths, updates] : weights) {
    const auto found = by_path.find(paths.front());
    if (found == by_path.end()) throw undescribed(span, paths.front());
    if (!supplied.insert(found->second).second) {
      if (paths.front() != "lm_head.weight") throw undescribed(span, paths.front());
      config["tie_word_embeddings"] = false;
    }
    if (found->second->shape == param->shape) continue;
    throw Diagnostic(span, "the weight `{}` has shape {}, but config.json describes one of {}",
                     paths.front(), describe(param->shape), describe(found->second->shape));
  }
  for (const auto& [param, paths, within_expert] : wanted.weights) {
    if (supplied.contains(param)) continue;
    throw Diagnostic(span, "config.json describes the weight `{}`, which the model lacks",
                     paths.front())
        .note("transformers would draw it at random");
  }
}

// A folder of the model without its head lacks the first part of each name.
void compare_with_folder(const Naming& model, const std::filesystem::path& folder,
                         const Span& span) {
  StoredTensors stored;
  try {
    stored = list_safetensors(folder);
  } catch (const RunError&) {
    return;  // It has only the config.
  }
  for (const auto& [param, paths, within_expert] : model.weights) {
    const bool is_stored =
        std::ranges::any_of(paths, [&, within = within_expert](std::string path) {
          if (within > 0) path = name_of_expert(path, within, 0);
          return stored.contains(path) || stored.contains(path.substr(path.find('.') + 1)) ||
                 stored.contains(path + "_blocks");
        });
    if (!is_stored) throw undescribed(span, paths.front());
  }
}

// None if stdlib can't build it.
Object build_known(Evaluator& evaluator, const nlohmann::ordered_json& config, const Span& span) {
  try {
    const auto budget = evaluator.fresh_budget();
    return evaluator.call_with(evaluator.globals.at("known_architecture"),
                               {from_json(config, span)}, span);
  } catch (const Diagnostic&) {
    return {};
  }
}

}  // namespace

void require_described_weights(Evaluator& evaluator, const Naming& model,
                               const std::vector<MergedWeight>& weights,
                               nlohmann::ordered_json& config, const Span& span) {
  if (const Object known = build_known(evaluator, config, span); !known.is_none())
    return compare_with_module(weights, Naming(*known.as<Instance>(), span), config, span);
  for (const Naming::NamedModule& module : model.modules) {
    const std::optional<std::filesystem::path>& folder = module.instance->config_folder;
    if (!folder || read_json_file(*folder / config_name) != config) continue;
    const Naming described(module.instance->as_built(), span);
    compare_with_module(weights, described, config, span);
    return compare_with_folder(described, *folder, span);
  }
}

}  // namespace ppl

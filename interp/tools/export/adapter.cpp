#include "interp/tools/export/adapter.h"

#include "interp/language/eval/from_json.h"
#include "support/files/paths.h"

namespace ppl {

ExportedAdapter export_adapter(Evaluator& evaluator, const Settings& settings, const Naming& naming,
                               const ExportedWeights& values) {
  const Span& span = settings.span_of("model");
  const std::optional<std::filesystem::path>& base = settings.model.as<Instance>()->folder;
  List weights;
  std::map<std::string, const Param*> by_path;
  for (const auto& [param, paths, within_expert] : naming.weights) {
    const bool from_base = param->source && param->source->is_folder;
    const bool changed =
        values.is_trained(*param) ||
        (from_base ? !values.is_as_stored(*param).value_or(true) : param->source || base);
    for (const std::string& path : paths) {
      const size_t dot = path.rfind('.');
      by_path[path] = param;
      weights.add(Record{{"path", Text(path)},
                         {"module", Text(dot == std::string::npos ? "" : path.substr(0, dot))},
                         {"name", Text(path.substr(dot + 1))},
                         {"trained", values.is_trained(*param)},
                         {"changed", changed}},
                  span);
    }
  }

  const auto budget = evaluator.fresh_budget();
  const Object result = evaluator.call_with(evaluator.globals.at("exported_adapter"),
                                            {settings.model, std::move(weights)}, span);
  const nlohmann::ordered_json described = as_json(result).value();
  ExportedAdapter adapter{.config = described.at("config")};
  if (base) adapter.config["base_model_name_or_path"] = resolved(*base).string();
  for (const auto& tensor : described.at("tensors")) {
    const Param* weight = by_path.at(tensor.at("path"));
    WeightFiles::add(adapter.tensors, tensor.at("name"), naming.weights[naming.index.at(weight)],
                     [&values, weight] { return values.open(*weight); });
  }
  return adapter;
}

}  // namespace ppl

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/from_json.h"
#include "support/error.h"
#include "support/files/glob.h"
#include "support/files/json.h"

namespace ppl {
namespace {

Object read_json(const std::filesystem::path& path, const Span& span) {
  try {
    return from_json(read_json_file(path), span);
  } catch (const RunError& error) {
    throw Diagnostic(span, "{}", error.what());
  }
}

// Builds the model of config.json, and then again with the call's further arguments.
Instance from_config(const Call& call) {
  Evaluator& evaluator = call.evaluator;
  const std::filesystem::path path = call[0].path() / "config.json";
  const Object config = read_json(path, *call[0].span);
  if (!config.as<Record>())
    throw Diagnostic(*call[0].span, "{} holds {}, not a record", path.string(), config.kind());

  const Object& architecture =
      call[1].given() ? call[1].value : evaluator.globals.at("known_architecture");
  Object built;
  try {
    built = evaluator.call_with(architecture, {config}, call.span);
  } catch (Diagnostic& error) {
    throw std::move(error).note(fmt::format("the model is built from {}", path.string()));
  }
  const auto* model = built.as<Instance>();
  if (!model)
    throw Diagnostic(*call[1].span, "`architecture` must return a module, but returned {}",
                     built.kind());

  Arguments arguments = model->arguments;
  std::vector<std::string> overridden = model->overridden;
  for (size_t i = 2; i < call.arguments.size(); ++i) {
    std::erase_if(arguments,
                  [&](const Argument& argument) { return argument.name == call[i].name; });
    arguments.push_back(call[i]);
    overridden.emplace_back(call[i].name);
  }
  Instance result = call.arguments.size() == 2
                        ? *model
                        : evaluator.instantiate(model->type, arguments, call.span);
  result.config_folder = path.parent_path();
  result.overridden = std::move(overridden);
  return result;
}

Object pretrained(const Call& call) {
  Instance model = from_config(call);
  model.folder = call[0].path();
  model.folder_span = *call[0].span;
  return model;
}

// What is no such folder stands for itself, so a program plans without its data.
Object data_sets(const Call& call) {
  const Text& folder = call[0].as<Text>();
  const SourcePtr& origin = folder.origin ? folder.origin : call[0].span->source;
  List paths;
  try {
    for (const char* indexes : {"*.idx", "*_idx.npz"}) {
      for (const std::filesystem::path& index : match_glob(call[0].path(), indexes))
        paths.add(Text(folder.text / index.filename(), origin, folder.quoted), call.span);
    }
  } catch (const RunError& error) {
    throw Diagnostic(*call[0].span, "{}", error.what());
  }
  if (paths.items.empty()) paths.add(call[0].value, call.span);
  return paths;
}

}  // namespace

Builtins model_builtins() {
  return {
      {"from_config", {"folder", "architecture?", "..."}, from_config},
      {"pretrained", {"folder", "architecture?", "..."}, pretrained},
      {"data_sets", {"folder"}, data_sets},
      {"read_json",
       {"file"},
       [](const Call& call) { return read_json(call[0].path(), *call[0].span); }},
  };
}

}  // namespace ppl

#include "interp/eval/builtins.h"
#include "interp/eval/evaluator.h"
#include "interp/eval/from_json.h"
#include "runtime/error.h"
#include "runtime/files/json.h"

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

}  // namespace

Builtins model_builtins() {
  return {
      {"from_config", {"folder", "architecture?", "..."}, from_config},
      {"pretrained", {"folder", "architecture?", "..."}, pretrained},
      {"read_json",
       {"file"},
       [](const Call& call) { return read_json(call[0].path(), *call[0].span); }},
  };
}

}  // namespace ppl

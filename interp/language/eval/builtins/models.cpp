#include <algorithm>

#include "interp/compiler/graph/builder.h"
#include "interp/language/eval/builtins.h"
#include "interp/language/eval/from_json.h"
#include "interp/language/eval/naming.h"
#include "interp/language/eval/rewrite.h"
#include "runtime/checkpoint/safetensors.h"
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
Instance build_model(const Call& call, bool is_pretrained) {
  Evaluator& evaluator = call.evaluator;
  const std::filesystem::path path = call[0].path() / "config.json";
  const Object config = read_json(path, *call[0].span);
  if (!config.as<Record>())
    throw Diagnostic(*call[0].span, "{} holds {}, not a record", path.string(), config.kind());

  Record described = *config.as<Record>();
  if (is_pretrained) described.add("_is_pretrained", true, call.span);
  const Object& architecture =
      call[1].given() ? call[1].value : evaluator.globals.at("known_architecture");
  Object built;
  try {
    built = evaluator.call_with(architecture, {described}, call.span);
  } catch (Diagnostic& error) {
    throw std::move(error).note(fmt::format("the model is built from {}", path.string()));
  }
  const auto* model = built.as<Instance>();
  if (!model)
    throw Diagnostic(*call[1].span, "`architecture` must return a module, but returned {}",
                     built.kind());

  if (call.arguments.size() > 2 && !model->original.is_none()) {
    throw Diagnostic(*call[2].span,
                     "`{}` would build the model anew, and undo the changes that "
                     "`architecture` makes to it",
                     call[2].name)
        .help("make those changes to the result, as in `lora(pretrained(...))`");
  }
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

std::vector<std::string> texts_of(const Argument& given) {
  std::vector<std::string> texts;
  if (!given.given()) return texts;
  for (const Argument& item : given.one_or_more()) texts.push_back(item.text());
  return texts;
}

// A copy of the model in which each of these weights starts as its entry of the source.
Object with_source(const Call& call, const Object& model, WeightSource source,
                   const std::map<const Boxed*, size_t>& entries) {
  const auto shared = std::make_shared<const WeightSource>(std::move(source));
  const auto change = [&](const Boxed* before, const Object& rewritten) -> Object {
    const auto entry = entries.find(before);
    if (entry == entries.end()) return rewritten;
    Param weight = *rewritten.as<Param>();
    weight.source = shared;
    weight.entry = entry->second;
    return weight;
  };
  return rewrite(call.evaluator, model, change, call.span);
}

std::optional<Quantization> read_quantization(const Argument& folder) {
  const std::filesystem::path path = folder.path() / "config.json";
  const Object config = read_json(path, *folder.span);
  const Object* given = config.as<Record>()->find("quantization_config");
  if (!given || given->is_none()) return std::nullopt;
  const auto field = [&](std::string_view name) {
    const Object* value = given->as<Record>() ? given->as<Record>()->find(name) : nullptr;
    return Argument{value ? *value : Object(), folder.span, name};
  };
  if (field("quant_method").value == Text("mxfp4"))
    return Quantization{Quantization::Method::mxfp4};
  if (field("quant_method").value == Text("fp8")) {
    const Argument block = field("weight_block_size");
    if (!block.given()) return Quantization{Quantization::Method::fp8};
    if (block.items().size() != 2) throw block.mismatch("two integers");
    return Quantization{Quantization::Method::fp8,
                        block.items()[0].integer(1, Builder::max_elements),
                        block.items()[1].integer(1, Builder::max_elements)};
  }
  throw Diagnostic(
      *folder.span,
      "config.json has `quantization_config` = {}, and ppl reads only `fp8` and `mxfp4`",
      describe(*given, 120))
      .note(fmt::format("the model is built from {}", path.string()))
      .help("download the model that it was made from; `from_config` plans this one as it is");
}

Object pretrained(const Call& call) {
  Instance model = build_model(call, true);
  model.folder = call[0].path();
  WeightSource source{
      .path = call[0].path(), .span = *call[0].span, .quantization = read_quantization(call[0])};
  if (const Object* globs = model.members.find("ignored_tensors"))
    source.ignored = texts_of({*globs, call[0].span, "ignored_tensors"});
  std::map<const Boxed*, size_t> entries;
  for (const auto& [param, paths, within_expert] : Naming(model, source.span).weights) {
    // A part that an inner `pretrained` made keeps its own source.
    if (!param->source) entries[param] = source.entries.size();
    source.entries.push_back({paths, param->shape, within_expert});
  }
  return with_source(call, std::move(model), std::move(source), entries);
}

Object load_weights(const Call& call) {
  WeightSource source{.path = call[1].path(), .is_folder = false, .span = *call[1].span};
  const std::vector<std::string> required = texts_of(call[3]);
  source.ignored = texts_of(call[4]);
  // Mistakes in the file come to light later, when no call is left to take the blame.
  if (const Quoted* quoted = call[1].as<Text>().quoted; quoted && !source.span.is_users())
    source.span = quoted->span;
  StoredTensors stored;
  try {
    stored = list_safetensors_file(source.path);
  } catch (const RunError& error) {
    throw Diagnostic(source.span, "{}", error.what());
  }

  std::map<const Boxed*, size_t> entries;
  for (const auto& [param, paths, within_expert] :
       Naming(call[0].as<Instance>(), call.span).weights) {
    std::vector<std::string> names;
    for (const std::string& path : paths) {
      const Object given = call[2].given()
                               ? call.evaluator.call_with(call[2].value, {Text(path)}, call.span)
                               : Text(path);
      std::ranges::move(texts_of({given, call[2].span, "names"}), std::back_inserter(names));
    }
    const auto is_stored = [&, within = within_expert](const std::string& name) {
      return stored.contains(name) ||
             (within > 0 && stored.contains(name_of_expert(name, within, 0)));
    };
    const auto covers = [&own = paths](const std::string& glob) { return matches(glob, own); };
    if (std::ranges::any_of(names, is_stored)) {
      entries[param] = source.entries.size();
      source.entries.push_back({std::move(names), param->shape, within_expert});
    } else if (std::ranges::any_of(required, covers)) {
      throw Diagnostic(source.span, "the tensor `{}` is missing from {}",
                       names.empty() ? paths.front() : names.front(), source.path.string());
    }
  }
  if (entries.empty())
    throw Diagnostic(source.span, "{} has none of the model's weights", source.path.string());
  return with_source(call, call[0].value, std::move(source), entries);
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
      {"from_config",
       {"folder", "architecture?", "..."},
       [](const Call& call) { return build_model(call, false); }},
      {"pretrained", {"folder", "architecture?", "..."}, pretrained},
      {"load_weights", {"model", "file", "names?", "required?", "ignored?"}, load_weights},
      {"data_sets", {"folder"}, data_sets},
      {"read_json",
       {"file"},
       [](const Call& call) { return read_json(call[0].path(), *call[0].span); }},
  };
}

}  // namespace ppl

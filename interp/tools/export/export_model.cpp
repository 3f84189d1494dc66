#include "interp/tools/export/export_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "interp/language/eval/from_json.h"
#include "interp/tools/driver/checkpoints.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/driver/run_identity.h"
#include "interp/tools/export/adapter.h"
#include "interp/tools/export/described_weights.h"
#include "interp/tools/export/export_folder.h"
#include "interp/tools/export/tokenizer_files.h"
#include "interp/tools/export/weight_files.h"
#include "runtime/processes/processes.h"
#include "support/files/json.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// What the model's `exported_config` makes of the config that it was built from; else that config.
std::optional<Json> config_of(Evaluator& evaluator, const Instance& model, const Span& span) {
  std::optional<Json> original;
  if (model.config_folder) original = read_json_file(*model.config_folder / config_name);
  if (original) original->erase("quantization_config");
  if (const Object* describe_self = model.members.find("exported_config")) {
    const auto budget = evaluator.fresh_budget();
    const Object config = evaluator.call_with(
        *describe_self, {from_json(original.value_or(Json::object()), span)}, span);
    if (!config.as<Record>()) {
      throw Diagnostic(span, "`exported_config` must return a record, but returned {}",
                       config.kind());
    }
    if (std::optional<Json> json = as_json(config)) return json;
    throw Diagnostic(span, "`exported_config` returned a value that JSON can't hold: {}",
                     describe(config));
  }
  for (const Argument& argument : model.arguments) {
    // A function, such as another form of attention, is no part of a config.
    if (is_function(argument.value) || std::ranges::count(model.overridden, argument.name) == 0)
      continue;
    throw Diagnostic(span, "`{}` overrides config.json, which then no longer describes the model",
                     argument.name)
        .help(fmt::format("give `{}` a `fn exported_config(original) = original + {{...}}`",
                          model.type_name()));
  }
  return original;
}

// Throws if the model lacks a token that config.json would name, and warns if it lacks others.
std::optional<Diagnostic> check_vocabulary(const TokenizerExport& tokenizer, const Json& config,
                                           const Span& span) {
  const auto size = config.find("vocab_size");
  if (size == config.end() || !size->is_number_integer()) return std::nullopt;
  const auto vocabulary = size->get<int64_t>();
  for (const auto& [key, id] : tokenizer.token_ids) {
    if (!id || *id < vocabulary) continue;
    throw Diagnostic(span, "the tokenizer's `{}` is {}, but the model's vocabulary has {} tokens",
                     key, *id, vocabulary)
        .help("export with the tokenizer that the model was trained with");
  }
  if (!tokenizer.largest_id || *tokenizer.largest_id < vocabulary) return std::nullopt;
  return Diagnostic(span,
                    "the tokenizer has ids up to {}, but the model's vocabulary has {} tokens",
                    *tokenizer.largest_id, vocabulary);
}

void require_other_than_sources(const fs::path& folder, const Naming& naming) {
  std::vector<fs::path> sources;
  for (const Naming::NamedModule& module : naming.modules) {
    if (module.instance->config_folder) sources.push_back(*module.instance->config_folder);
  }
  for (const auto& source : naming.sources())
    sources.push_back(source->is_folder ? source->path : source->path.parent_path());
  for (const fs::path& source : sources) {
    if (std::error_code absent; !fs::equivalent(source, folder, absent)) continue;
    throw Diagnostic({}, "the export would overwrite `{}`, which the program's model is read from",
                     folder.string())
        .help("export to another folder");
  }
}

// A run in bf16 saves a frozen weight as it holds it.
std::optional<Diagnostic> check_digits(const Naming& naming, const ExportedWeights& values,
                                       const SavedSettings& saved, const Span& span) {
  const auto is_rounded = [&](const Naming::NamedWeight& weight) {
    return weight.param->source && !values.is_trained(*weight.param);
  };
  const auto precision = saved.find("train.precision");
  if (!values.missing_sources() || precision == saved.end() || precision->second != "bf16" ||
      std::ranges::none_of(naming.weights, is_rounded)) {
    return std::nullopt;
  }
  return Diagnostic(span, "the frozen weights are exported as the run rounded them, to bf16")
      .note(values.missing_sources()->headline);
}

}  // namespace

Exported export_model(Script& script, const ExportOptions& options) {
  const Scoped current(script.evaluator.program, &script.program);
  Settings settings(script.program, script.file);
  if (options.checkpoint) settings.checkpoint = {.from = options.checkpoint};
  if (settings.model.is_none()) throw Diagnostic(script.file, "the program has no model");
  if (!settings.checkpoint.dir && !settings.checkpoint.from) {
    throw unset(settings, "checkpoint.dir", "\"checkpoints\"")
        .note("an export is made from a checkpoint, so the run must save one");
  }
  const Instance& model = *settings.model.as<Instance>();
  const Span& span = settings.span_of("model");
  const Naming naming(model, span);
  require_other_than_sources(options.folder, naming);

  std::optional<Json> config = config_of(script.evaluator, model, span);

  const std::vector<MergedWeight> merged = merge_updates(script.evaluator, naming, span);
  Processes alone(std::numeric_limits<double>::infinity());
  Resumption newest = find_resumption(settings, alone);
  if (!newest.checkpoint) {
    throw Diagnostic(settings.span_of("checkpoint.dir"), "there is no checkpoint in `{}`",
                     settings.checkpoint.dir->string())
        .help("`ppl run` saves one");
  }
  if (!options.same_model) {
    require_same_model(script.evaluator, settings, *newest.checkpoint, span,
                       "export with the model that was trained; if this one only writes the same "
                       "function in another way, add `--same-model`");
  }
  Exported exported{.checkpoint = newest.checkpoint->folder(),
                    .step = newest.checkpoint->manifest().progression.step,
                    .warnings = std::move(newest.warnings)};
  const auto warn = [&](Diagnostic warning) {
    exported.warnings.push_back(std::move(warning).as_warning());
  };

  TokenizerExport tokenizer =
      export_tokenizer(settings, TrainedTokenizer(newest.checkpoint->manifest().settings),
                       model.config_folder, options.tokenizer);

  // The config must allow for the sequences that the weights were trained on.
  if (const int64_t trained = newest.checkpoint->manifest().progression.seq_len;
      trained > settings.seq_len.value_or(0)) {
    script.program.settings["data.seq_len"].value = trained;
    config = config_of(script.evaluator, model, span);
  }

  std::map<std::string, std::string> texts = std::move(tokenizer.files);
  if (!texts.contains("tokenizer.json")) {
    warn(Diagnostic(settings.span_of("data.source"),
                    "the export has no tokenizer: the data names none")
             .help("`--tokenizer DIR` adds the one that made the tokens"));
  }
  if (config) {
    require_described_weights(script.evaluator, naming, merged, *config, span);
    if (auto larger = check_vocabulary(tokenizer, *config, span)) warn(*larger);
  }

  const ExportedWeights values(naming, *newest.checkpoint);
  std::vector<WeightFiles::Tensor> tensors;
  if (options.adapter) {
    ExportedAdapter adapter = export_adapter(script.evaluator, settings, naming, values);
    tensors = std::move(adapter.tensors);
    texts[adapter_config_name] = adapter.config.dump(2) + "\n";
    if (!model.folder) {
      warn(Diagnostic(span, "the adapter is of no use alone: no folder holds its base model")
               .help("without `--adapter`, the export has both, merged"));
    }
  } else {
    for (const MergedWeight& weight : merged) {
      WeightFiles::add(tensors, weight.paths.front(), naming.weights[naming.index.at(weight.param)],
                       [&weight, &values] { return weight.open(values); });
    }
    if (auto rounded = check_digits(naming, values, newest.checkpoint->manifest().settings, span))
      warn(*rounded);
  }

  if (config && !options.adapter) {
    for (const auto& [key, id] : tokenizer.token_ids) (*config)[key] = id ? Json(*id) : Json();
    // Older versions of transformers read the second.
    for (const char* key : {"dtype", "torch_dtype"}) {
      (*config)[key] = traits_of(options.precision).torch_name;
    }
    texts[config_name] = config->dump(2) + "\n";
  } else if (!options.adapter) {
    warn(
        Diagnostic(span, "the export has no config.json, which transformers needs")
            .help(fmt::format(
                "build the model with `from_config`, or give `{}` a `fn exported_config(original)`",
                model.type_name())));
  }

  // peft reads no shards.
  const WeightFiles weights(
      options.adapter ? "adapter_model" : "model", std::move(tensors), options.precision,
      options.adapter ? std::numeric_limits<int64_t>::max() : options.shard_bytes);
  exported.files = weights.names();
  for (const auto& text : texts) exported.files.push_back(text.first);
  write_export(options.folder, run_of(newest.checkpoint->manifest()), weights, texts);
  return exported;
}

}  // namespace ppl

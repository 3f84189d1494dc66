#include "interp/tools/driver/run_identity.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "interp/compiler/graph/graph.h"
#include "interp/language/eval/naming.h"
#include "interp/tools/driver/model_arguments.h"
#include "interp/tools/driver/stored_weights.h"
#include "support/files/checksum.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

constexpr const char* function_key = "function";
constexpr const char* tracer_key = "tracer";
constexpr const char* start_key = "starting weights";
constexpr const char* run_key = "run";
constexpr std::string_view constant_prefix = "let ";
constexpr const char* fresh_start = "fresh";

std::optional<std::string> entry_of(const Identity& entries, const char* key) {
  const auto found = entries.find(key);
  return found == entries.end() ? std::nullopt : std::optional(found->second);
}

Naming name_model(const Settings& settings) {
  return {*settings.model.as<Instance>(), settings.span_of("model")};
}

// Training moves every element of a tensor, so a few stretches of each tell one set of weights
// from another, wherever its folder lies and however it is sharded.
// Absent if the weights are gone, since a run that resumes can do without them.
std::optional<std::string> hash_weights(
    const std::vector<std::shared_ptr<const WeightSource>>& sources) {
  Checksum checksum;
  try {
    for (const auto& source : sources) {
      for (const auto& [name, tensor] : list_tensors(*source)) {
        if (!holds_floats(tensor)) continue;
        const int64_t elements = count_elements(tensor.shape);
        const FloatReader read = open_floats(tensor);
        std::vector<float> stretch(std::min<int64_t>(elements, 1024));
        const int64_t last = elements - std::ssize(stretch);
        for (const int64_t first : {int64_t{0}, last / 2, last}) {
          read(first, stretch);
          checksum.add(std::as_bytes(std::span(stretch)));
        }
      }
    }
  } catch (const RunError&) {
    return std::nullopt;
  }
  return checksum.text();
}

// A checkpoint with no identity still names its model's folder, which may still be there.
std::optional<std::string> start_of(const Manifest& manifest) {
  if (!manifest.identity.empty()) return entry_of(manifest.identity, start_key);
  const std::optional<fs::path> folder = pretrained_folder(manifest.settings);
  if (!folder) return std::nullopt;
  return hash_weights({std::make_shared<const WeightSource>(WeightSource{*folder})});
}

// The numbers and flags that the user's own modules can see. They decide nothing, but a refusal
// can then say which of them have changed.
Identity list_constants(const Naming& naming) {
  Identity constants;
  std::set<const ast::Module*> seen;
  for (const Naming::NamedModule& module : naming.modules) {
    const ModuleType& type = *module.instance->type.as<ModuleType>();
    if (!type.module->name.span.is_users() || !seen.insert(type.module).second) continue;
    std::string owner = type.module->name.text + ".";
    for (const Binding* binding = module.instance->forward.as<Closure>()->env.get(); binding;
         binding = binding->outer.get()) {
      if (binding == type.env.get()) owner.clear();
      if (!binding->value.is_number() && !binding->value.as<bool>()) continue;
      constants.try_emplace(fmt::format("{}{}{}", constant_prefix, owner, binding->name),
                            describe(binding->value));
    }
  }
  return constants;
}

std::string hash_run(const SavedSettings& settings, const Identity& identity) {
  std::string text;
  for (const auto& [key, value] : settings) {
    if (bears_on_results(key)) text += fmt::format("{}={}\n", key, value);
  }
  for (const auto& [key, value] : identity) text += fmt::format("{}={}\n", key, value);
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

TracedBatch batch_of(const Manifest& manifest) {
  TracedBatch batch{.seq_len = manifest.progression.seq_len};
  const std::string rows = entry_of(manifest.settings, "train.micro_batch").value_or("");
  std::from_chars(rows.data(), rows.data() + rows.size(), batch.micro_batch);
  return batch;
}

Diagnostic another_model(const Checkpoint& checkpoint, const Span& span,
                         std::string_view difference, const std::string& help) {
  return Diagnostic(span, "the checkpoint `{}` is of another model: {}",
                    checkpoint.folder().string(), difference)
      .help(help);
}

std::string compare_weights(const Naming& naming, const Manifest& manifest) {
  std::map<std::string, Shape> weights;
  for (const auto& [param, paths, within_expert] : naming.weights)
    weights[paths.front()] = param->shape;
  for (const auto& [path, shape] : weights) {
    const auto saved = manifest.weights.find(path);
    if (saved == manifest.weights.end()) return fmt::format("it lacks the weight `{}`", path);
    if (saved->second.shape == shape) continue;
    return fmt::format("its `{}` has shape {}, and the program's has {}", path,
                       describe(saved->second.shape), describe(shape));
  }
  for (const auto& [path, saved] : manifest.weights) {
    if (!weights.contains(path)) return fmt::format("the program's has no weight `{}`", path);
  }
  return "";
}

std::string compare_starts(const Settings& settings, const Manifest& manifest) {
  const std::optional<std::string> before = start_of(manifest);
  const std::optional<std::string> now = identify_starting_weights(settings);
  if (!before || !now || before == now) return "";
  const auto say = [](const std::string& start, const std::optional<fs::path>& folder) {
    return start == fresh_start ? "fresh weights"
           : folder             ? fmt::format("the weights {} of `{}`", start, folder->string())
                                : "the pretrained weights " + start;
  };
  return fmt::format("it started from {}, and the program's starts from {}",
                     say(*before, pretrained_folder(manifest.settings)),
                     say(*now, settings.model.as<Instance>()->folder));
}

std::string compare_functions(Evaluator& evaluator, const Settings& settings,
                              const Manifest& manifest) {
  const TracedBatch saved_batch = batch_of(manifest);
  const std::optional<std::string> now = hash_function(evaluator, settings.model, saved_batch);
  const std::optional<std::string> before = entry_of(manifest.identity, function_key);
  const bool comparable =
      now && before && entry_of(manifest.identity, tracer_key) == tracer_version;
  if (comparable && now == before) return "";

  const TracedBatch own_batch{settings.micro_batch, settings.seq_len.value_or(1)};
  std::string difference = compare_arguments(evaluator, settings.model, manifest.settings,
                                             now ? saved_batch : own_batch);
  if (!difference.empty() || !comparable) return difference;

  difference = "the program's has the same weights, but computes something else with them";
  for (const Change& change :
       find_changes(manifest.identity, list_constants(name_model(settings)))) {
    if (!change.before || !change.now) continue;
    difference +=
        fmt::format("; `{}` has changed from {} to {}", change.key.substr(constant_prefix.size()),
                    *change.before, *change.now);
  }
  return difference;
}

}  // namespace

Identity identify(Evaluator& evaluator, const Settings& settings, const SavedSettings& described,
                  const Manifest* earlier, bool branches) {
  Identity identity = list_constants(name_model(settings));
  const TracedBatch batch{settings.micro_batch, settings.seq_len.value()};
  if (const auto function = hash_function(evaluator, settings.model, batch)) {
    identity[function_key] = *function;
    identity[tracer_key] = tracer_version;
  }
  std::optional<std::string> start = identify_starting_weights(settings);
  if (!start && earlier) start = start_of(*earlier);
  if (start) identity[start_key] = *start;

  if (earlier) identity[run_key] = run_of(*earlier);
  if (!earlier || branches) identity[run_key] = hash_run(described, identity);
  return identity;
}

std::optional<std::string> identify_starting_weights(const Settings& settings) {
  const auto sources = name_model(settings).sources();
  return sources.empty() ? fresh_start : hash_weights(sources);
}

std::string run_of(const Manifest& manifest) {
  return entry_of(manifest.identity, run_key).value_or(hash_run(manifest.settings, {}));
}

void require_same_weights(const Settings& settings, const Checkpoint& checkpoint, const Span& span,
                          const std::string& help) {
  const std::string difference = compare_weights(name_model(settings), checkpoint.manifest());
  if (!difference.empty()) throw another_model(checkpoint, span, difference, help);
}

void require_same_model(Evaluator& evaluator, const Settings& settings,
                        const Checkpoint& checkpoint, const Span& span, const std::string& help) {
  std::string difference = compare_functions(evaluator, settings, checkpoint.manifest());
  if (difference.empty()) difference = compare_starts(settings, checkpoint.manifest());
  if (!difference.empty()) throw another_model(checkpoint, span, difference, help);
}

}  // namespace ppl

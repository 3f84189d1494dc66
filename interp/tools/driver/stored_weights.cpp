#include "interp/tools/driver/stored_weights.h"

#include <algorithm>

#include "support/error.h"

namespace ppl {
namespace {

// gpt-oss has this name by right, with a bias beside it.
bool has_fused_experts(const StoredTensors& tensors) {
  return std::ranges::any_of(tensors, [&](const auto& entry) {
    return entry.first.ends_with(".experts.gate_up_proj") &&
           !tensors.contains(entry.first + "_bias");
  });
}

bool equal_values(const StoredTensor& a, const StoredTensor& b) {
  constexpr int64_t piece = int64_t{1} << 18;
  const int64_t elements = count_elements(a.shape);
  const FloatReader read_a = open_floats(a);
  const FloatReader read_b = open_floats(b);
  std::vector<float> left;
  std::vector<float> right;
  for (int64_t first = 0; first < elements && left == right; first += piece) {
    left.resize(std::min(piece, elements - first));
    right.resize(left.size());
    read_a(first, left);
    read_b(first, right);
  }
  return left == right;
}

// Removes a weight's tensors from `unused`. A tied weight may be stored under any of its names.
StoredTensor take(const WeightSource& source, const WeightSource::Entry& weight,
                  StoredTensors& unused) {
  std::optional<StoredTensor> found;
  for (const std::string& name : weight.names) {
    auto entry = unused.extract(name);
    // A checkpoint of the model without its head lacks the first part of each name.
    if (!entry && name == weight.names.front() && std::ranges::count(name, '.') > 1) {
      entry = unused.extract(name.substr(name.find('.') + 1));
    }
    if (!entry) continue;
    const StoredTensor& tensor = entry.mapped();
    if (tensor.shape != weight.shape) {
      throw Diagnostic(source.span, "`{}` has shape {} in {}, but {} in the model", entry.key(),
                       describe(tensor.shape), tensor.file.string(), describe(weight.shape));
    }
    if (!holds_floats(tensor)) {
      throw Diagnostic(source.span,
                       "`{}` is stored as {} in {}, but weights must be F32, BF16, F16 or F64",
                       entry.key(), tensor.dtype, tensor.file.string());
    }
    if (found && !equal_values(*found, tensor)) {
      throw Diagnostic(source.span, "`{}` is tied to `{}`, but {} holds other values for it", name,
                       weight.names.front(), tensor.file.string())
          .help("to train both, give stdlib's models `tied = false`");
    }
    found = tensor;
  }
  if (found) return *found;
  Diagnostic missing(source.span, "the tensor `{}` is missing from {}", weight.names.front(),
                     source.path.string());
  if (!has_fused_experts(unused)) throw std::move(missing);
  throw std::move(missing)
      .note("its experts are fused, as transformers saves them with `save_original_format=False`")
      .help("load it in transformers, and save it without that option");
}

StoredTensor take_whole(const WeightSource& source, const WeightSource::Entry& weight,
                        StoredTensors& unused) {
  if (weight.within_expert == 0) return take(source, weight, unused);
  std::vector<StoredTensor> experts;
  for (int64_t expert = 0; expert < weight.shape[0]; ++expert) {
    WeightSource::Entry part{.shape = {weight.shape.begin() + 1, weight.shape.end()}};
    for (const std::string& name : weight.names)
      part.names.push_back(name_of_expert(name, weight.within_expert, expert));
    experts.push_back(take(source, part, unused));
  }
  return stack(std::move(experts));
}

}  // namespace

std::vector<StoredModel> list_stored_models(const Naming& naming) {
  std::vector<StoredModel> models;
  for (const auto& source : naming.sources()) {
    StoredModel& model = models.emplace_back(StoredModel{source});
    for (const auto& [param, paths, within_expert] : naming.weights) {
      if (param->source == source) model.entries[paths.front()] = param->entry;
    }
  }
  return models;
}

std::vector<StoredModel> claim_stored_weights(const Naming& naming, Graph& graph) {
  for (size_t id = 0; id < naming.weights.size(); ++id) {
    if (naming.weights[id].param->source) graph.weights[id].initializer.reset();
  }
  return list_stored_models(naming);
}

StoredTensors list_tensors(const WeightSource& source) {
  StoredTensors tensors =
      source.is_folder ? list_safetensors(source.path) : list_safetensors_file(source.path);
  if (source.quantization) widen(tensors, *source.quantization);
  return tensors;
}

StoredTensors find_stored_weights(const std::vector<StoredModel>& models) {
  StoredTensors found;
  for (const StoredModel& model : models) {
    const WeightSource& source = *model.source;
    try {
      StoredTensors unused = list_tensors(source);
      // Also those of weights that have since been replaced.
      std::vector<StoredTensor> taken;
      taken.reserve(source.entries.size());
      for (const WeightSource::Entry& entry : source.entries)
        taken.push_back(take_whole(source, entry, unused));
      for (const auto& [path, entry] : model.entries) found[path] = taken[entry];
      std::erase_if(unused, [&](const auto& entry) {
        return std::ranges::any_of(
            source.ignored, [&](const std::string& glob) { return matches(glob, {entry.first}); });
      });
      if (unused.empty()) continue;
      throw Diagnostic(source.span, "the tensor `{}` in {} is unused: the model has no such weight",
                       unused.begin()->first, unused.begin()->second.file.string())
          .note(fmt::format("unused tensors in all: {}", unused.size()));
    } catch (const RunError& error) {
      throw Diagnostic(source.span, "{}", error.what());
    }
  }
  return found;
}

}  // namespace ppl

#include "interp/language/eval/naming.h"

#include <fnmatch.h>

#include <algorithm>

#include "interp/language/eval/evaluator.h"

namespace ppl {
namespace {

// Keeps a model's paths, which are stored whole, to a modest size.
constexpr size_t max_path_bytes = 1000;
constexpr size_t max_paths = 500'000;

std::string joined(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

}  // namespace

Naming::Naming(const Instance& model, Span span) : span_(std::move(span)) {
  visit_module({&model, "", ""}, nullptr);
  if (layers.empty()) layers = std::move(listed_);
}

std::vector<std::shared_ptr<const WeightSource>> Naming::sources() const {
  std::vector<std::shared_ptr<const WeightSource>> found;
  for (const NamedWeight& weight : weights) {
    const auto& source = weight.param->source;
    if (source && std::ranges::count(found, source) == 0) found.push_back(source);
  }
  return found;
}

void Naming::visit_module(NamedModule module, const LayerPtr& layer) {
  const Instance* instance = module.instance;
  module.depth = depth_;
  if (index.try_emplace(instance, modules.size()).second) modules.push_back(module);
  if (layer) {
    layer->modules.insert(instance);
    (layer->named ? layers : listed_).try_emplace(instance, layer);
  }
  const Scoped inside(in_listed_module_, in_listed_module_ || layer);
  const Object* apart = instance->members.find("stored_apart");
  const Scoped stack(stack_path_,
                     apart && *apart == Object(true) ? module.path.size() : stack_path_);
  const Scoped deeper(depth_, depth_ + 1);
  for (const auto& [name, value] : instance->members.fields) {
    if (name == instance->wrapped && value.as<Instance>()) {
      visit_module({value.as<Instance>(), module.path, module.name, 0, true}, nullptr);
    } else if (value.boxed()) {
      visit(value, joined(module.path, name), name, nullptr);
    }
  }
}

// `layer` is the element that the object is or lies in, with no module between them.
void Naming::visit(const Object& object, const std::string& path, const std::string& name,
                   const LayerPtr& layer) {
  if (path.size() > max_path_bytes)
    throw Diagnostic(span_, "a path in the model is longer than {} bytes", max_path_bytes);
  if (const auto* param = object.as<Param>()) {
    if (taken_.size() == max_paths)
      throw Diagnostic(span_, "the model has more than {} weights", max_paths);
    if (const auto [entry, fresh] = taken_.try_emplace(path, param); !fresh) {
      if (entry->second == param) return;
      throw Diagnostic(param->span, "two weights have the path `{}`", path)
          .help("give their `let`s different names");
    }
    if (index.try_emplace(param, weights.size()).second) {
      const bool is_apart = stack_path_ && !param->shape.empty();
      weights.push_back({param, {}, is_apart ? path.size() - *stack_path_ : 0});
    }
    weights[index[param]].paths.push_back(path);
  } else if (const auto* instance = object.as<Instance>()) {
    visit_module({instance, path, name}, layer);
  } else if (const auto* record = object.as<Record>()) {
    for (const auto& [field, value] : record->fields) {
      if (value.boxed()) visit(value, joined(path, field), field, layer);
    }
  } else if (const auto* list = object.as<List>()) {
    const bool named = name == "layers";
    const bool of_layers = !in_listed_module_ && (!layer || (named && !layer->named));
    for (size_t i = 0; i < list->items.size(); ++i) {
      if (!list->items[i].boxed()) continue;
      visit(list->items[i], joined(path, std::to_string(i)), name,
            of_layers ? std::make_shared<Layer>(Layer{.named = named}) : layer);
    }
  }
}

std::string name_of_expert(std::string name, size_t within_expert, int64_t expert) {
  return name.insert(name.size() - std::min(within_expert, name.size()),
                     fmt::format(".{}", expert));
}

bool matches(const std::string& glob, const std::vector<std::string>& paths) {
  const std::string below = glob + ".*";
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return fnmatch(glob.c_str(), path.c_str(), 0) == 0 ||
           fnmatch(below.c_str(), path.c_str(), 0) == 0;
  });
}

}  // namespace ppl

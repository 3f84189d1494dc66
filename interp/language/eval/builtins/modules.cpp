// Functions from a module to a changed copy of it.

#include <fnmatch.h>

#include <algorithm>

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/naming.h"
#include "interp/language/eval/rewrite.h"

namespace ppl {
namespace {

Naming name_parts(const Call& call) {
  const Instance& module = call[0].as<Instance>();
  call.evaluator.spend(module.size, call.span);
  return {module, call.span};
}

// One for each path, and none for the whole.
std::vector<Naming::NamedModule> inner_modules(const Call& call) {
  std::vector<Naming::NamedModule> modules = name_parts(call).modules;
  std::erase_if(modules, [](const auto& module) { return module.depth == 0 || module.is_wrapped; });
  return modules;
}

Object named_modules(const Call& call) {
  std::unordered_map<const Boxed*, Object> values;
  const auto collect = [&](const Boxed* before, const Object& same) {
    return values[before] = same;
  };
  const std::vector<Naming::NamedModule> modules = inner_modules(call);
  rewrite(call.evaluator, call[0].value, collect, call.span);
  return list_of(modules, [&](const Naming::NamedModule& module) {
    return Record{{"path", Text(module.path)},
                  {"name", Text(module.name)},
                  {"module", values.at(module.instance)}};
  });
}

// The path of each module that a glob matches.
std::map<const Boxed*, std::string> choose_modules(const Call& call) {
  const std::vector<Naming::NamedModule> modules = inner_modules(call);
  std::multimap<std::string_view, const Boxed*> by_path;
  for (const auto& module : modules) by_path.emplace(module.path, module.instance);

  std::map<const Boxed*, std::string> chosen;
  for (const Argument& glob : call[1].one_or_more()) {
    // A list of all the paths that are wanted must not take quadratic time.
    auto [first, end] = by_path.equal_range(glob.text());
    const bool is_path = first != end;
    if (!is_path) first = by_path.begin(), end = by_path.end();
    bool matched = false;
    for (; first != end; ++first) {
      call.evaluator.spend(1, call.span);
      const std::string path(first->first);
      if (!is_path && fnmatch(glob.text().c_str(), path.c_str(), 0) != 0) continue;
      chosen[first->second] = path;
      matched = true;
    }
    if (matched) continue;
    Diagnostic error(*glob.span, "\"{}\" matches no module", glob.text());
    std::vector<std::string> paths;
    for (const auto& module : modules) {
      if (module.path.ends_with("." + glob.text())) {
        throw std::move(error).help(fmt::format(
            "a glob matches a whole path, as \"*.{}\" does `{}`", glob.text(), module.path));
      }
      paths.push_back(module.path);
    }
    throw std::move(error).suggest(glob.text(), paths);
  }
  return chosen;
}

Object replace_module(const Call& call, const Object& old, const std::string& path) {
  const auto* closure = call[2].value.as<Closure>();
  const bool takes_path = closure && closure->function->parameters.size() > 1 &&
                          !closure->function->parameters[1].fallback;
  Object made = takes_path ? call.evaluator.call_with(call[2].value, {old, Text(path)}, call.span)
                           : call.evaluator.call_with(call[2].value, {old}, call.span);
  if (!made.as<Instance>()) {
    throw Diagnostic(*call[2].span, "the replacement of `{}` must be a module, but is {}", path,
                     made.kind());
  }
  const Record& members = made.as<Instance>()->members;
  for (const std::string& name : members.names()) {
    const auto* member = members.find(name)->as<Instance>();
    if (!member || &member->as_built() != &old.as<Instance>()->as_built()) continue;
    Instance wrapper = *made.as<Instance>();
    wrapper.wrapped = name;
    return wrapper;
  }
  return made;
}

Object replace(const Call& call) {
  const std::map<const Boxed*, std::string> chosen = choose_modules(call);
  const auto change = [&](const Boxed* before, const Object& rewritten) {
    const auto found = chosen.find(before);
    return found == chosen.end() ? rewritten : replace_module(call, rewritten, found->second);
  };
  return rewrite(call.evaluator, call[0].value, change, call.span);
}

Object set_frozen(const Call& call, bool frozen) {
  const Naming naming = name_parts(call);
  std::set<const Boxed*> chosen;
  if (!call[1].given()) {
    for (const Naming::NamedWeight& weight : naming.weights) chosen.insert(weight.param);
  }
  for (const Argument& glob : call[1].given() ? call[1].one_or_more() : Arguments()) {
    call.evaluator.spend(std::ssize(naming.weights), call.span);
    bool matched = false;
    for (const auto& [param, paths, within_expert] : naming.weights) {
      if (!matches(glob.text(), paths)) continue;
      chosen.insert(param);
      matched = true;
    }
    if (matched) continue;
    std::vector<std::string> paths;
    for (const Naming::NamedWeight& weight : naming.weights) paths.push_back(weight.paths.front());
    throw Diagnostic(*glob.span, "\"{}\" matches no weight", glob.text())
        .suggest(glob.text(), paths);
  }
  const auto change = [&](const Boxed* before, const Object& rewritten) -> Object {
    if (!chosen.contains(before) || rewritten.as<Param>()->frozen == frozen) return rewritten;
    Param weight = *rewritten.as<Param>();
    weight.frozen = frozen;
    return weight;
  };
  return rewrite(call.evaluator, call[0].value, change, call.span);
}

Object split_like(const Call& call) {
  for (const Argument& given : {call[0], call[1]}) {
    if (!given.value.as<Param>()) throw given.mismatch("a weight");
  }
  Param weight = *call[0].value.as<Param>();
  const Shape& shape = call[1].value.as<Param>()->shape;
  const Arguments axes = call[2].items();
  if (axes.size() != weight.shape.size())
    throw call[2].mismatch(
        fmt::format("an axis or `none` for each of {} axes", weight.shape.size()));
  weight.leader = call[1].value;
  weight.hold(weight.leader, call.span);
  weight.leader_axes.assign(axes.size(), std::nullopt);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!axes[i].given()) continue;
    const int64_t count = std::ssize(shape);
    const int64_t axis = (axes[i].integer(-count, count - 1) + count) % count;
    if (shape[axis] != weight.shape[i]) {
      throw Diagnostic(*call[2].span,
                       "axis {} has {} elements, and the other weight's axis {} has {}", i,
                       weight.shape[i], axis, shape[axis]);
    }
    weight.leader_axes[i] = axis;
  }
  return weight;
}

}  // namespace

Builtins module_builtins() {
  return {
      {"named_modules", {"model"}, named_modules},
      {"replace", {"model", "globs", "replacement"}, replace},
      {"freeze", {"model", "globs?"}, [](const Call& call) { return set_frozen(call, true); }},
      {"unfreeze", {"model", "globs?"}, [](const Call& call) { return set_frozen(call, false); }},
      {"split_like", {"weight", "other", "axes"}, split_like},
  };
}

}  // namespace ppl

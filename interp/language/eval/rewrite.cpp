#include "interp/language/eval/rewrite.h"

#include <unordered_map>

#include "interp/language/eval/naming.h"

namespace ppl {
namespace {

class Rewriter {
 public:
  Rewriter(Evaluator& evaluator, const PartChange& change, const Span& span)
      : evaluator_(evaluator), change_(change), span_(span) {}

  Object rewrite(const Object& value) {
    evaluator_.spend(1, span_);
    const Boxed* box = value.boxed();
    if (!box || value.as<Text>()) return value;
    if (const auto done = values_.find(box); done != values_.end()) return done->second;
    Object result = rebuild(value);
    if (value.as<Param>() || value.as<Instance>()) result = change_(box, result);
    return values_[box] = std::move(result);
  }

 private:
  // These rewrite a part in place, and say whether it changed.
  bool update(Object& part) {
    const Boxed* before = part.boxed();
    part = rewrite(part);
    return part.boxed() != before;
  }

  bool update(Record& record) {
    bool changed = false;
    Record rebuilt;
    for (auto& [name, value] : record.fields) {
      changed |= update(value);
      rebuilt.add(std::move(name), std::move(value), span_);
    }
    record = std::move(rebuilt);
    return changed;
  }

  // A chain of bindings may be far longer than the stack allows for.
  bool update(Env& env) {
    std::vector<Env> pending;
    Env at = env;
    for (; at->outer && !envs_.contains(at.get()); at = at->outer) pending.push_back(at);
    if (at->outer) at = envs_.at(at.get());
    for (; !pending.empty(); pending.pop_back()) {
      const Env& binding = pending.back();
      Object value = binding->value;
      const bool changed = update(value) || at != binding->outer;
      at = envs_
               .try_emplace(binding.get(),
                            changed ? extend(at, binding->name, std::move(value)) : binding)
               .first->second;
    }
    return std::exchange(env, at) != at;
  }

  template <typename Function>
  Object rebuild_function(const Object& value) {
    Function function = *value.as<Function>();
    if (!update(function.env)) return value;
    function.nest_over(function.env->nesting, span_);
    return function;
  }

  Object rebuild_module(const Object& value) {
    Instance module = *value.as<Instance>();
    // The environment of `forward` has the type, the arguments and the members.
    if (!update(module.forward)) return value;
    update(module.type);
    for (Argument& argument : module.arguments) update(argument.value);
    update(module.members);
    if (module.original.is_none()) module.original = value;
    module.size = module.members.size;
    module.nest_over(module.forward.as<Closure>()->env->nesting, span_);
    evaluator_.spend(100, span_);
    return module;
  }

  Object rebuild(const Object& value) {
    if (value.as<Instance>()) return rebuild_module(value);
    if (value.as<Closure>()) return rebuild_function<Closure>(value);
    if (value.as<ModuleType>()) return rebuild_function<ModuleType>(value);
    if (value.as<Param>()) {
      Param weight = *value.as<Param>();
      return update(weight.leader) ? weight : value;
    }
    if (value.as<Record>()) {
      Record record = *value.as<Record>();
      return update(record) ? record : value;
    }
    if (!value.as<List>()) return value;
    bool changed = false;
    List list;
    for (Object item : value.as<List>()->items) {
      changed |= update(item);
      list.add(std::move(item), span_);
    }
    return changed ? list : value;
  }

  Evaluator& evaluator_;
  const PartChange& change_;
  const Span& span_;
  std::unordered_map<const Boxed*, Object> values_;
  std::unordered_map<const Binding*, Env> envs_;
};

}  // namespace

Object rewrite(Evaluator& evaluator, const Object& value, const PartChange& change,
               const Span& span) {
  return Rewriter(evaluator, change, span).rewrite(value);
}

}  // namespace ppl

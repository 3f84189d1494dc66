// The evaluator's calls: matching arguments to parameters, building modules, and pointing an
// error at the user's own line.

#include <algorithm>
#include <span>

#include "interp/language/eval/blocks.h"
#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/tracer.h"

namespace ppl {
namespace {

std::string quoted(std::string_view title) {
  return title.empty() ? "this function" : fmt::format("`{}`", title);
}

// The name of `name = value`, which ends just before the value. Falls back on the value.
Span name_span(const Argument& argument) {
  Span span = *argument.span;
  const std::string_view before(span.source->text.data(), span.begin);
  const std::string_view trimmed = before.substr(0, before.find_last_not_of(" \t\r\n=") + 1);
  if (!trimmed.ends_with(argument.name)) return span;
  span.end = static_cast<uint32_t>(trimmed.size());
  span.begin = span.end - static_cast<uint32_t>(argument.name.size());
  return span;
}

// Names each argument after its parameter. Unless `open`, it must have one.
void name_arguments(std::string_view title, const std::vector<std::string_view>& names, bool open,
                    Arguments& arguments) {
  size_t by_position = 0;
  for (Argument& argument : arguments) {
    if (argument.name.empty()) {
      if (by_position == names.size()) {
        throw Diagnostic(*argument.span, "{} takes {} argument{}, but was given {}", quoted(title),
                         names.size(), names.size() == 1 ? "" : "s", arguments.size())
            .label("one too many");
      }
      argument.name = names[by_position++];
      continue;
    }
    const size_t index = std::ranges::find(names, argument.name) - names.begin();
    if (index < by_position) {
      throw Diagnostic(name_span(argument), "`{}` is given twice, by position and by name",
                       argument.name);
    }
    if (index == names.size() && !open) {
      throw Diagnostic(name_span(argument), "{} has no parameter named `{}`", quoted(title),
                       argument.name)
          .suggest(argument.name, {names.begin(), names.end()});
    }
  }
}

Diagnostic missing(std::string_view title, std::string_view parameter, const Span& span) {
  return Diagnostic(span, "{} needs the argument `{}`", quoted(title), parameter);
}

Object invoke_builtin(Evaluator& evaluator, const Builtin& builtin, Arguments arguments,
                      const Span& span) {
  std::vector<std::string_view> names;
  for (const std::string_view name : builtin.parameters) {
    if (name != "...") names.push_back(name.substr(0, name.find('?')));
  }
  const auto by_position = std::ranges::count(arguments, std::string_view(), &Argument::name);
  name_arguments(builtin.title, names, names.size() < builtin.parameters.size(), arguments);

  Call call{evaluator, span, {}};
  for (size_t i = 0; i < names.size(); ++i) {
    const auto given = std::ranges::find(arguments, names[i], &Argument::name);
    if (given != arguments.end()) {
      call.arguments.push_back(std::move(*given));
      arguments.erase(given);
    } else if (builtin.parameters[i].ends_with('?')) {
      call.arguments.push_back({{}, &span, names[i]});
    } else {
      throw missing(builtin.title, names[i], span);
    }
  }
  // A complaint uses a name that the call shows: the parameter's if it is there, else the
  // function's.
  for (Argument& argument : std::span(call.arguments).first(by_position))
    argument.name = builtin.title;
  call.arguments.insert(call.arguments.end(), arguments.begin(), arguments.end());
  return builtin.body(call);
}

// An error inside stdlib moves to the user's call. One inside the user's own code gains the
// nearest call, since the mistake may as well be there.
void blame(Diagnostic& error, const Span& call) {
  const Span& at = error.primary.span;
  if (!call.is_users()) return;
  if (!at.is_users()) {
    if (at.source) error.notes.push_back("found at " + describe(at));
    error.primary = {call, {}};
    error.fix.reset();
    std::erase_if(error.related, [](const Label& label) { return !label.span.is_users(); });
  } else if (error.related.empty() &&
             (at.source != call.source || at.begin >= call.end || at.end <= call.begin)) {
    error.related.push_back({call, "called from here"});
  }
}

}  // namespace

bool is_function(const Object& object) { return object.as<Closure>() || object.as<Builtin>(); }

Object Evaluator::call(const Object& callee, Arguments arguments, const Span& span) {
  spend(4, span);
  try {
    return invoke(callee, std::move(arguments), span);
  } catch (Diagnostic& error) {
    if (!callee.as<Builtin>() || !error.primary.span.is_users()) blame(error, span);
    throw;
  }
}

Object Evaluator::call_with(const Object& callee, std::initializer_list<Object> arguments,
                            const Span& span) {
  Arguments by_position;
  for (const Object& value : arguments) by_position.push_back({value, &span, {}});
  return call(callee, std::move(by_position), span);
}

Object Evaluator::invoke(const Object& callee, Arguments arguments, const Span& span) {
  if (const auto* builtin = callee.as<Builtin>())
    return invoke_builtin(*this, *builtin, std::move(arguments), span);
  if (callee.as<ModuleType>()) return instantiate(callee, std::move(arguments), span);
  if (const auto* closure = callee.as<Closure>()) {
    if (!tracer || closure->title.empty())
      return invoke_closure(callee, std::move(arguments), span);
    if (const auto other = tracer->stand_ins.find(closure); other != tracer->stand_ins.end())
      return invoke(other->second, std::move(arguments), span);
    const Tracer::Frame frame(*tracer, closure->title, nullptr, span);
    return invoke_closure(callee, std::move(arguments), span);
  }
  const auto* instance = callee.as<Instance>();
  if (!instance) throw Diagnostic(span, "{} can't be called", callee.kind());
  const Tracer::Frame frame(Tracer::of(*this, span), instance->type_name(), instance, span);
  return invoke_closure(instance->forward, std::move(arguments), span);
}

Object Evaluator::invoke_closure(const Object& callee, Arguments arguments, const Span& span) {
  const Closure& closure = *callee.as<Closure>();
  const ast::Function& function = *closure.function;
  // A function meets itself only here, which keeps values free of cycles.
  const Env env =
      function.name.text.empty() ? closure.env : extend(closure.env, function.name.text, callee);
  return evaluate(*function.body,
                  bind_parameters(env, closure.title, function.parameters, arguments, span));
}

Env Evaluator::bind_parameters(Env env, std::string_view title,
                               const std::vector<ast::Parameter>& parameters, Arguments& arguments,
                               const Span& span) {
  spend(std::ssize(parameters) * std::ssize(arguments) / 16, span);
  std::vector<std::string_view> names;
  names.reserve(parameters.size());
  for (const ast::Parameter& parameter : parameters) names.emplace_back(parameter.name.text);
  name_arguments(title, names, false, arguments);

  for (const auto& [name, fallback] : parameters) {
    const auto given = std::ranges::find(arguments, name.text, &Argument::name);
    if (given == arguments.end() && !fallback) throw missing(title, name.text, span);
    Object value = given == arguments.end() ? evaluate(*fallback, env) : given->value;
    env = extend(std::move(env), name.text, std::move(value));
  }
  return env;
}

Instance Evaluator::instantiate(const Object& type, Arguments arguments, const Span& span) {
  const ast::Module& module = *type.as<ModuleType>()->module;
  Env env = bind_parameters(extend(type.as<ModuleType>()->env, module.name.text, type),
                            module.name.text, module.parameters, arguments, span);
  spend(100, span);  // A module is far larger than a number.

  Instance instance;
  instance.type = type;
  instance.arguments = std::move(arguments);
  for (Argument& argument : instance.arguments) argument.span = &module.name.span;  // It lasts.
  for (const ast::Statement& member : module.members) {
    if (const auto* layout = std::get_if<ast::Layout>(&member.node)) {
      read_layout(*this, *layout, env, instance.layout);
      continue;
    }
    env = declare(member, env);
    instance.members.add(std::string(env->name), env->value, member.span);
    instance.hold(env->value, span);
  }
  Closure forward;
  forward.function = &module.forward;
  forward.env = env;
  forward.title = module.name.text;
  instance.forward = forward;
  instance.nest_over(env->nesting, span);
  return instance;
}

}  // namespace ppl

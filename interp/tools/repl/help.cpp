#include "interp/tools/repl/help.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "interp/language/eval/blocks.h"
#include "interp/tools/repl/names.h"

namespace ppl {
namespace {

std::string overview(const std::vector<Repl::Command>& commands, const Style& style) {
  std::vector<Row> rows;
  for (const Repl::Command& command : commands) {
    if (!command.help.empty())
      rows.push_back(
          {fmt::format("{} {}", command.name, command.usage), std::string(command.help)});
  }
  return wrapped(
             "A block such as `pipeline { chunks = 2 }` changes the plan. Definitions, tests and "
             "expressions such as `plan().bubble` work too, and so do these commands:",
             style.width) +
         "\n" + table(rows, "l") + "\n" +
         wrapped(
             "Tab completes, Ctrl-R searches the history, and Ctrl-C stops whatever runs. If a "
             "name "
             "of yours hides a command, write it as in `:memory`.",
             style.width);
}

std::string help_on_command(const Repl::Command& command) {
  std::vector<Row> rows;
  const auto question = std::ranges::find(questions(), command.name, &Question::name);
  for (size_t i = 0; question != questions().end() && i < question->parameters.size(); ++i) {
    const Question::Parameter& parameter = question->parameters[i];
    rows.push_back(
        {fmt::format("  {}", parameter.name()),
         parameter.value_name == "PASS"  ? fmt::format("{}", fmt::join(pass_names(), ", "))
         : parameter.value_name == "JOB" ? "A stage, a letter and a microbatch, as in 2I0"
                                         : std::string(parameter.help)});
  }
  return fmt::format("{}{}{}\n  {}\n{}", command.name, command.usage.empty() ? "" : " ",
                     command.usage, command.help, table(rows, "l"));
}

std::string help_on_block(std::string_view block, const Program& program) {
  if (block == "recompute" || block == "each" || block == "keep" || block == "offload" ||
      block == "fit")
    return "recompute {\n  each MODULE [where CONDITION]\n  keep [N] OPS [after OPS] [before "
           "OPS]\n}\nrecompute { fit }\n";
  if (block == "layout") return "layout { split GLOBS along AXIS [in N parts] over tp }\n";
  std::vector<Row> rows{{"setting", "now", "words"}};
  for (const std::string& key : setting_keys()) {
    if (!key.starts_with(fmt::format("{}.", block))) continue;
    const auto set = program.settings.find(key);
    rows.push_back(
        {key.substr(block.size() + 1),
         set == program.settings.end() ? "(default)" : shortened(describe(set->second), 40),
         fmt::format("{}", fmt::join(words_of_setting(key), ", "))});
  }
  if (std::all_of(rows.begin() + 1, rows.end(), [](const Row& row) { return row[2].empty(); }))
    rows[0].pop_back();
  return rows.size() > 1 ? table(rows, "l") : "";
}

// With the comment above it.
std::string signature(std::string_view name, const Span& defined,
                      const std::vector<ast::Parameter>& parameters) {
  std::vector<std::string> listed;
  for (const auto& [own, fallback] : parameters)
    listed.push_back(fallback ? fmt::format("{} = {}", own.text, fallback->span.text()) : own.text);
  std::string text = one_line(fmt::format("{}({})", name, fmt::join(listed, ", "))) + "\n";
  const size_t end = text.size();
  std::string_view above = Span{defined.source, 0, defined.begin}.text();
  while (above.find('\n') != std::string_view::npos) {
    above = above.substr(0, above.rfind('\n'));
    const std::string_view line = above.substr(above.rfind('\n') + 1);
    if (!line.starts_with('#')) break;
    text.insert(end, " " + one_line(line.substr(1)) + "\n");
  }
  return text + fmt::format("  Defined at {}\n", one_line(describe(defined)));
}

std::string help_on_value(std::string_view name, const Object& value) {
  if (const auto* type = value.as<ModuleType>())
    return signature(name, type->module->name.span, type->module->parameters);
  if (const auto* closure = value.as<Closure>()) {
    const ast::Function& function = *closure->function;
    return signature(name, function.name.span.source ? function.name.span : function.body->span,
                     function.parameters);
  }
  if (const auto* builtin = value.as<Builtin>())
    return fmt::format("{}({})\n", name, fmt::join(builtin->parameters, ", "));
  return one_line(fmt::format("{} = {}", name, describe(value, 1000))) + "\n";
}

}  // namespace

std::string usage_of(const Question& question) {
  std::vector<std::string> words;
  for (const Question::Parameter& parameter : question.parameters) {
    const bool named = parameter.value_name == "TIME" || parameter.name() == "by";
    words.push_back(parameter.required() ? std::string(parameter.value_name)
                    : named ? fmt::format("[{} {}]", parameter.name(), parameter.value_name)
                            : fmt::format("[{}]", parameter.value_name));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string help_on(const Span& topic, const std::vector<Repl::Command>& commands,
                    const Script& script, const Style& style) {
  const std::string_view name = topic.text();
  if (name.empty()) return overview(commands, style);
  std::string text;
  const auto command = std::ranges::find(commands, name, &Repl::Command::name);
  if (command != commands.end() && !command->help.empty()) text += help_on_command(*command);
  text += help_on_block(name, script.program);
  if (const Object* value = find_name(script, name, true)) text += help_on_value(name, *value);
  if (!text.empty()) return text;
  if (is_keyword(name))
    return fmt::format("`{}` starts a statement: see docs/language.md.\n", name);
  std::vector<std::string> known;
  for (const Repl::Command& other : commands) known.emplace_back(other.name);
  std::ranges::move(script.evaluator.globals.names(), std::back_inserter(known));
  throw Diagnostic(topic, "no command, block of settings or definition is named `{}`", name)
      .suggest(name, known);
}

}  // namespace ppl

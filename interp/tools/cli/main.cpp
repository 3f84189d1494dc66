#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>
#include <sstream>

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/settings.h"
#include "interp/tools/api/errors.h"
#include "interp/tools/cli/commands.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/execute/supervisor.h"

namespace ppl {
namespace {

// The evaluator recurses deeper than a main thread's stack allows.
int carry_out(const Command& command) {
  std::optional<Supervisor> supervisor;
  try {
    return supervisor.emplace(Evaluator::stack_bytes).run(command.run);
  } catch (const std::exception&) {
    const api::Error error = api::current_error();
    report_text(error.message().text, error.message().colored);
    if (error.kind() != api::Error::Kind::abandoned) return failure_status;
  }
  supervisor.reset();
  exit_at_once();
}

void declare(CLI::App& app, const Flag& flag) {
  const auto add = [&]<typename Value>(Value* into) {
    if constexpr (std::is_same_v<Value, bool>) {
      return app.add_flag(flag.name, *into, flag.help);
    } else {
      if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
        // CLI11 would read "[a, b]" as two values.
        if (flag.name.starts_with('-')) {
          const auto append = [into](const std::string& text) { into->push_back(text); };
          return app.add_option_function<std::string>(flag.name, append, flag.help)
              ->trigger_on_parse();
        }
      }
      return app.add_option(flag.name, *into, flag.help);
    }
  };
  CLI::Option* option = std::visit(add, flag.into)->required(flag.required);
  if (!flag.value_name.empty()) option->type_name(flag.value_name);
  if (flag.check) option->check(flag.check);
  if (!flag.choices.empty()) option->check(CLI::IsMember(flag.choices));
  if (flag.range) option->check(CLI::Range(flag.range->first, flag.range->second));
  for (const std::string& other : flag.excludes) option->excludes(other);
}

// For the flags of other trainers.
std::string advice_on_extras(const CLI::App& app, const std::vector<Command>& commands) {
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    if (command.rest) return "the trainer's own flags go after `--`";
    if (std::ranges::count(command.flags, "--set", &Flag::name) == 0) break;
    for (std::string name : app.remaining(true)) {
      if (!name.starts_with("--")) continue;
      name = name.substr(2, name.find('=') - 2);
      std::ranges::replace(name, '-', '_');
      if (const std::string key = key_of_setting(name); !key.empty())
        return fmt::format("that is a setting: write `--set {}=...`", key);
      if (std::string advice = advice_on_optimizer(name); !advice.empty()) return advice;
    }
  }
  return "`--help` lists the flags";
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Plans and runs pipeline-parallel training of transformers.", "ppl");
  app.set_version_flag("--version", "ppl " PPL_VERSION);
  app.require_subcommand(0, 1);

  const std::vector<Command> commands{
      run_command(),  plan_command(),     check_command(), data_command(),   test_command(),
      repl_command(), schedule_command(), tune_command(),  import_command(), export_command(),
      eval_command(), generate_command(), fmt_command()};
  const Command* chosen = nullptr;
  std::vector<std::string> names;
  for (const Command& command : commands) {
    CLI::App* sub = app.add_subcommand(command.name, command.help);
    sub->callback([&] { chosen = &command; });
    for (const Flag& flag : command.flags) declare(*sub, flag);
    names.push_back(command.name);
  }

  if (argc > 1 && argv[1][0] != '-' && std::ranges::count(names, argv[1]) == 0) {
    report(Diagnostic({}, "this version of ppl has no command named `{}`", argv[1])
               .note(fmt::format("it has {}", fmt::join(names, ", ")))
               .suggest(argv[1], names));
    return usage_status;
  }

  for (const Command& command : commands) {
    if (!command.rest || argc < 2 || command.name != argv[1]) continue;
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    if (dashes != argv + argc) command.rest->assign(dashes + 1, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }

  try {
    app.parse(argc, argv);
    if (!chosen) throw CLI::RequiredError(fmt::format("A command ({})", fmt::join(names, ", ")));
  } catch (const CLI::ExtrasError& error) {
    report(Diagnostic({}, "{}", error.what()).help(advice_on_extras(app, commands)));
    return usage_status;
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int status = app.exit(error, std::cout, complaint);
    tell(complaint.str());
    return status == 0 ? 0 : usage_status;
  }
  return carry_out(*chosen);
}

}  // namespace
}  // namespace ppl

// Only a lack of memory while the arguments are parsed can escape.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::signal(SIGXFSZ, SIG_IGN);   // A limit on files' size is then a write error like any other.
  ppl::set_gpu_environment();
  ppl::api::set_notice_handler(ppl::tell);
  return ppl::parse_and_run(argc, argv);
}

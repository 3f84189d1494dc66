#include <fmt/ranges.h>
#include <pthread.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "interp/cli/commands.h"
#include "interp/cli/team.h"
#include "interp/driver/prepare.h"
#include "runtime/cuda/gpus.h"

namespace ppl {
namespace {

constexpr int failure = 1;
constexpr int wrong_usage = 2;

using Command = int (*)(const Options&);

int carry_out(Command command, const Options& options) {
  try {
    return command(options);
  } catch (const Reported&) {
    return failure;
  } catch (const std::exception&) {
    report(current_diagnostic());
    return failure;
  }
}

// The evaluator recurses deeper than a main thread's stack allows.
int on_large_stack(std::function<int()> task) {
  int status = failure;
  std::function<void()> body = [&] { status = task(); };
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, Evaluator::stack_bytes);
  pthread_t thread{};
  if (const int error = pthread_create(&thread, &attributes, start, &body); error != 0) {
    report(Diagnostic({}, "can't start a thread: {}", std::strerror(error)));
  } else {
    pthread_join(thread, nullptr);
  }
  pthread_attr_destroy(&attributes);
  return status;
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Plans and runs pipeline-parallel training of transformers.", "ppl");
  app.set_version_flag("--version", "ppl " PPL_VERSION);
  app.require_subcommand(0, 1);

  Options options;
  Command chosen = nullptr;
  const auto assignment = [](const std::string& text) -> std::string {
    return text.find('=') == std::string::npos
               ? "expected NAME=EXPRESSION or BLOCK.SETTING=EXPRESSION"
               : "";
  };
  const auto duration = [](const std::string& text) -> std::string {
    return std::strtod(text.c_str(), nullptr) > 0 ? "" : "expected a number of seconds above 0";
  };
  const auto add = [&](const char* name, const char* help, Command command) {
    CLI::App* sub = app.add_subcommand(name, help);
    sub->callback([&chosen, command] { chosen = command; });
    if (command != test_command)
      sub->add_option("FILE", options.file, "A .ppl program")->required();
    sub->add_option_function<std::string>(
           "--set", [&](const std::string& text) { options.overrides.push_back(text); },
           "Overrides a setting, as in train.steps=10, or a top-level let")
        ->type_name("NAME=EXPRESSION")
        ->check(assignment)
        ->trigger_on_parse();
    sub->add_option("--threads", options.threads,
                    "Threads for each rank on a CPU (default: its share of the cores)")
        ->check(CLI::Range(1, Target::max_threads));
    sub->add_option_function<std::string>(
           "--device",
           [&](const std::string& kind) {
             options.device = kind == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
           },
           command == test_command ? "Where the ranks run (default: cpu)"
                                   : "Where the ranks run (default: a GPU if there is one)")
        ->check(CLI::IsMember({"cpu", "cuda"}));
    if (command == run_command || command == test_command) {
      sub->add_option("--timeout", options.timeout_seconds,
                      "Ends a run that stands still for this long (default: 600)")
          ->type_name("SECONDS")
          ->check(duration);
    }
    return sub;
  };

  CLI::App* run = add("run", "Trains", run_command);
  run->add_option("--log", options.log, "Writes a line of JSON for each step")->type_name("FILE");
  run->add_option("--rendezvous", options.rendezvous,
                  "A folder in which a launcher's processes meet, in place of MPI")
      ->type_name("DIR");

  CLI::App* plan = add("plan", "Shows the plan, without opening data or weights", plan_command);
  plan->add_flag("--json", options.json, "Prints it as JSON")
      ->excludes(
          plan->add_flag("--csv", options.csv, "Prints the jobs in PyTorch's schedule format"));

  add("check", "Compiles and verifies", check_command);
  add("tune", "Prints the blocks of the fastest plan that fits", tune_command)
      ->add_option("--ranks", options.ranks, "The ranks to use")
      ->required()
      ->check(CLI::Range(1, 1 << 20));
  add("test", "Runs test blocks", test_command)
      ->add_option("PATH", options.paths, "Programs, or folders of them (default: .)");

  app.add_subcommand("schedule", "Prints the best schedule that it finds for given costs")
      ->callback([&chosen] { chosen = schedule_command; })
      ->add_option("CASE", options.file, "A JSON file of costs and limits")
      ->required();

  std::vector<std::string> commands;
  for (const CLI::App* sub : app.get_subcommands({})) commands.push_back(sub->get_name());
  if (argc > 1 && argv[1][0] != '-' && std::ranges::count(commands, argv[1]) == 0) {
    report(Diagnostic({}, "this version of ppl has no command named `{}`", argv[1])
               .note(fmt::format("it has {}", fmt::join(commands, ", ")))
               .suggest(argv[1], commands));
    return wrong_usage;
  }

  try {
    app.parse(argc, argv);
    if (!chosen) throw CLI::RequiredError(fmt::format("A command ({})", fmt::join(commands, ", ")));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_usage;
  }
  return on_large_stack([&] { return carry_out(chosen, options); });
}

}  // namespace
}  // namespace ppl

// Only a lack of memory while the arguments are parsed can escape.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  ppl::set_gpu_environment();
  return ppl::parse_and_run(argc, argv);
}

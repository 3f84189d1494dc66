// `ppl run` and `ppl check`, as clients of the public API.

#include <unistd.h>

#include <algorithm>

#include "interp/tools/cli/api_client.h"
#include "interp/tools/cli/progress.h"
#include "interp/tools/cli/stop_signals.h"
#include "interp/tools/report/units.h"
#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl {
namespace {

struct RunOptions : TeamOptions {
  std::optional<std::string> log;
  std::optional<std::string> tensorboard;
  std::optional<std::string> trace;
  std::optional<int> trace_steps;
};

struct CheckOptions : Options {
  bool data = false;
};

void introduce(const api::Run& run) {
  std::ranges::for_each(run.plan().warnings, say);
  std::ranges::for_each(run.warnings(), say);
  print(run.plan().summary + "\n");
  for (const std::string& note : run.notes()) print(text::printable(note) + "\n");
}

// Rank 0's standard output, whose failure must not cost the steps that have been trained.
class Console {
 public:
  explicit Console(bool speaks) : speaks_(speaks) {}

  template <typename Printing>
  void show(Printing printing) {
    try {
      if (speaks_) printing();
    } catch (const Diagnostic& failure) {
      speaks_ = false;
      // Whether a run outlives its terminal is for SIGHUP to say, which `disown` holds back.
      if (terminal_) return;
      failure_ = failure;
      failure_->is_warning = told_to_stop.exchange(true);
    }
  }

  // Says on standard error how the run ended, if that is lost otherwise. Returns the exit status.
  int close(const std::string& outcome) {
    if (!failure_) return 0;
    failure_->notes.push_back(outcome);
    report(*failure_);
    return failure_->is_warning ? 0 : failure_status;
  }

 private:
  bool speaks_;
  bool terminal_ = isatty(STDOUT_FILENO) == 1;
  std::optional<Diagnostic> failure_;
};

int train(const RunOptions& options, api::Team& team) {
  api::Run run(program_of(options), team,
               {options.log, options.tensorboard, options.trace, options.trace_steps});
  // Until now, and with nothing to save, a signal may as well end the process.
  if (run.saves()) catch_stop_signals();

  Console console(team.rank() == 0);
  console.show([&] { introduce(run); });
  if (run.done()) return console.close("there was nothing to do");
  Progress progress(run.steps_taken(), run.steps(), team.launched());
  while (!run.done()) {
    const api::Step step = run.step();
    if (!step.dropped) console.show([&] { progress.show(step); });
  }
  console.show([&] { progress.finish(); });

  const std::string how_far = fmt::format("after step {} of {}", run.steps_taken(), run.steps());
  if (const auto saved = run.saves() ? run.save() : std::nullopt) {
    console.show([&] {
      print(fmt::format("saved in {}\n", text::printable(saved->string())));
      if (run.stopped()) print(fmt::format("stopped {}; the same command resumes\n", how_far));
    });
    return console.close(fmt::format("the run ended {}, and saved `{}`", how_far, saved->string()));
  }
  const int status = console.close("the run ended " + how_far);
  if (!run.stopped()) return status;
  if (team.rank() == 0) {
    report(Diagnostic({}, "the run was stopped {}, and saved nothing", how_far)
               .help("with `checkpoint { dir = ... }` it saves, and can resume"));
  }
  return failure_status;
}

int run(const RunOptions& options) {
  if (options.trace_steps && !options.trace) {
    report(Diagnostic({}, "`--trace-steps` needs `--trace`"));
    return usage_status;
  }
  return in_team(options, [&](api::Team& team) { return train(options, team); });
}

int check(const CheckOptions& options) {
  const api::Program program = program_of(options);
  const api::Plan plan =
      options.data ? program.check_data(options_of(options)) : program.check(options_of(options));
  std::ranges::for_each(plan.warnings, say);
  print(fmt::format("ok: the plan for {} can't deadlock, and fits in memory\n",
                    counted(plan.dp * plan.cp * plan.tp * plan.pp, "rank")));
  return 0;
}

}  // namespace

Command run_command() {
  const auto options = std::make_shared<RunOptions>();
  return {"run",
          "Trains",
          {options->file_flag(),
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           options->timeout_flag(),
           {"--log", &options->log, "Writes a line of JSON for each step", "FILE"},
           {"--tensorboard", &options->tensorboard, "Writes the log's fields as TensorBoard events",
            "DIR"},
           {"--trace", &options->trace,
            "Writes a Perfetto trace of the first steps, beside the predicted step", "FILE"},
           {.name = "--trace-steps",
            .into = &options->trace_steps,
            .help = "How many steps the trace holds (default: up to 20)",
            .range = {{1, 1'000'000}}},
           options->rendezvous_flag()},
          [options] { return run(*options); }};
}

Command check_command() {
  const auto options = std::make_shared<CheckOptions>();
  return {
      "check",
      "Compiles and verifies",
      {options->file_flag(),
       options->set_flag(),
       options->threads_flag(),
       options->device_flag(),
       {"--data", &options->data, "Also reads the checkpoint, and opens and tokenizes the data"}},
      [options] { return check(*options); }};
}

}  // namespace ppl

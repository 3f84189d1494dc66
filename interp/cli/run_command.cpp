#include <cerrno>
#include <cstring>
#include <fstream>

#include "interp/cli/commands.h"
#include "interp/cli/progress.h"
#include "interp/cli/team.h"
#include "interp/driver/session.h"
#include "interp/driver/training.h"
#include "interp/report/json.h"
#include "interp/report/plan_text.h"
#include "interp/report/units.h"
#include "runtime/processes/fingerprint.h"
#include "runtime/processes/shared_machine.h"

namespace ppl {
namespace {

struct RunOptions : Options {
  std::optional<std::string> log;
  std::optional<std::string> rendezvous;
};

// The command's file, compiled for a machine: by default, this one.
struct Loaded {
  explicit Loaded(const Options& options)
      : Loaded(options, target_for(find_machine(options.device()), options)) {
    warn();
  }

  Loaded(const Options& options, Target target) : session(std::move(target)) {
    session.script.load(read_source(options.file), options.overrides);
    prepared = session.prepare();
  }

  void warn() const { std::ranges::for_each(prepared.compiled.warnings, report); }

  std::string summary() const {
    return plan_summary(prepared.compiled, prepared.settings, prepared.cluster);
  }

  Session session;
  Prepared prepared;
};

class Log {
 public:
  explicit Log(const RunOptions& options) : path_(options.log) {
    if (!path_) return;
    if (std::error_code absent; std::filesystem::equivalent(*path_, options.file, absent)) {
      throw Diagnostic({}, "the log {} would overwrite the program", *path_);
    }
    file_.open(*path_);
    check();
  }

  void write(const Record& line) {
    if (!path_) return;
    file_ << to_json(line) << '\n' << std::flush;
    check();
  }

 private:
  void check() const {
    if (!file_) throw Diagnostic({}, "can't write the log {}: {}", *path_, std::strerror(errno));
  }

  std::optional<std::string> path_;
  std::ofstream file_;
};

void check_runnable(const Settings& settings, const std::optional<Launcher>& launcher) {
  if (!settings.steps) throw unset(settings, "train.steps", "100");
  if (!launcher || launcher->processes == settings.mesh.ranks()) return;
  throw Diagnostic(settings.span_of("mesh.pp"), "the mesh has {}, but {} started {} {}",
                   counted(settings.mesh.ranks(), "rank"), launcher->name, launcher->processes,
                   launcher->processes == 1 ? "process" : "processes")
      .help("start one process for each rank, or use no launcher, and the ranks are threads");
}

void train(Team& team, const RunOptions& options, Loaded& loaded) {
  Script& script = loaded.session.script;
  const int64_t steps = *loaded.prepared.settings.steps;
  std::optional<Training> training;
  team.together("word that the data and weights are ready", [&] {
    training.emplace(script.evaluator, script.program, loaded.prepared, team.processes());
  });
  team.compare("learning rates", [&] { return training->fingerprint_rates(); });
  team.compare("data", [&] { return training->fingerprint_samples(); });
  team.together("word that the ranks are connected", [&] { training->connect(); });

  // Last, so that a run that can't start leaves an earlier log alone.
  std::optional<Log> log;
  team.together("word that the log is open", [&] {
    if (!team.speaks()) return;
    log.emplace(options);
    loaded.warn();
    print(loaded.summary() + "\n");
  });

  Progress progress(steps, team.processes().launcher().has_value());
  for (int64_t step = 1; step <= steps; ++step) {
    std::optional<Record> line;
    team.alike([&] { line = training->step(); });
    if (!team.speaks() || !line) continue;
    team.alone([&] {
      log->write(*line);
      progress.show(*line);
      if (step == steps) progress.finish();
    });
  }
}

int run(const RunOptions& options) {
  Team team(options.rendezvous, options.timeout_seconds);
  Processes& processes = team.processes();
  Machine machine;
  team.together("word that there is a device", [&] { machine = find_machine(options.device()); });
  team.alike([&] { machine = share_machine(processes, machine); });

  std::optional<Loaded> loaded;
  team.together("word that the plan is compiled", [&] {
    Target target = target_for(machine, options);
    target.runs = true;
    loaded.emplace(options, target);
    check_runnable(loaded->prepared.settings, processes.launcher());
  });
  const Prepared& prepared = loaded->prepared;
  team.compare("plans", [&] { return Fingerprint().add(prepared.compiled.assembly.plan).value(); });
  team.compare("numbers of steps", [&] { return *prepared.settings.steps; });

  train(team, options, *loaded);
  processes.leave();
  return 0;
}

int check(const Options& options) {
  const Loaded loaded(options);
  require_fit(loaded.prepared);
  find_stored_weights(loaded.prepared.stored);
  print(fmt::format("ok: the plan for {} can't deadlock, and fits in memory\n",
                    counted(loaded.prepared.settings.mesh.ranks(), "rank")));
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
           {"--rendezvous", &options->rendezvous,
            "A folder in which a launcher's processes meet, in place of MPI", "DIR"}},
          [options] { return run(*options); }};
}

Command check_command() {
  const auto options = std::make_shared<Options>();
  return {
      "check",
      "Compiles and verifies",
      {options->file_flag(), options->set_flag(), options->threads_flag(), options->device_flag()},
      [options] { return check(*options); }};
}

}  // namespace ppl

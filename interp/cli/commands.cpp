#include "interp/cli/commands.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "interp/cli/progress.h"
#include "interp/driver/session.h"
#include "interp/driver/training.h"
#include "interp/report/json.h"
#include "interp/report/plan_record.h"
#include "interp/report/plan_text.h"
#include "interp/report/units.h"

namespace ppl {
namespace {

// The command's file, compiled for this machine.
struct Loaded {
  explicit Loaded(const Options& options) : session({this_machine(), options.threads}) {
    session.script.load(read_source(options.file), options.overrides);
    prepared = session.prepare();
  }

  std::string summary() const {
    return plan_summary(prepared.compiled, prepared.settings, prepared.machine);
  }

  Session session;
  Prepared prepared;
};

class Log {
 public:
  explicit Log(const Options& options) : path_(options.log) {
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

}  // namespace

int run_command(const Options& options) {
  if (options.device != "cpu") throw unavailable({}, "`--device cuda`", "it runs only on CPUs");
  Loaded loaded(options);
  Script& script = loaded.session.script;
  const Settings& settings = loaded.prepared.settings;
  if (!settings.steps) throw unset(settings, "train.steps", "100");
  Training training(script.evaluator, script.program, loaded.prepared);
  Log log(options);  // Last, so that a run that can't start leaves an earlier log alone.

  print(loaded.summary() + "\n");
  Progress progress(*settings.steps);
  for (int64_t step = 1; step <= *settings.steps; ++step) {
    const Record line = training.step();
    log.write(line);
    progress.show(line);
  }
  progress.finish();
  return 0;
}

int plan_command(const Options& options) {
  const Loaded loaded(options);
  const Compiled& compiled = loaded.prepared.compiled;
  print(options.json  ? to_json(plan_record(compiled)) + "\n"
        : options.csv ? plan_csv(compiled)
                      : loaded.summary() + "\n" + plan_details(compiled));
  return 0;
}

int check_command(const Options& options) {
  const Loaded loaded(options);
  require_fit(loaded.prepared);
  find_stored_weights(loaded.prepared.stored);
  print(fmt::format("ok: the plan for {} can't deadlock, and fits in memory\n",
                    counted(loaded.prepared.settings.ranks, "rank")));
  return 0;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Diagnostic({}, "can't write to standard output: {}", std::strerror(errno));
}

void report(const Diagnostic& diagnostic) {
  const bool color = is_terminal(STDERR_FILENO) && std::getenv("NO_COLOR") == nullptr;
  std::fputs(render(diagnostic, color).c_str(), stderr);
}

}  // namespace ppl

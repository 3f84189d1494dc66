#include <algorithm>

#include "interp/tools/api/compilation.h"
#include "interp/tools/api/host_samples.h"
#include "interp/tools/api/team.h"
#include "interp/tools/api/writers.h"
#include "interp/tools/driver/checkpoints.h"
#include "interp/tools/driver/failure.h"
#include "interp/tools/driver/host_limits.h"
#include "interp/tools/driver/training.h"
#include "interp/tools/report/json.h"
#include "interp/tools/report/step_text.h"
#include "interp/tools/report/units.h"
#include "support/fingerprint.h"

namespace ppl::api {
namespace {

Step step_of(const Record& line) {
  const auto field = [&](std::string_view name) {
    return line.find(name) ? line.find(name)->number() : 0;
  };
  Step step{.step = *line.find("step")->as<int64_t>(),
            .loss = field("loss"),
            .grad_norm = field("grad_norm"),
            .lr = field("lr"),
            .seconds = field("seconds"),
            .tokens_per_s = field("tokens_per_s")};
  if (line.find("val_loss")) step.val_loss = field("val_loss");
  step.metrics = metrics_of(line);
  return step;
}

// What a run tells without waiting for its thread.
struct Facts {
  Plan plan;
  std::vector<std::string> notes;
  std::vector<Message> warnings;
  std::vector<std::string> weight_paths;
  bool saves = false;
  int64_t steps = 0;
};

struct Position {
  int64_t steps_taken = 0;
  bool done = false;
  bool stopped = false;
};

// A run, on its team's thread.
class Driver {
 public:
  Driver(const Program& program, ppl::Team* team, const Options& options, const Outputs& outputs)
      : team_(*team), watchdog_(team->processes().watchdog()) {
    const Watchdog::Response starting(watchdog_, Watchdog::OnStop::end);
    compile(program, options);
    start(options);
    // Last, so that a run that can't start leaves earlier files alone.
    team_.together("word that the log is open", [&] {
      writers_.emplace(outputs, *compilation_, *training_, team_.processes());
    });
    position_ = {training_->steps_taken(), training_->is_complete()};
  }

  Facts facts() const {
    Facts facts{.plan = compilation_->plan(),
                .notes = training_->notes(),
                .warnings = messages_of(checkpoints_->warnings()),
                .saves = checkpoints_->saves(),
                .steps = *training_->steps()};
    std::string& summary = facts.plan.summary;
    const size_t column = summary.find_first_not_of(' ', summary.find(' '));
    summary += fmt::format("{:<{}}{}\n", "saving", column, describe_saving(settings().checkpoint));
    std::ranges::copy(writers_->notes(), std::back_inserter(facts.notes));
    std::ranges::move(messages_of(training_->warnings()), std::back_inserter(facts.warnings));
    for (const SavedVariable& weight : plan().weights()) facts.weight_paths.push_back(weight.name);
    return facts;
  }

  Position position() const { return position_; }

  Step step(const Batch* batch) {
    check_step(batch);
    std::optional<HostSamples> samples;
    if (batch) samples.emplace(*batch, compilation_->prepared);
    // Only the first batch is compared, since that takes messages. A host that wrongly gives each
    // rank its own shard does so from the start.
    if (batch && !compared_) {
      team_.compare("batches", [&] { return Fingerprint().add(*batch).value(); });
      compared_ = true;
    }
    return failing_for_good([&] { return take_step(samples ? &*samples : nullptr); });
  }

  std::optional<std::filesystem::path> save() {
    if (failure_) std::rethrow_exception(failure_);
    if (!checkpoints_->saves()) throw unset(settings(), "checkpoint.dir", "\"checkpoints\"");
    return failing_for_good([&] { return finish(); });
  }

  Weight weight(const std::string& path) {
    const std::span<const SavedVariable> weights = plan().weights();
    const auto found = std::ranges::find(weights, path, &SavedVariable::name);
    if (found == weights.end()) {
      std::vector<std::string> paths(weights.size());
      std::ranges::transform(weights, paths.begin(), &SavedVariable::name);
      throw Diagnostic({}, "the model has no weight `{}`", path).suggest(path, paths);
    }
    if (team_.processes().count() > 1) {
      throw Diagnostic({}, "`{}` can't be read, since the ranks are in several processes", path)
          .help("save a checkpoint, which a run of one process or `ppl export` can read");
    }
    return {{found->shape.begin(), found->shape.end()},
            training_->trainer().read_weight(found - weights.begin())};
  }

 private:
  const Settings& settings() const { return compilation_->prepared.settings; }
  const ppl::Plan& plan() const { return compilation_->prepared.compiled.assembly.plan; }

  void compile(const Program& program, const Options& options) {
    const Machine machine = machine_for(options, team_);
    team_.together("word that the plan is compiled", [&] {
      compilation_.emplace(program, options, machine, true);
      if (!settings().steps && !settings().epochs) throw unset(settings(), "train.steps", "100");
      require_process_for_each_rank(settings(), team_.processes());
    });
    team_.compare("plans", [&] { return Fingerprint().add(plan()).value(); });
  }

  void start(const Options& options) {
    Script& script = compilation_->session.script;
    team_.alike([&] { checkpoints_.emplace(compilation_->prepared, team_.processes()); });
    team_.together("word that the data and weights are ready", [&] {
      training_.emplace(script.evaluator, script.program, compilation_->prepared, team_.processes(),
                        TrainingOptions{.checkpoints = &*checkpoints_,
                                        .stop = options.stop,
                                        .stop_at_once = options.stop_at_once,
                                        .given_batches = compilation_->host_batches,
                                        .more_settings = describe_overridden_names(script)});
    });
    team_.compare("numbers of steps", [&] { return *training_->steps(); });
    team_.compare("learning rates", [&] { return training_->fingerprint_rates(); });
    team_.compare("data", [&] { return training_->fingerprint_samples(); });
    team_.compare("pretrained weights", [&] {
      const bool are_read = training_->steps_trained() == 0;
      return are_read ? Fingerprint().add(identify_starting_weights(settings())).value() : 0;
    });
    team_.together("word that the ranks are connected", [&] { training_->connect(); });
  }

  void check_step(const Batch* batch) const {
    if (failure_) std::rethrow_exception(failure_);
    if (position_.done) {
      throw Diagnostic({}, "the run is done, after {} of {}", position_.steps_taken,
                       counted(*training_->steps(), "step"));
    }
    if (batch && !compilation_->host_batches) {
      throw Diagnostic({}, "the step was given a batch, but the program reads `data.source`")
          .help("call the program's `take_batches_from_host()` before making the run");
    }
    if (!batch && compilation_->host_batches) {
      throw Diagnostic({}, "the program takes its batches from the host, but the step has none");
    }
  }

  Step take_step(const Samples* samples) {
    using enum Watchdog::OnStop;
    const Watchdog::Response stepping(watchdog_, checkpoints_->saves() ? wait : end_if_still);
    std::optional<Record> line;
    team_.alike([&] { line = training_->step(samples); });
    const int64_t taken = training_->steps_taken();
    if (line) write(taken, *line);
    const bool dropped = taken == position_.steps_taken;
    const bool stopped = training_->stopped() && !training_->is_complete();
    position_ = {taken, stopped || training_->is_complete(), stopped};
    if (position_.done) {
      finish();
      team_.together("word that the run has ended well", [&] { training_->throw_failure(); });
    }
    if (dropped) return {.step = taken + 1, .dropped = true};
    return line ? step_of(*line) : Step{.step = taken, .skipped = true};
  }

  void write(int64_t step, const Record& line) {
    if (!checkpoints_->saves()) return team_.alone([&] { writers_->write(step, line); });
    try {
      writers_->write(step, line);
    } catch (const std::exception&) {
      training_->stop_for(current_diagnostic().note("the step's line is " + to_json(line)));
    }
  }

  std::optional<std::filesystem::path> finish() {
    std::optional<std::filesystem::path> saved;
    team_.alike([&] { saved = training_->finish(); });
    return saved;
  }

  template <typename Action>
  std::invoke_result_t<Action> failing_for_good(Action action) {
    try {
      return action();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      throw;
    }
  }

  ppl::Team& team_;
  Watchdog& watchdog_;
  std::optional<Compilation> compilation_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Training> training_;
  std::optional<Writers> writers_;
  Position position_;
  bool compared_ = false;
  std::exception_ptr failure_;
};

}  // namespace

class Run::State {
 public:
  State(const Program& program, std::shared_ptr<Team::State> shared, const Outputs& outputs)
      : team(std::move(shared)),
        driver(team->team.supervisor(), program, team->team.get(), team->options, outputs),
        facts(driver.call(&Driver::facts)) {}

  // For a call that needs the other processes.
  template <typename Task>
  auto together(Task task) const {
    if (!team->left) return driver.call(std::move(task));
    throw Error(Error::Kind::failure, message_of(Diagnostic({}, "the run's team is gone")));
  }

  std::shared_ptr<Team::State> team;
  Supervised<Driver> driver;
  Facts facts;
};

Run::Run(const Program& program, const Options& options, const Outputs& outputs)
    : state_(std::make_unique<State>(program, std::make_shared<Team::State>(options), outputs)) {}

Run::Run(const Program& program, Team& team, const Outputs& outputs)
    : state_(std::make_unique<State>(program, team.state_, outputs)) {}

Run::Run(Run&& other) noexcept = default;
Run& Run::operator=(Run&& other) noexcept = default;
Run::~Run() = default;

const Plan& Run::plan() const { return state_->facts.plan; }
const std::vector<std::string>& Run::notes() const { return state_->facts.notes; }
const std::vector<Message>& Run::warnings() const { return state_->facts.warnings; }
const std::vector<std::string>& Run::weight_paths() const { return state_->facts.weight_paths; }
bool Run::saves() const { return state_->facts.saves; }
int64_t Run::steps() const { return state_->facts.steps; }

int64_t Run::steps_taken() const { return state_->driver.call(&Driver::position).steps_taken; }
bool Run::done() const { return state_->driver.call(&Driver::position).done; }
bool Run::stopped() const { return state_->driver.call(&Driver::position).stopped; }

Step Run::step() {
  return state_->together([](Driver& driver) { return driver.step(nullptr); });
}

Step Run::step(Batch batch) {
  return state_->together([own = std::make_shared<Batch>(std::move(batch))](Driver& driver) {
    return driver.step(own.get());
  });
}

std::optional<std::filesystem::path> Run::save() { return state_->together(&Driver::save); }

Weight Run::weight(std::string_view path) {
  return state_->driver.call(
      [own = std::string(path)](Driver& driver) { return driver.weight(own); });
}

}  // namespace ppl::api

#include "interp/driver/training.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "interp/driver/blaming.h"
#include "interp/driver/checkpoints.h"
#include "interp/driver/host_limits.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/processes/fingerprint.h"

namespace ppl {
namespace {

// 0, `last`, and at most `most` numbers that are evenly spread between them.
std::vector<int64_t> spread(int64_t last, int64_t most) {
  std::vector<int64_t> numbers;
  for (int64_t number = last; number > 0; number -= last / most + 1) numbers.push_back(number);
  numbers.push_back(0);
  return numbers;
}

bool skips(const Settings& settings, int64_t step) {
  return std::ranges::binary_search(settings.skip, step);
}

Diagnostic no_source(const Settings& settings) {
  return unset(settings, "data.source", "text(\"*.txt\")");
}

}  // namespace

Training::Training(Evaluator& evaluator, const Program& program, const Prepared& prepared,
                   Processes& processes, TrainingOptions options)
    : evaluator_(evaluator),
      program_(program),
      prepared_(prepared),
      settings_(prepared.settings),
      plan_(prepared.compiled.assembly.plan),
      processes_(processes),
      options_(std::move(options)),
      progression_{.seq_len = plan_.batch.seq_len} {
  if (!settings_.source && !options_.given_batches) throw no_source(settings_);
  require_fit(prepared);
  backlog_bytes_ = backlog_bytes(require_machine(prepared, processes), prepared.machine, processes);
  const Scoped current(evaluator_.program, &program_);
  data_ = open_data(settings_, prepared.vocabulary);
  warnings_ = data_.warnings;
  program_ = with_steps(program_, data_);

  const Checkpoint* checkpoint =
      options_.checkpoints ? options_.checkpoints->resumption().checkpoint.get() : nullptr;
  if (checkpoint || saver()) {
    const auto tokenizer =
        blaming(settings_.span_of("data.source"), [&] { return identify_tokenizer(settings_); });
    if (tokenizer) options_.more_settings["data.tokenizer"] = *tokenizer;
  }
  if (checkpoint) resume(*checkpoint);
  warn_of_idle_settings();
  if (!checkpoint && saver()) start_ledger(settings_, {}, data_);
  const StoredTensors stored = checkpoint ? StoredTensors() : find_stored_weights(prepared.stored);
  trainer_ = blaming(settings_.span_of("model"), [&] {
    return std::make_unique<Trainer>(plan_, prepared.machine, processes, stored, checkpoint);
  });
  if (!data_.training || options_.given_batches || skips(settings_, steps_taken() + 1)) return;
  if (steps() && steps_taken() >= *steps()) return;
  try {
    trainer_->load_batch(*data_.training, progression_.samples);
  } catch (const RunError& error) {
    throw bad_batch(error);
  }
}

bool Training::branches() const {
  return options_.checkpoints && options_.checkpoints->resumption().branches;
}

Saver* Training::saver() const {
  return options_.checkpoints ? options_.checkpoints->saver() : nullptr;
}

void Training::resume(const Checkpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  const Progression& saved = manifest.progression;
  const std::string path = checkpoint.folder().string();
  progression_ = resume_data(settings_, saved, data_);
  program_ = with_steps(program_, data_);
  const bool over = steps() && saved.step >= *steps();
  if (over && branches()) {
    throw Diagnostic(settings_.span_of("train.steps", "train.epochs"),
                     "the run ends at step {}, and `{}`, which it branches from, is of step {}",
                     *steps(), path, saved.step)
        .help(
            "a branch goes on counting; to start a new run from its weights, use `ppl export` and "
            "`pretrained`");
  }
  saved_ = saved.step;
  newest_ = checkpoint.folder();
  warn_of_late_skips();
  std::vector<std::string> changes = describe_changes(manifest.settings, describe_run(saved.step));
  for (std::string& change : changes) {
    if (branches() || !settings_.checkpoint.from || !change.starts_with("checkpoint.from:"))
      continue;
    refuse_from_inside_dir(settings_, checkpoint.folder());
    change += " (not read, since `checkpoint.dir` has a checkpoint)";
  }
  if (over) {
    notes_.push_back(fmt::format("nothing to do: {} is of step {}, and the run ends at step {}",
                                 path, saved.step, *steps()));
    return;
  }
  notes_.push_back(fmt::format("{} after step {}, from {}", branches() ? "branching" : "resuming",
                               saved.step, path));
  for (const std::string& change : changes) notes_.push_back("  changed " + change);
}

void Training::warn_of_late_skips() {
  const auto late = std::ranges::find_if(settings_.skip, [&](int64_t step) {
    return step <= steps_taken() && !std::ranges::binary_search(progression_.skipped, step);
  });
  if (late == settings_.skip.end()) return;
  warnings_.push_back(
      Diagnostic(settings_.span_of("train.skip"),
                 "step {} can't be skipped: `{}` has already been trained on it", *late,
                 newest_.value().string())
          .help("to undo it, name an earlier checkpoint in `checkpoint.from`, with another "
                "`checkpoint.dir`")
          .as_warning());
}

void Training::warn_of_idle_settings() {
  if (steps() && !settings_.skip.empty() && settings_.skip.back() > *steps()) {
    warnings_.push_back(Diagnostic(settings_.span_of("train.skip"),
                                   "`train.skip` has step {}, but the run ends at step {}",
                                   settings_.skip.back(), *steps())
                            .as_warning());
  }
  if (settings_.device && prepared_.machine.device() == DeviceKind::cpu) {
    warnings_.push_back(
        Diagnostic(settings_.span_of("cluster.device"),
                   "the plan and its times are for GPUs, and this run is on the CPU")
            .as_warning());
  }
}

// A source or a rate may change while its text doesn't, so this adds what they give.
SavedSettings Training::describe_run(int64_t step) const {
  SavedSettings saved = describe_settings(program_, settings_);
  saved.insert(options_.more_settings.begin(), options_.more_settings.end());
  saved["device"] = prepared_.machine.device() == DeviceKind::cuda ? "cuda" : "cpu";
  if (data_.training) {
    const std::optional<int64_t> epoch = data_.training->epoch();
    saved["data"] =
        fmt::format("{} samples that start as {:08x}", epoch ? std::to_string(*epoch) : "endless",
                    fingerprint_of(*data_.training, plan_.batch.seq_len, {0}) >> 32);
  }
  if (!settings_.optimizer.learning_rate.is_number()) {
    std::string& rates = saved["train.optimizer.lr"];
    for (const int64_t at : std::set{step, steps().value_or(step)}) {
      try {
        rates += fmt::format("{}{:.6g} at step {}", rates.empty() ? "" : " and ",
                             learning_rate(evaluator_, settings_, at), at);
      } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
        // That step reports it, and the steps before it must still be saved.
      }
    }
  }
  return saved;
}

void Training::connect() {
  blaming(settings_.span_of("mesh.pp"), [&] { trainer_->connect(); });
}

uint64_t Training::fingerprint_samples() const {
  if (!data_.training) return 0;
  return fingerprint_of(*data_.training, plan_.batch.seq_len,
                        spread(steps().value() * plan_.batch.samples() - 1, 256));
}

uint64_t Training::fingerprint_rates() const {
  const Scoped current(evaluator_.program, &program_);
  Fingerprint fingerprint;
  for (const int64_t before : spread(steps().value() - 1, 4096)) {
    fingerprint.add(learning_rate(evaluator_, settings_, before + 1));
  }
  return fingerprint.value();
}

std::optional<Record> Training::step(const Samples* given) {
  const Scoped current(evaluator_.program, &program_);
  if (!given && !data_.training) throw no_source(settings_);
  if (flagged_) wait_for_save();
  if (save_is_due()) start_save();

  const int64_t step = steps_taken() + 1;
  std::optional<Record> line;
  if (skips(settings_, step)) {
    progression_.skipped.push_back(step);
  } else {
    line = train(given);
    if (!line) return line;
  }
  progression_.step = step;
  if (!given) progression_.samples += plan_.batch.samples();
  if (!line) return line;

  // Only now is it known that the weights which were last saved can be trained on.
  if (saver()) saver()->prune();
  if (evaluation_is_due()) evaluate(*line);
  return line;
}

// Returns nothing if the step can't be taken.
std::optional<Record> Training::train(const Samples* given) {
  const int64_t step = steps_taken() + 1;
  const auto start = std::chrono::steady_clock::now();
  StepOrder order{.moment = {.step = step, .skipped = std::ssize(progression_.skipped)},
                  .samples = given ? given : data_.training.get(),
                  .first = given ? std::nullopt : std::optional(progression_.samples),
                  .flag = wants_to_stop()};
  StepResult result;
  try {
    order.moment.learning_rate = learning_rate(evaluator_, settings_, step);
    result = trainer_->step(order);
  } catch (const Diagnostic& failure) {
    stop_all_for(failure);
    return std::nullopt;
  } catch (const BadBatch& failure) {
    stop_all_for(bad_batch(failure));
    return std::nullopt;
  } catch (const NotFinite& failure) {
    throw with_earlier_failure(explain(failure));
  } catch (const std::runtime_error& failure) {
    throw Diagnostic(settings_.span_of("model"), "{}", failure.what());
  }
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  flagged_ = result.flagged;
  progression_.loss = result.loss;
  return Record{{"step", step},
                {"loss", double{result.loss}},
                {"grad_norm", double{result.grad_norm}},
                {"lr", order.moment.learning_rate},
                {"seconds", seconds},
                {"tokens_per_s", static_cast<double>(plan_.batch.tokens()) / seconds}};
}

// A step that trains also evaluates for the skipped ones before it, and for those that end the run.
bool Training::evaluation_is_due() const {
  if (!data_.validation) return false;
  int64_t before = steps_taken() - 1;
  while (skips(settings_, before)) --before;
  int64_t next = steps_taken() + 1;
  while (skips(settings_, next)) ++next;
  const std::optional<int64_t>& every = settings_.eval_every;
  return (steps() && next > *steps()) || (every && steps_taken() / *every > before / *every);
}

void Training::evaluate(Record& line) {
  try {
    const Evaluation result = trainer_->evaluate(*data_.validation, data_.validation_samples,
                                                 steps_taken(), [&] { return wants_to_stop(); });
    flagged_ |= result.flagged;
    if (result.loss) line.add("val_loss", *result.loss);
  } catch (const BadBatch& failure) {
    stop_all_for(Diagnostic(settings_.span_of("data.validation"), "the evaluation of step {}: {}",
                            steps_taken(), failure.what()));
  }
}

// For a failure that all processes meet at once.
void Training::stop_all_for(Diagnostic failure) {
  if (!options_.checkpoints) throw std::move(failure);
  stop_for(std::move(failure));
  flagged_ = true;
}

void Training::stop_for(Diagnostic failure) {
  if (!failure_) {
    failure_ = std::move(failure);
    return;
  }
  if (failure.headline != failure_->headline) failure_->notes.push_back(failure.headline);
  std::ranges::move(failure.notes, std::back_inserter(failure_->notes));
}

// For an error that ends a run which was already stopping.
Diagnostic Training::with_earlier_failure(Diagnostic error) const {
  if (!failure_) return error;
  error.notes.push_back("before that: " + failure_->headline);
  std::ranges::copy(failure_->notes, std::back_inserter(error.notes));
  return error;
}

void Training::throw_failure() {
  if (!failure_) return;
  if (saver() && newest_) {
    failure_->notes.push_back(
        fmt::format("nothing trained is lost: step {} is in `{}`", saved_, newest_->string()));
  }
  throw Diagnostic(*failure_);
}

Diagnostic Training::bad_batch(const RunError& failure) const {
  return Diagnostic(settings_.span_of("data.source"), "step {}: {}", steps_taken() + 1,
                    failure.what())
      .help(advice_to_skip());
}

std::string Training::advice_to_skip() const {
  std::set skip(settings_.skip.begin(), settings_.skip.end());
  skip.insert(steps_taken() + 1);
  return fmt::format(
      "to pass over this step's batch, run again with `train {{ skip = [{0}] }}`, or "
      "`--set 'train.skip=[{0}]'`",
      fmt::join(skip, ", "));
}

// It saves nothing more: the weights are finite, but may be far gone.
Diagnostic Training::explain(const NotFinite& failure) {
  Diagnostic error = Diagnostic(settings_.span_of("model"), "{}", failure.what())
                         .note("the step has changed no weight");
  try {
    wait_for_save();
  } catch (const Diagnostic& unsaved) {
    error.notes.push_back(unsaved.headline);
  }
  if (newest_)
    error.notes.push_back(fmt::format("the newest checkpoint is `{}`", newest_->string()));
  if (!newest_ || !std::ranges::binary_search(progression_.skipped, steps_taken())) {
    return std::move(error).help(advice_to_skip());
  }
  return std::move(error)
      .note("the step before was skipped, so the fault is likelier the weights' than the batch's")
      .help(
          "branch from an earlier checkpoint: name it in `checkpoint.from`, with another "
          "`checkpoint.dir`");
}

bool Training::wants_to_stop() const {
  return failure_ || (options_.stop && *options_.stop) || (saving_ && saver()->failed());
}

bool Training::stopped() const { return processes_.count() == 1 ? wants_to_stop() : flagged_; }

bool Training::save_is_due() const {
  const auto divides = [&](std::optional<int64_t> every) {
    return every && steps_taken() % *every == 0;
  };
  return divides(settings_.checkpoint.every) || divides(settings_.checkpoint.retain_every);
}

void Training::start_save() {
  if (!saver() || saving_.value_or(saved_) == steps_taken()) return;
  wait_for_save();
  if (data_.training) {
    progression_.sources = data_.ledger.at(*data_.training, progression_.samples);
  }
  blaming(settings_.span_of("checkpoint.dir"), [&] {
    saver()->start(*trainer_, progression_, describe_run(steps_taken()), backlog_bytes_);
  });
  saving_ = steps_taken();
}

void Training::wait_for_save() {
  if (!saving_) return;
  const int64_t step = *std::exchange(saving_, std::nullopt);
  try {
    saver()->wait();
  } catch (const RunError& error) {
    throw with_earlier_failure(
        Diagnostic(settings_.span_of("checkpoint.dir"), "{}", error.what())
            .note(newest_ ? fmt::format("earlier checkpoints are whole, and the newest is `{}`",
                                        newest_->string())
                          : "the run has no earlier checkpoint"));
  }
  saved_ = step;
  newest_ = checkpoint_path(*settings_.checkpoint.dir, step);
}

std::optional<std::filesystem::path> Training::finish() {
  const Scoped current(evaluator_.program, &program_);
  start_save();
  wait_for_save();
  if (saver() && !failure_ && (stopped() || steps_taken() == steps())) {
    saver()->prune();
    saver()->wait();
  }
  return newest_;
}

Record Training::weights() {
  Record weights;
  for (size_t i = 0; i < plan_.weights.size(); ++i) {
    Array array;
    array.shape = plan_.weights[i].shape;
    array.values = trainer_->read_weight(i);
    const bool scalar = array.shape.empty();
    weights.add(plan_.weights[i].path, scalar ? Object(double{array.values[0]}) : std::move(array));
  }
  return weights;
}

}  // namespace ppl

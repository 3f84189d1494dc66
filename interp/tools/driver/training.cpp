#include "interp/tools/driver/training.h"

#include <algorithm>
#include <chrono>

#include "interp/language/eval/log_fields.h"
#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/disk_space.h"
#include "interp/tools/driver/host_limits.h"
#include "interp/tools/driver/skipping.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/processes/agreement.h"
#include "support/fingerprint.h"

namespace ppl {
namespace {

// 0, `last`, and at most `most` numbers that are evenly spread between them.
std::vector<int64_t> spread(int64_t last, int64_t most) {
  std::vector<int64_t> numbers;
  for (int64_t number = last; number > 0; number -= last / most + 1) numbers.push_back(number);
  numbers.push_back(0);
  return numbers;
}

Diagnostic no_source(const Settings& settings) {
  return unset(settings, "data.source", "text(\"*.txt\")");
}

// These refusals come before the data is opened, which may take long.
// Returns the bytes that a save may hold.
int64_t require_means(const Prepared& prepared, const Processes& processes, bool given_batches) {
  if (!prepared.settings.source && !given_batches) throw no_source(prepared.settings);
  require_fit(prepared);
  return backlog_bytes(require_machine(prepared, processes), prepared.machine);
}

}  // namespace

Record means_by_name(const Plan& plan, const std::vector<double>& means,
                     const std::string& prefix) {
  Record sums;
  double heaviest = 0;
  double rows = 0;
  double rows_past_room = 0;
  for (auto first = means.begin(); const PlannedMean& mean : plan.means) {
    const std::span own(std::exchange(first, first + mean.width), mean.width);
    if (mean.counts_rows) {
      const std::span experts = own.first(own.size() - 1);
      const double all = std::accumulate(experts.begin(), experts.end(), 0.0);
      heaviest =
          std::max(heaviest, std::ranges::max(experts) * static_cast<double>(experts.size()) / all);
      rows += all;
      rows_past_room += own.back();
      continue;
    }
    const auto known = std::ranges::find(sums.fields, prefix + mean.name, &Record::Field::first);
    if (known == sums.fields.end()) {
      sums.add(prefix + mean.name, own[0]);
    } else {
      known->second = known->second.number() + own[0];
    }
  }
  if (rows > 0) {
    sums.add(prefix + std::string(route_fields[0]), heaviest);
    sums.add(prefix + std::string(route_fields[1]), rows_past_room / rows);
  }
  return sums;
}

Training::Training(Evaluator& evaluator, const Program& program, const Prepared& prepared,
                   Processes& processes, TrainingOptions options)
    : evaluator_(evaluator),
      settings_(prepared.settings),
      scalars_(prepared.scalars),
      plan_(prepared.compiled.assembly.plan),
      processes_(processes),
      options_(std::move(options)),
      saving_(settings_, options_.checkpoints,
              require_means(prepared, processes, options_.given_batches)),
      state_(evaluator, program, prepared,
             options_.checkpoints ? &options_.checkpoints->resumption() : nullptr,
             options_.more_settings),
      completes_step_(state_.unevaluated.has_value()) {
  const Scoped current(evaluator_.program, &state_.program);
  if (options_.checkpoints && steps() && processes.rank() == 0)
    require_disk_space(prepared, steps_trained(), *steps());
  if (settings_.device && prepared.machine.device() == DeviceKind::cpu) {
    state_.warnings.push_back(
        Diagnostic(settings_.span_of("cluster.device"),
                   "the plan and its times are for GPUs, and this run is on the CPU")
            .as_warning());
  }
  if (prepared.machine.gpus > 1 && plan_.mesh.ranks() > 1 && nccl_tunes_itself() &&
      settings_.deterministic) {
    throw Diagnostic(
        settings_.span_of("train.deterministic", "model"),
        "PPL_NCCL_TUNING=1 lets NCCL choose the order of sums, and the run is deterministic")
        .help("leave the variable out, or set `train { deterministic = false }`");
  }

  const Checkpoint* checkpoint =
      options_.checkpoints ? options_.checkpoints->resumption().checkpoint.get() : nullptr;
  const StoredTensors stored = checkpoint ? StoredTensors() : find_stored_weights(prepared.stored);
  trainer_ = blaming(settings_.span_of("model"), [&] {
    return std::make_unique<Trainer>(plan_, prepared.machine, processes, stored, checkpoint);
  });
  const Samples* samples = state_.data.training.get();
  if (!samples || options_.given_batches || skips(settings_, steps_trained() + 1)) return;
  if (steps() && steps_trained() >= *steps()) return;
  try {
    trainer_->load_batch(*samples, state_.progression.samples);
  } catch (const RunError& error) {
    throw bad_batch(error);
  }
}

bool Training::branches() const {
  return options_.checkpoints && options_.checkpoints->resumption().branches;
}

void Training::connect() {
  blaming(settings_.span_of("mesh.pp"), [&] { trainer_->connect(); });
}

uint64_t Training::fingerprint_samples() const {
  if (!state_.data.training) return 0;
  return fingerprint_of(*state_.data.training, plan_.batch.seq_len,
                        spread(steps().value() * plan_.batch.samples() - 1, 256));
}

uint64_t Training::fingerprint_rates() const {
  const Scoped current(evaluator_.program, &state_.program);
  Fingerprint fingerprint;
  for (const int64_t before : spread(steps().value() - 1, 4096)) {
    fingerprint.add(learning_rate(evaluator_, settings_, before + 1));
  }
  std::vector<float> scalars;
  for (const int64_t before : spread(steps().value() - 1, 64)) {
    scalars_.compute(
        evaluator_, before + 1, [&](size_t /*weight*/) { return before + 1; }, scalars);
    fingerprint.add(scalars);
  }
  return fingerprint.value();
}

std::optional<Record> Training::step(const Samples* given) {
  const Scoped current(evaluator_.program, &state_.program);
  if (!given && !state_.data.training) throw no_source(settings_);
  if (std::exchange(completes_step_, false)) {
    Record line = evaluate(state_.unevaluated.value());
    completed_step_ = !state_.unevaluated;
    return line;
  }
  record_evaluation();
  if (stopping_) wait_for_save();
  const bool is_due = saving_.is_due(steps_trained());
  if (std::exchange(interim_is_due_, false) || is_due) save(!is_due);

  Progression& progression = state_.progression;
  const int64_t step = progression.step + 1;
  std::optional<Record> line;
  if (skips(settings_, step)) {
    progression.skipped.push_back(step);
  } else {
    line = train(given);
    if (!line) return line;
  }
  progression.step = step;
  if (!given) progression.samples += plan_.batch.samples();
  if (!line) return line;

  // Only now is it known that the weights which were last saved can be trained on.
  saving_.prune();
  return evaluates_after(settings_, step, steps()) ? evaluate(*line) : line;
}

// Returns nothing if the step can't be taken, or is dropped.
std::optional<Record> Training::train(const Samples* given) {
  const Progression& progression = state_.progression;
  const int64_t step = progression.step + 1;
  const auto start = std::chrono::steady_clock::now();
  StepOrder order{.step = step,
                  .samples = given ? given : state_.data.training.get(),
                  .first = given ? std::nullopt : std::optional(progression.samples),
                  .flag = wants_to_stop() || saving_.interim_is_due_in(step_seconds_),
                  // While the step before is safe, to go on with this one risks nothing.
                  .drop = saving_.lacks(progression.step) ? drop() : nullptr};
  StepResult result;
  double rate = 0;
  try {
    rate = learning_rate(evaluator_, settings_, step);
    const auto updates = [&](size_t weight) {
      return progression.updates() + 1 - trainer_->missed_updates(weight);
    };
    scalars_.compute(evaluator_, step, updates, step_scalars_);
    order.scalars = step_scalars_;
    result = trainer_->step(order);
  } catch (const Diagnostic& failure) {
    stop_all_for(failure);
    return std::nullopt;
  } catch (const BadBatch& failure) {
    stop_all_for(bad_batch(failure));
    return std::nullopt;
  } catch (const NotFinite& failure) {
    throw with_earlier_failure(save_and_explain(failure));
  } catch (const std::runtime_error& failure) {
    throw Diagnostic(settings_.span_of("model"), "{}", failure.what());
  }
  if (result.dropped) {
    stopping_ = true;
    return std::nullopt;
  }
  step_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  state_.progression.loss = result.means[0];
  // The flag has two meanings, and is rare enough for messages to settle which.
  stopping_ = result.flagged && any_process(processes_, "word of why to save", wants_to_stop());
  interim_is_due_ = result.flagged && !stopping_;
  Record line{{"step", step},
              {"loss", double{result.means[0]}},
              {"grad_norm", double{result.grad_norm}},
              {"lr", rate},
              {"seconds", step_seconds_},
              {"tokens_per_s", static_cast<double>(plan_.batch.tokens()) / step_seconds_}};
  for (const auto& [name, mean] :
       means_by_name(plan_, {result.means.begin(), result.means.end()}, "").fields) {
    if (name != "loss") line.add(name, mean);
  }
  return line;
}

std::vector<std::string> Training::log_fields() const {
  std::vector<std::string> names(step_fields.begin(), step_fields.end());
  const auto add_means = [&](const std::string& prefix) {
    for (const std::string& name :
         means_by_name(plan_, std::vector<double>(plan_.mean_count(), 1), prefix).names()) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  };
  add_means("");
  if (plan_.second_entry) add_means("val_");
  return names;
}

// Adds the means over the validation. If the evaluation is cut short, the line is kept for a later
// run to complete.
Record Training::evaluate(Record line) {
  const RunData& data = state_.data;
  state_.unevaluated = line;
  try {
    const Evaluation result = trainer_->evaluate(
        *data.validation, data.validation_samples, steps_trained(), [&] { return wants_to_stop(); },
        drop());
    stopping_ |= result.flagged;
    if (result.means.empty()) return line;
    for (const auto& [name, mean] : means_by_name(plan_, result.means, "val_").fields)
      line.add(name, mean);
    state_.unevaluated.reset();
  } catch (const BadBatch& failure) {
    stop_all_for(Diagnostic(settings_.span_of("data.validation"), "the evaluation of step {}: {}",
                            steps_trained(), failure.what()));
  }
  return line;
}

// It follows the call that completed the step, so that the line is in the log by then.
void Training::record_evaluation() {
  if (!std::exchange(completed_step_, false)) return;
  const Checkpoint& resumed = *options_.checkpoints->resumption().checkpoint;
  options_.checkpoints->saver()->amend(state_.as_evaluated(resumed.manifest()));
}

void Training::save(bool interim) {
  if (!saving_.lacks(steps_trained())) return;
  wait_for_save();
  Manifest manifest = state_.describe();
  manifest.interim = interim;
  saving_.start(*trainer_, std::move(manifest));
}

void Training::wait_for_save() {
  try {
    saving_.wait();
  } catch (Diagnostic& unsaved) {
    throw with_earlier_failure(std::move(unsaved));
  }
}

std::optional<std::filesystem::path> Training::finish() {
  const Scoped current(evaluator_.program, &state_.program);
  record_evaluation();
  save();
  wait_for_save();
  if (!failure_ && (stopped() || steps_trained() == steps())) {
    saving_.prune();
    saving_.wait();
  }
  return saving_.newest();
}

bool Training::wants_to_stop() const {
  return failure_ || (options_.stop && *options_.stop) || saving_.failed();
}

bool Training::stopped() const { return stopping_ || (processes_.count() == 1 && wants_to_stop()); }

const std::atomic<bool>* Training::drop() const {
  return options_.stop_at_once ? options_.stop : nullptr;
}

// For a failure that all processes meet at once.
void Training::stop_all_for(Diagnostic failure) {
  if (!options_.checkpoints) throw std::move(failure);
  stop_for(std::move(failure));
  stopping_ = true;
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
  if (settings_.checkpoint.dir && saving_.newest()) {
    failure_->notes.push_back(fmt::format("nothing trained is lost: step {} is in `{}`",
                                          saving_.newest_step(), saving_.newest()->string()));
  }
  throw Diagnostic(*failure_);
}

Diagnostic Training::bad_batch(const RunError& failure) const {
  const int64_t step = steps_trained() + 1;
  return Diagnostic(settings_.span_of("data.source"), "step {}: {}", step, failure.what())
      .help(advice_to_skip(settings_, step));
}

// The weights may be far gone, so this save displaces no other.
Diagnostic Training::save_and_explain(const NotFinite& failure) {
  Diagnostic error = Diagnostic(settings_.span_of("model"), "{}", failure.what())
                         .note("the step has changed no weight");
  try {
    save();
    saving_.wait();
  } catch (const Diagnostic& unsaved) {
    error.notes.push_back(unsaved.headline);
  }
  const std::optional<std::filesystem::path>& newest = saving_.newest();
  if (newest) error.notes.push_back(fmt::format("the newest checkpoint is `{}`", newest->string()));
  if (const std::string path = trainer_->find_ruined_weight(); !path.empty()) {
    return std::move(error)
        .note(fmt::format("the last update left `{}` with values that are not finite", path))
        .help("look at `train.optimizer`: its rate may be too high, or it may divide by zero");
  }
  if (!newest || !std::ranges::binary_search(state_.progression.skipped, steps_trained())) {
    return std::move(error).help(advice_to_skip(settings_, steps_trained() + 1));
  }
  return std::move(error)
      .note("the step before was skipped, so the fault is likelier the weights' than the batch's")
      .help(
          "branch from an earlier checkpoint: name it in `checkpoint.from`, with another "
          "`checkpoint.dir`");
}

Record Training::weights() {
  Record weights;
  for (int64_t i = 0; i < plan_.weight_count; ++i) {
    Array array;
    array.shape = plan_.variables[i].shape;
    array.values = trainer_->read_weight(i);
    const bool scalar = array.shape.empty();
    weights.add(plan_.variables[i].name,
                scalar ? Object(double{array.values[0]}) : std::move(array));
  }
  return weights;
}

}  // namespace ppl

#include "interp/driver/training.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "interp/driver/blaming.h"
#include "interp/driver/checkpoints.h"
#include "interp/report/units.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/placement.h"
#include "runtime/processes/fingerprint.h"

namespace ppl {
namespace {

// `cluster.memory` may promise more than there is, and the host holds whole batches.
// A GPU, unlike the host, refuses an arena that it can't hold. Returns the host's bytes to spare.
int64_t require_machine(const Prepared& prepared, const Processes& processes) {
  const Plan& plan = prepared.compiled.assembly.plan;
  if (!processes.launcher() && plan.mesh.ranks() > Settings::max_ranks) {
    throw Diagnostic(prepared.settings.span_of("mesh.dp", "mesh.tp"),
                     "the mesh has {} ranks, and one process runs at most {}", plan.mesh.ranks(),
                     Settings::max_ranks)
        .help("start a process for each rank, with mpirun, srun or torchrun");
  }
  double bytes = Trainer::batches *
                 static_cast<double>(Batch::bytes(plan.batch, own_replica(plan, processes)));
  int64_t available = host_machine().memory_bytes;
  if (prepared.machine.device() == DeviceKind::cpu) {
    for (const int rank : own_ranks(plan, processes)) {
      bytes += static_cast<double>(plan.program_of(rank).arena_bytes);
    }
    if (processes.launcher()) available = prepared.machine.memory_of_each(processes.count());
  }
  if (bytes <= static_cast<double>(available)) return available - static_cast<int64_t>(bytes);
  throw Diagnostic(prepared.settings.span_of("cluster.memory", "train.global_batch"),
                   "the run doesn't fit in this machine's memory: its ranks and its batch need {}, "
                   "and there is {}",
                   format_bytes(bytes), format_bytes(available));
}

// The memory that a save may hold while the disk lags. On a CPU the ranks' arenas are in that
// memory, and the plan says what the run takes, so it holds little.
int64_t backlog_bytes(int64_t spare, const Machine& machine, const Processes& processes) {
  if (machine.device() == DeviceKind::cpu) return std::min(spare / 2, int64_t{64} << 20);
  return spare / 2 / (processes.launcher() ? machine.per_node.value_or(processes.count()) : 1);
}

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
      options_(options),
      progression_{.seq_len = plan_.batch.seq_len} {
  if (!settings_.source && !options.given_batches) throw no_source(settings_);
  require_fit(prepared);
  backlog_bytes_ = backlog_bytes(require_machine(prepared, processes), prepared.machine, processes);
  const Scoped current(evaluator_.program, &program_);
  data_ = open_data(settings_, prepared.vocabulary);
  program_ = with_steps(program_, data_);

  const Resumption* resumption = options.checkpoints ? &options.checkpoints->resumption() : nullptr;
  const Checkpoint* checkpoint = resumption ? resumption->checkpoint.get() : nullptr;
  if (checkpoint) resume(*checkpoint, resumption->branches);
  const StoredTensors stored = checkpoint ? StoredTensors() : find_stored_weights(prepared.stored);
  trainer_ = blaming(settings_.span_of("model"), [&] {
    return std::make_unique<Trainer>(plan_, prepared.machine, processes, stored, checkpoint);
  });
  if (data_.training && !options.given_batches && !skips(settings_, steps_taken() + 1)) {
    blaming(settings_.span_of("data.source"),
            [&] { trainer_->load_batch(*data_.training, progression_.samples); });
  }
}

void Training::resume(const Checkpoint& checkpoint, bool branches) {
  const Manifest& manifest = checkpoint.manifest();
  const Progression& saved = manifest.progression;
  const std::string path = checkpoint.folder().string();
  const bool over = steps() && saved.step >= *steps();
  if (over && branches) {
    throw Diagnostic(settings_.span_of("train.steps", "train.epochs"),
                     "the run ends at step {}, and `{}`, which it branches from, is of step {}",
                     *steps(), path, saved.step)
        .help(
            "a branch goes on counting; to start a new run from its weights, use `ppl export` and "
            "`pretrained`");
  }
  // With samples of another length, the data goes on from the same token.
  const int64_t seq_len = progression_.seq_len;
  progression_ = {saved.step, saved.skipped,
                  (saved.samples * saved.seq_len + seq_len - 1) / seq_len, seq_len};
  saved_ = saved.step;
  newest_ = checkpoint.folder();
  if (over) {
    notes_.push_back(fmt::format("nothing to do: {} is of step {}, and the run ends at step {}",
                                 path, saved.step, *steps()));
    return;
  }
  notes_.push_back(fmt::format("{} after step {}, from {}", branches ? "branching" : "resuming",
                               saved.step, path));
  for (const std::string& change : describe_changes(manifest.settings, describe_run(saved.step))) {
    notes_.push_back("  changed " + change);
    if (!branches && settings_.checkpoint.from && change.starts_with("checkpoint.from:")) {
      notes_.back() += " (not read, since `checkpoint.dir` has a checkpoint)";
    }
  }
}

// A source or a rate may change while its text doesn't, so this adds what they give.
SavedSettings Training::describe_run(int64_t step) const {
  SavedSettings saved = describe_settings(program_, settings_);
  saved["device"] = prepared_.machine.device() == DeviceKind::cuda ? "cuda" : "cpu";
  if (data_.training) {
    const std::optional<int64_t> epoch = data_.training->epoch();
    saved["data"] =
        fmt::format("{} samples that start as {:08x}", epoch ? std::to_string(*epoch) : "endless",
                    fingerprint_samples({0}) >> 32);
  }
  if (!settings_.optimizer.learning_rate.is_number()) {
    std::string& rates = saved["train.optimizer.lr"];
    for (const int64_t at : std::set{step, steps().value_or(step)}) {
      rates += fmt::format("{}{:.6g} at step {}", rates.empty() ? "" : " and ",
                           learning_rate(evaluator_, settings_, at), at);
    }
  }
  return saved;
}

void Training::connect() {
  blaming(settings_.span_of("mesh.pp"), [&] { trainer_->connect(); });
}

uint64_t Training::fingerprint_samples() const {
  if (!data_.training) return 0;
  return fingerprint_samples(spread(steps().value() * plan_.batch.samples() - 1, 256));
}

uint64_t Training::fingerprint_samples(const std::vector<int64_t>& indices) const {
  Fingerprint fingerprint;
  Sample sample(plan_.batch.seq_len);
  for (const int64_t index : indices) {
    try {
      data_.training->read(index, sample);
      fingerprint.add(sample.tokens).add(sample.targets).add(sample.documents).add(sample.counts);
    } catch (const RunError&) {
      fingerprint.add(index);  // The step that takes it reports that, unless it is skipped.
    }
  }
  return fingerprint.value();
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
  const int64_t taken = given ? 0 : plan_.batch.samples();
  const auto advance = [&] {
    progression_.step = step;
    progression_.samples += taken;
  };
  if (skips(settings_, step)) {
    ++progression_.skipped;
    advance();
    return std::nullopt;
  }

  const auto start = std::chrono::steady_clock::now();
  const double rate = learning_rate(evaluator_, settings_, step);
  const StepResult result =
      train({.moment = {.step = step, .learning_rate = rate, .skipped = progression_.skipped},
             .samples = given ? given : data_.training.get(),
             .first = given ? std::nullopt : std::optional(progression_.samples),
             .flag = wants_to_stop()});
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  advance();
  flagged_ = result.flagged;
  Record line{{"step", step},
              {"loss", double{result.loss}},
              {"grad_norm", double{result.grad_norm}},
              {"lr", rate},
              {"seconds", seconds},
              {"tokens_per_s", static_cast<double>(plan_.batch.tokens()) / seconds}};
  const bool due = step == steps() || (settings_.eval_every && step % *settings_.eval_every == 0);
  if (data_.validation && due) line.add("val_loss", evaluate());
  return line;
}

double Training::evaluate() {
  return blaming(settings_.span_of("data.validation"), [&] {
    return trainer_->evaluate(*data_.validation, data_.validation_samples, steps_taken());
  });
}

StepResult Training::train(const StepOrder& order) {
  return blaming(settings_.span_of("model"), [&] {
    try {
      return trainer_->step(order);
    } catch (const NotFinite& failure) {
      throw explain(failure);
    }
  });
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
  std::set skip(settings_.skip.begin(), settings_.skip.end());
  skip.insert(steps_taken() + 1);
  return std::move(error).help(
      fmt::format("to pass over this step's batch, run again with `train {{ skip = [{0}] }}`, or "
                  "`--set 'train.skip=[{0}]'`",
                  fmt::join(skip, ", ")));
}

bool Training::wants_to_stop() const {
  return (options_.stop && *options_.stop) || (saving_ && options_.checkpoints->saver()->failed());
}

bool Training::stopped() const { return processes_.count() == 1 ? wants_to_stop() : flagged_; }

bool Training::save_is_due() const {
  const auto divides = [&](std::optional<int64_t> every) {
    return every && steps_taken() % *every == 0;
  };
  return divides(settings_.checkpoint.every) || divides(settings_.checkpoint.retain_every);
}

void Training::start_save() {
  Saver* saver = options_.checkpoints ? options_.checkpoints->saver() : nullptr;
  if (!saver || saving_.value_or(saved_) == steps_taken()) return;
  wait_for_save();
  blaming(settings_.span_of("checkpoint.dir"), [&] {
    saver->start(*trainer_, progression_, describe_run(steps_taken()), backlog_bytes_);
  });
  saving_ = steps_taken();
}

void Training::wait_for_save() {
  if (!saving_) return;
  const int64_t step = *std::exchange(saving_, std::nullopt);
  try {
    options_.checkpoints->saver()->wait();
  } catch (const RunError& error) {
    throw Diagnostic(settings_.span_of("checkpoint.dir"), "{}", error.what())
        .note(newest_ ? fmt::format("earlier checkpoints are whole, and the newest is `{}`",
                                    newest_->string())
                      : "the run has no earlier checkpoint");
  }
  saved_ = step;
  newest_ = checkpoint_path(*settings_.checkpoint.dir, step);
}

std::optional<std::filesystem::path> Training::finish() {
  const Scoped current(evaluator_.program, &program_);
  start_save();
  wait_for_save();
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

#include "interp/driver/training.h"

#include <chrono>

#include "interp/report/units.h"
#include "runtime/placement.h"
#include "runtime/processes/fingerprint.h"

namespace ppl {
namespace {

// Gives a failure of the runtime a place in the program.
template <typename Action>
auto blaming(const Span& span, Action action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    throw Diagnostic(span, "can't start the ranks' threads: {}", error.what());
  } catch (const std::runtime_error& error) {
    throw Diagnostic(span, "{}", error.what());
  }
}

// `cluster.memory` may promise more than there is, and the host holds whole batches.
// A GPU, unlike the host, refuses an arena that it can't hold.
void require_machine(const Prepared& prepared, const Processes& processes) {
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
  if (bytes <= static_cast<double>(available)) return;
  throw Diagnostic(prepared.settings.span_of("cluster.memory", "train.global_batch"),
                   "the run doesn't fit in this machine's memory: its ranks and its batch need {}, "
                   "and there is {}",
                   format_bytes(bytes), format_bytes(available));
}

// 0, `last`, and at most `most` numbers that are evenly spread between them.
std::vector<int64_t> spread(int64_t last, int64_t most) {
  std::vector<int64_t> numbers;
  for (int64_t number = last; number > 0; number -= last / most + 1) numbers.push_back(number);
  numbers.push_back(0);
  return numbers;
}

}  // namespace

Training::Training(Evaluator& evaluator, const Program& program, const Prepared& prepared,
                   Processes& processes)
    : evaluator_(evaluator),
      program_(program),
      settings_(prepared.settings),
      plan_(prepared.compiled.assembly.plan) {
  if (!settings_.source) throw unset(settings_, "data.source", "text(\"*.txt\")");
  require_fit(prepared);
  require_machine(prepared, processes);
  const Sampling sampling{plan_.batch.seq_len, prepared.vocabulary, settings_.shuffle,
                          settings_.seed};
  samples_ = blaming(settings_.span_of("data.source"),
                     [&] { return open_samples(*settings_.source, sampling); });
  const StoredTensors stored = find_stored_weights(prepared.stored);
  trainer_ = blaming(settings_.span_of("model"), [&] {
    return std::make_unique<Trainer>(plan_, prepared.machine, processes, *samples_, stored);
  });
}

void Training::connect() {
  blaming(settings_.span_of("mesh.pp"), [&] { trainer_->connect(); });
}

uint64_t Training::fingerprint_samples() const {
  Fingerprint fingerprint;
  std::vector<int32_t> tokens(plan_.batch.seq_len + 1);
  for (const int64_t sample : spread(*settings_.steps * plan_.batch.samples() - 1, 256)) {
    blaming(settings_.span_of("data.source"), [&] { samples_->read(sample, tokens); });
    fingerprint.add(tokens);
  }
  return fingerprint.value();
}

uint64_t Training::fingerprint_rates() const {
  const Scoped current(evaluator_.program, &program_);
  Fingerprint fingerprint;
  for (const int64_t before : spread(*settings_.steps - 1, 4096)) {
    fingerprint.add(learning_rate(evaluator_, settings_, before + 1));
  }
  return fingerprint.value();
}

Record Training::step() {
  const Scoped current(evaluator_.program, &program_);
  const int64_t step = ++steps_taken_;
  const auto start = std::chrono::steady_clock::now();
  const double rate = learning_rate(evaluator_, settings_, step);
  const StepResult result =
      blaming(settings_.span_of("model"), [&] { return trainer_->step(step, rate); });
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return {{"step", step},
          {"loss", double{result.loss}},
          {"grad_norm", double{result.grad_norm}},
          {"lr", rate},
          {"seconds", seconds},
          {"tokens_per_s", static_cast<double>(plan_.batch.tokens()) / seconds}};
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

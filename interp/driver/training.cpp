#include "interp/driver/training.h"

#include <chrono>

#include "interp/report/units.h"
#include "runtime/error.h"

namespace ppl {
namespace {

// Gives a failure of the runtime a place in the program.
template <typename Action>
auto blaming(const Span& span, Action action) {
  try {
    return action();
  } catch (const RunError& error) {
    throw Diagnostic(span, "{}", error.what());
  } catch (const std::system_error& error) {
    throw Diagnostic(span, "can't start the ranks' threads: {}", error.what());
  }
}

// `cluster.memory` may promise more than there is, and the host holds the whole batch.
void require_machine(const Prepared& prepared) {
  const Plan& plan = prepared.compiled.assembly.plan;
  double bytes = Batch::bytes_per_token * static_cast<double>(plan.batch.tokens());
  for (const RankPlan& rank : plan.ranks) bytes += static_cast<double>(rank.arena_bytes);
  const int64_t available = this_machine().memory_bytes;
  if (bytes <= static_cast<double>(available)) return;
  throw Diagnostic(prepared.settings.span_of("cluster.memory", "train.global_batch"),
                   "the run doesn't fit in this machine's memory: its ranks and its batch need {}, "
                   "and there is {}",
                   format_bytes(bytes), format_bytes(available));
}

}  // namespace

Training::Training(Evaluator& evaluator, const Program& program, const Prepared& prepared)
    : evaluator_(evaluator),
      program_(program),
      settings_(prepared.settings),
      plan_(prepared.compiled.assembly.plan) {
  if (!settings_.source) throw unset(settings_, "data.source", "text(\"*.txt\")");
  require_fit(prepared);
  require_machine(prepared);
  const Sampling sampling{plan_.batch.seq_len, prepared.vocabulary, settings_.shuffle,
                          settings_.seed};
  samples_ = blaming(settings_.span_of("data.source"),
                     [&] { return open_samples(*settings_.source, sampling); });
  batch_ = std::make_unique<Batch>(plan_.batch);
  const StoredTensors stored = find_stored_weights(prepared.stored);
  trainer_ =
      blaming(settings_.span_of("model"), [&] { return std::make_unique<Trainer>(plan_, stored); });
}

Record Training::step() {
  const Scoped current(evaluator_.program, &program_);
  const int64_t step = ++steps_taken_;
  const auto start = std::chrono::steady_clock::now();
  const double rate = learning_rate(evaluator_, settings_, step);
  const StepResult result = blaming(settings_.span_of("model"), [&] {
    batch_->load(*samples_, step);
    return trainer_->step(step, *batch_, rate);
  });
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

#include "interp/tools/api/writers.h"

#include <exception>

#include "interp/tools/report/outputs.h"
#include "support/files/paths.h"

namespace ppl::api {
namespace {

void check_outputs(const Outputs& outputs) {
  if (outputs.trace && outputs.log && same_file(*outputs.trace, *outputs.log)) {
    throw Diagnostic({}, "the trace {} would overwrite the log", outputs.trace->string());
  }
  if (!outputs.trace_steps) return;
  if (!outputs.trace) throw Diagnostic({}, "the trace's steps are given, but not its file");
  if (*outputs.trace_steps < 1) {
    throw Diagnostic({}, "a trace needs at least 1 step, not {}", *outputs.trace_steps);
  }
}

}  // namespace

Writers::Writers(const Outputs& outputs, const Compilation& compilation, Training& training,
                 Processes& processes)
    : resumed_step_(training.steps_trained()) {
  // So that neither file is touched if the other is refused.
  if (processes.rank() == 0 && outputs.log) guard_output(*outputs.log, OutputKind::log);
  if (processes.rank() == 0 && outputs.trace) guard_output(*outputs.trace, OutputKind::trace);
  check_outputs(outputs);
  if (training.steps_taken() >= *training.steps()) return;  // The files are an earlier run's.
  if (outputs.trace) {
    trace_.emplace(*outputs.trace, outputs.trace_steps, compilation.name, compilation.prepared,
                   training.trainer(), processes);
  }
  if (processes.rank() != 0) return;
  const Log::Start start{resumed_step_, training.last_loss(), training.branches(),
                         training.steps_taken() < resumed_step_};
  if (outputs.tensorboard) {
    board_.emplace(*outputs.tensorboard, training.steps_taken() + 1,
                   start.steps_taken > 0 && !start.branches);
    if (const auto& kept = board_->earlier())
      notes_.push_back(fmt::format("the earlier events are kept in {}", kept->string()));
  }
  if (outputs.log) {
    log_.emplace(*outputs.log, start);
    if (const auto& kept = log_->earlier())
      notes_.push_back(fmt::format("the earlier log is kept as {}", kept->string()));
  }
}

// The other processes wait for this one's part in the trace, so no failure may leave that out.
void Writers::write(int64_t step, const Record& line) {
  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  };
  if (log_) attempt([&] { log_->write(line); });
  if (board_) attempt([&] { board_->write(line); });
  if (trace_ && step > resumed_step_) attempt([&] { trace_->add_step(step); });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ppl::api

#include "interp/api/writers.h"

#include "runtime/files/paths.h"

namespace ppl::api {
namespace {

namespace fs = std::filesystem;

void check_outputs(const Outputs& outputs, const std::optional<fs::path>& program) {
  const auto keep_apart = [](std::string_view name, const std::optional<fs::path>& output,
                             std::string_view other_name, const std::optional<fs::path>& other) {
    if (!output || !other || !same_file(*output, *other)) return;
    throw Diagnostic({}, "the {} {} would overwrite the {}", name, output->string(), other_name);
  };
  keep_apart("log", outputs.log, "program", program);
  keep_apart("trace", outputs.trace, "program", program);
  keep_apart("trace", outputs.trace, "log", outputs.log);
  if (!outputs.trace_steps) return;
  if (!outputs.trace) throw Diagnostic({}, "the trace's steps are given, but not its file");
  if (*outputs.trace_steps < 1) {
    throw Diagnostic({}, "a trace needs at least 1 step, not {}", *outputs.trace_steps);
  }
}

}  // namespace

Writers::Writers(const Outputs& outputs, const Compilation& compilation, Training& training,
                 Processes& processes) {
  check_outputs(outputs, compilation.file);
  if (training.steps_taken() >= *training.steps()) return;  // The files are an earlier run's.
  if (outputs.trace) {
    trace_.emplace(*outputs.trace, outputs.trace_steps, compilation.name, compilation.prepared,
                   training.trainer(), processes);
  }
  if (processes.rank() != 0) return;
  if (outputs.tensorboard) board_.emplace(*outputs.tensorboard, training.steps_taken() + 1);
  if (outputs.log) log_.emplace(*outputs.log, training.steps_taken());
}

void Writers::write(int64_t step, const Record& line) {
  if (log_) log_->write(line);
  if (board_) board_->write(line);
  if (trace_) trace_->add_step(step);
}

}  // namespace ppl::api

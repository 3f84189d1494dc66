#include "interp/driver/session.h"

#include "interp/driver/training.h"
#include "interp/report/plan_record.h"

namespace ppl {

Session::Session(Target target)
    : script({{"plan", {"program?"}, [this](const Call& call) { return plan(call); }},
              {"run",
               {"program?", "steps?", "threads?"},
               [this](const Call& call) { return run(call); }},
              {"device_kind", {}, [this](const Call&) { return device_kind(); }}}),
      target_(std::move(target)) {}

Prepared Session::prepare(const Program& program, const Target& target) {
  const Scoped busy(busy_, true);
  return ppl::prepare(script.evaluator, program, script.file, target);
}

Program Session::program_for(const Call& call) const {
  if (busy_)
    throw Diagnostic(call.span, "a model, a schedule or a rule can't itself plan or run a program");
  Program program = *call.evaluator.program;
  if (call[0].given()) program.override_with(call[0].unwrap<Program>());
  return program;
}

Object Session::plan(const Call& call) {
  return plan_record(prepare(program_for(call), target_).compiled);
}

Object Session::device_kind() const {
  return Text(target_.machine.device() == DeviceKind::cuda ? "cuda" : "cpu");
}

Object Session::run(const Call& call) {
  const Program program = program_for(call);
  Target target = target_;
  target.runs = true;
  if (call[2].given()) {
    target.threads = static_cast<int>(call[2].integer(1, Target::max_threads));
    if (target.machine.device() == DeviceKind::cuda) {
      throw Diagnostic(*call[2].span, "`threads` is for ranks on a CPU, and this run is on a GPU")
          .help("for either, write `threads = if device_kind() == \"cpu\" then ... else none`");
    }
  }
  const Prepared prepared = prepare(program, target);

  const Scoped busy(busy_, true);
  Processes alone(target.timeout_seconds);
  Training training(call.evaluator, program, prepared, alone);
  const std::optional<int64_t> planned = training.steps();
  if (!call[1].given() && !planned) throw unset(prepared.settings, "train.steps", "100");
  const int64_t steps = call[1].given() ? call[1].integer(0) : *planned;
  if (planned && steps > *planned) {
    throw Diagnostic(*call[1].span,
                     "`run` can stop early, but can't take {} steps when `train.steps` is {}",
                     steps, *planned);
  }

  training.connect();
  std::map<std::string, List> columns;
  for (int64_t step = 0; step < steps; ++step) {
    const Record line = training.step().value_or(Record());
    for (const auto& [name, value] : line.fields) columns[name].add(value, call.span);
  }
  Record result;
  for (const char* name : {"step", "loss", "grad_norm", "lr", "seconds", "tokens_per_s"}) {
    result.add(name, columns[name], call.span);
  }
  result.add("weights", training.weights(), call.span);
  return result;
}

}  // namespace ppl

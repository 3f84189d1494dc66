#include "interp/tools/driver/session.h"

#include "interp/language/eval/blocks.h"
#include "interp/tools/driver/evaluation.h"
#include "interp/tools/driver/generator.h"
#include "interp/tools/driver/questions.h"
#include "interp/tools/driver/target.h"
#include "interp/tools/driver/training.h"
#include "interp/tools/report/plan_record.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// A view's program comes first and may be left out, so `why("0F1")` is `why(job = "0F1")`.
Arguments with_program_first(Arguments arguments) {
  const auto gap = std::ranges::find(arguments, false, &Argument::given);
  if (!arguments[0].value.as<Opaque<Program>>() && gap != arguments.end())
    std::rotate(arguments.begin(), gap, gap + 1);
  return arguments;
}

}  // namespace

Session::Session(Target target) : script(builtins()), target_(std::move(target)) {}

Builtins Session::builtins() {
  Builtins builtins{
      {"plan",
       {"program?"},
       [this](const Call& call) {
         return plan_record(plan(program_for(call, call[0])).compiled());
       }},
      {"run", {"program?", "steps?", "threads?"}, [this](const Call& call) { return run(call); }},
      {"evaluate",
       {"program?"},
       [this](const Call& call) { return evaluate(program_for(call, call[0])); }},
      {"generate",
       {"prompt", "program?", "chat?", "tokens?", "temperature?", "top_p?", "seed?"},
       [this](const Call& call) { return generate(call); }},
      {"compare",
       {"a", "b?"},
       [this](const Call& call) {
         const bool two = call[1].given();
         call[0].unwrap<Program>();
         const Planned before = plan(program_for(call, call[two ? 0 : 1]));
         return value_of(compare(before, plan(program_for(call, call[two ? 1 : 0]))), call.span);
       }},
      {"device_kind", {}, [this](const Call&) { return device_kind(); }}};
  for (const Question& question : questions()) {
    std::vector<std::string_view> parameters{"program?"};
    for (const Question::Parameter& parameter : question.parameters)
      parameters.push_back(parameter.declared);
    builtins.emplace_back(question.name, parameters, [this, &question](const Call& call) {
      const Arguments given = with_program_first(call.arguments);
      return value_of(
          ask(*this, question, program_for(call, given[0]), {given.begin() + 1, given.end()}),
          call.span);
    });
  }
  return builtins;
}

Prepared Session::prepare(const Program& program, const Target& target) {
  const Scoped busy(busy_, true);
  return ppl::prepare(script.evaluator, program, script.file, target);
}

Planned Session::plan(const Program& program) {
  const auto known = std::ranges::find_if(
      plans_, [&](const Planned& planned) { return same_blocks(planned.program, program); });
  if (known != plans_.end()) {
    std::rotate(plans_.begin(), known, known + 1);
  } else {
    if (plans_.size() >= remembered_plans) plans_.pop_back();
    plans_.push_front({program, std::make_shared<const Prepared>(prepare(program, target_))});
  }
  return plans_.front();
}

Program Session::program_for(const Call& call, const Argument& blocks) const {
  if (busy_)
    throw Diagnostic(call.span, "a model, a schedule or a rule can't itself plan or run a program");
  Program program = *call.evaluator.program;
  if (blocks.given()) program.override_with(blocks.unwrap<Program>());
  return program;
}

Object Session::value_of(const View& view, const Span& span) const {
  try {
    Object value = view.value();
    if (on_view) on_view(view, value);
    return value;
  } catch (Diagnostic& error) {
    if (!error.primary.span.source) error.primary.span = span;
    throw;
  }
}

Object Session::device_kind() const {
  return Text(target_.machine.device() == DeviceKind::cuda ? "cuda" : "cpu");
}

Object Session::run(const Call& call) {
  std::map<std::string, List> columns;
  const auto log = [&](const Record& line) {
    for (const auto& [name, value] : line.fields) columns[name].add(value, call.span);
    if (line.find("val_loss")) columns["val_step"].add(*line.find("step"), call.span);
  };
  Record result;
  train(program_for(call, call[0]), call[1], call[2], log, [&](Training& training) {
    for (const std::string& name : training.log_fields()) {
      if (name == "val_loss") result.add("val_step", columns["val_step"], call.span);
      result.add(name, columns[name], call.span);
    }
    result.add("weights", training.weights(), call.span);
  });
  return result;
}

Record Session::evaluate(const Program& program) {
  require_usable_gpus(target_.machine);
  const Scoped busy(busy_, true);
  Team alone(target_.timeout_seconds);
  return ppl::evaluate(*this, program, alone).line();
}

Object Session::generate(const Call& call) {
  const GenerationRequest request{
      call[0].text(),
      call[2].given() && call[2].flag(),
      call[3].given() ? std::optional(call[3].integer(1)) : std::nullopt,
      {call[4].given() ? call[4].number() : 0, call[5].given() ? call[5].number() : 1,
       static_cast<uint64_t>(call[6].given() ? call[6].integer(0) : 0)}};
  List tokens;
  std::string text;
  try {
    generate(program_for(call, call[1]), request, [&](const GeneratedToken& token) {
      tokens.add(int64_t{token.id}, call.span);
      text += token.text;
    });
  } catch (Diagnostic& error) {
    if (!error.primary.span.source) error.primary.span = call.span;
    throw;
  }
  return Record{{"tokens", tokens}, {"text", Text(text)}};
}

void Session::generate(const Program& program, const GenerationRequest& request,
                       const std::function<void(const GeneratedToken&)>& take) {
  require_usable_gpus(target_.machine);
  const Scoped busy(busy_, true);
  Team alone(target_.timeout_seconds);
  Generator generator(*this, program, request, alone);
  while (const std::optional<GeneratedToken> token = generator.next()) take(*token);
}

void Session::train(const Program& program, const Argument& steps, const Argument& threads,
                    const std::function<void(const Record&)>& log,
                    const std::function<void(Training&)>& at_end) {
  require_usable_gpus(target_.machine);
  Target target = target_;
  target.runs = true;
  if (threads.given()) {
    target.threads = static_cast<int>(threads.integer(1, Target::max_threads));
    if (target.machine.device() == DeviceKind::cuda) {
      throw Diagnostic(*threads.span, "`threads` is for ranks on a CPU, and this run is on a GPU")
          .help("for either, write `threads = if device_kind() == \"cpu\" then ... else none`");
    }
  }
  const Prepared prepared = prepare(program, target);

  const Scoped busy(busy_, true);
  Processes alone(target.timeout_seconds);
  Training training(script.evaluator, program, prepared, alone);
  const std::optional<int64_t> planned = training.steps();
  if (!steps.given() && !planned) throw unset(prepared.settings, "train.steps", "100");
  const int64_t count = steps.given() ? steps.integer(0) : *planned;
  if (planned && count > *planned) {
    throw Diagnostic(*steps.span,
                     "`run` can stop early, but can't take {} steps when `train.steps` is {}",
                     count, *planned);
  }

  training.connect();
  for (int64_t step = 0; step < count; ++step) {
    check_interrupt();
    if (const std::optional<Record> line = training.step()) log(*line);
  }
  if (at_end) at_end(training);
}

}  // namespace ppl

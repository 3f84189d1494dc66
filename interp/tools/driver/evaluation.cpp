#include "interp/tools/driver/evaluation.h"

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/data.h"
#include "interp/tools/driver/newest_weights.h"
#include "interp/tools/driver/training.h"

namespace ppl {

Record Evaluated::line() const {
  Record fields{{"step", step}};
  for (const auto& [name, value] : means.fields) fields.add(name, value);
  return fields;
}

Evaluated evaluate(Session& session, const Program& program, Team& team) {
  Evaluator& evaluator = session.script.evaluator;
  const Scoped current(evaluator.program, &program);
  Target target = session.target();
  target.runs = true;
  Prepared prepared;
  RunData data;
  team.together("word that the plan and the data are ready", [&] {
    prepared = session.prepare(program, target);
    Settings settings = prepared.settings;
    if (!settings.validation) throw unset(settings, "data.validation", "text(\"held-out.txt\")");
    settings.source = nullptr;
    data = open_data(settings, prepared.vocabulary);
  });
  const Resumption newest = find_newest_weights(evaluator, prepared.settings, team);
  const std::unique_ptr<Trainer> ranks = load_ranks(prepared, newest, team);

  Evaluated evaluated{
      .step = newest.checkpoint ? newest.checkpoint->manifest().progression.step : 0,
      .warnings = newest.warnings};
  team.alike([&] {
    const Evaluation result = blaming(prepared.settings.span_of("data.validation"), [&] {
      return ranks->evaluate(
          *data.validation, data.validation_samples, evaluated.step, [] { return false; }, nullptr);
    });
    evaluated.means = means_by_name(prepared.compiled.assembly.plan, result.means, "val_");
  });
  return evaluated;
}

}  // namespace ppl

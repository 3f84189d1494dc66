#include "interp/tools/driver/newest_weights.h"

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/host_limits.h"
#include "interp/tools/driver/run_identity.h"
#include "interp/tools/driver/tokenizers.h"
#include "support/fingerprint.h"

namespace ppl {

Resumption find_newest_weights(Evaluator& evaluator, const Settings& settings, Team& team) {
  Resumption newest;
  team.alike([&] { newest = find_resumption(settings, team.processes()); });
  if (!newest.checkpoint && settings.checkpoint.dir) {
    Diagnostic warning(settings.span_of("checkpoint.dir"),
                       "`{}` has no checkpoint, so these are the starting weights",
                       settings.checkpoint.dir->string());
    newest.warnings.push_back(std::move(warning).as_warning());
  }
  team.together("word that the checkpoint is this model's", [&] {
    if (!newest.checkpoint || newest.branches) return;
    require_same_model(evaluator, settings, *newest.checkpoint, settings.span_of("checkpoint.dir"),
                       "`checkpoint.from` takes another model's weights all the same");
    TrainedTokenizer(newest.checkpoint->manifest().settings).require_same_kind(settings);
  });
  return newest;
}

std::unique_ptr<Trainer> load_ranks(const Prepared& prepared, const Resumption& newest,
                                    Team& team) {
  const Plan& plan = prepared.compiled.assembly.plan;
  const Span& span = prepared.settings.span_of("model");
  team.compare("plans", [&] { return Fingerprint().add(plan).value(); });
  std::unique_ptr<Trainer> ranks;
  team.together("word that the weights are ready", [&] {
    require_process_for_each_rank(prepared.settings, team.processes());
    require_fit(prepared);
    require_machine(prepared, team.processes());
    const StoredTensors stored =
        newest.checkpoint ? StoredTensors() : find_stored_weights(prepared.stored);
    ranks = blaming(span, [&] {
      return std::make_unique<Trainer>(plan, prepared.machine, team.processes(), stored,
                                       newest.checkpoint.get());
    });
  });
  team.together("word that the ranks are connected",
                [&] { blaming(span, [&] { ranks->connect(); }); });
  return ranks;
}

}  // namespace ppl

#include "interp/tools/api/compilation.h"

#include "interp/tools/api/errors.h"
#include "interp/tools/driver/disk_space.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/driver/run_state.h"
#include "interp/tools/driver/target.h"
#include "interp/tools/report/json.h"
#include "interp/tools/report/layer_range.h"
#include "interp/tools/report/plan_record.h"
#include "interp/tools/report/plan_text.h"
#include "runtime/processes/shared_machine.h"
#include "support/interrupt.h"

namespace ppl::api {
namespace {

Target target_for(const Machine& machine, const Options& options, bool runs) {
  Target target = make_target(machine, options.threads, options.timeout_seconds);
  target.runs = runs;
  return target;
}

std::vector<Plan::Stage> stages_of(const Compiled& compiled) {
  std::vector<Plan::Stage> stages;
  const std::vector<int> rank_of = ranks_of_stages(compiled.assembly.pipeline);
  for (const LayerRange& range : layer_ranges(compiled))
    stages.push_back({rank_of[stages.size()], range.layers()});
  return stages;
}

std::vector<Plan::Rank> ranks_of(const Assembly& assembly) {
  std::vector<Plan::Rank> ranks(assembly.ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Job& job : assembly.pipeline.order[rank]) ranks[rank].jobs.push_back(name_of(job));
    const Memory& memory = assembly.ranks[rank].memory;
    ranks[rank].memory = {memory.peak(),      memory.weights,   memory.gradients, memory.optimizer,
                          memory.activations, memory.workspace, memory.host};
  }
  return ranks;
}

// Messages name a program's files by way of this, so it stays as given unless the host has moved.
std::filesystem::path way_to(const std::filesystem::path& path,
                             const std::filesystem::path& start) {
  std::error_code removed;
  return std::filesystem::current_path(removed) == start ? path : start / path;
}

}  // namespace

Options checked(const Options& options) {
  const auto refuse = [](const Diagnostic& why) {
    throw Error(Error::Kind::failure, message_of(why));
  };
  if (options.threads && (*options.threads < 1 || *options.threads > Target::max_threads)) {
    refuse(Diagnostic({}, "`threads` is {}, and must be from 1 to {}", *options.threads,
                      Target::max_threads));
  }
  if (!(options.timeout_seconds > 0)) {
    refuse(Diagnostic({}, "`timeout_seconds` is {}, and must be above 0", options.timeout_seconds));
  }
  return options;
}

Machine machine_for(const Options& options) {
  if (options.device == Device::automatic) return find_machine({});
  return find_machine(options.device == Device::cuda ? DeviceKind::cuda : DeviceKind::cpu);
}

Machine machine_for(const Options& options, ppl::Team& team) {
  Machine machine;
  team.together("word that there is a device", [&] {
    machine = machine_for(options);
    require_usable_gpus(machine);
  });
  team.alike([&] { machine = share_machine(team.processes(), machine); });
  return machine;
}

Loaded::Loaded(const Program& program, const Options& options, const Machine& machine, bool runs)
    : session(target_for(machine, options, runs)),
      name(program.path_.string()),
      host_batches(program.host_batches_) {
  interruption = options.interrupt;
  const std::filesystem::path path = way_to(program.path_, program.start_);
  if (!program.text_) file = path;
  Source source = file ? *read_program(path) : Source{name, *program.text_, path.parent_path()};
  source.name = name;
  source.text += program.appended_;
  session.script.load(make_source(std::move(source)), program.overrides_);
  if (host_batches) session.script.program.settings.erase("data.source");
}

Compilation::Compilation(const Program& program, const Options& options, const Machine& machine,
                         bool runs)
    : Loaded(program, options, machine, runs) {
  prepared = session.prepare();
  if (host_batches && prepared.settings.epochs) {
    throw Diagnostic(prepared.settings.span_of("train.epochs"),
                     "batches from the host have no epochs")
        .help("set `train.steps` instead");
  }
}

Plan plan_of(const Prepared& prepared) {
  const Compiled& compiled = prepared.compiled;
  const ppl::Plan& plan = compiled.assembly.plan;
  return {.parameters = compiled.parameters,
          .vocabulary = prepared.vocabulary,
          .global_batch = plan.batch.samples(),
          .seq_len = plan.batch.seq_len,
          .microbatches = plan.batch.microbatches,
          .dp = plan.mesh.dp,
          .tp = plan.mesh.tp,
          .pp = plan.mesh.pp,
          .step_seconds = compiled.step.seconds,
          .step_error = compiled.step.error,
          .bubble = compiled.step.bubble,
          .fits = compiled.fits(),
          .stages = stages_of(compiled),
          .ranks = ranks_of(compiled.assembly),
          .warnings = messages_of(compiled.warnings),
          .summary = plan_summary(compiled, prepared.settings, prepared.cluster),
          .json = to_json(plan_record(compiled)),
          .csv = plan_csv(compiled),
          .cp = plan.mesh.cp,
          .ep = plan.mesh.ep,
          .active_parameters = compiled.active_parameters,
          .worst_step_seconds = compiled.worst_step_seconds};
}

void Compilation::check() {
  if (!prepared.settings.device) require_usable_gpus(prepared.machine);
  require_fit(prepared);
  find_stored_weights(prepared.stored);
}

void Compilation::check_data() {
  if (!prepared.settings.source && !host_batches)
    throw unset(prepared.settings, "data.source", "text(\"*.txt\")");
  Processes alone(std::numeric_limits<double>::infinity());
  Resumption resumption = find_resumption(prepared.settings, alone);
  Script& script = session.script;
  RunState state(script.evaluator, script.program, prepared, &resumption,
                 describe_overridden_names(script));
  if (state.data.steps) require_disk_space(prepared, state.progression.step, *state.data.steps);
  const auto warnings = std::back_inserter(prepared.compiled.warnings);
  std::ranges::move(resumption.warnings, warnings);
  std::ranges::move(state.warnings, warnings);
}

}  // namespace ppl::api

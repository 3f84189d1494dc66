#include "interp/tools/driver/prepare.h"

#include <algorithm>
#include <cstdlib>

#include "interp/compiler/compile_generation.h"
#include "interp/compiler/graph/check_graph.h"
#include "interp/compiler/search/choose_plan.h"
#include "interp/compiler/search/orders/search.h"
#include "interp/language/eval/tracer.h"
#include "interp/tools/driver/apply_layout.h"
#include "interp/tools/driver/cluster.h"
#include "interp/tools/driver/model_function.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

BatchShape read_batch(const Settings& settings) {
  if (!settings.seq_len) throw unset(settings, "data.seq_len", "256");
  if (!settings.global_batch) throw unset(settings, "train.global_batch", "16");
  const int64_t replicas = settings.mesh.dp;
  if (*settings.global_batch % (settings.micro_batch * replicas) != 0) {
    Diagnostic error = Diagnostic(settings.span_of("train.global_batch"),
                                  "a `global_batch` of {} doesn't divide into microbatches of {}{}",
                                  *settings.global_batch, settings.micro_batch,
                                  replicas > 1 ? fmt::format(" on {} replicas", replicas) : "");
    throw replicas > 1
        ? std::move(error).also(settings.span_of("mesh.dp"), "`dp` is set here")
        : std::move(error).also(settings.span_of("train.micro_batch"), "`micro_batch` is set here");
  }
  return {*settings.global_batch / settings.micro_batch / replicas, settings.micro_batch,
          *settings.seq_len, replicas};
}

void check_experts(const Settings& settings) {
  const Mesh& mesh = settings.mesh;
  if (int64_t{mesh.dp} * mesh.cp % mesh.ep == 0) return;
  throw Diagnostic(settings.span_of("mesh.ep"),
                   "`mesh.ep` is {}, which doesn't divide `dp * cp`, {}", mesh.ep,
                   int64_t{mesh.dp} * mesh.cp)
      .note("it shares the experts out among those ranks, and adds none");
}

void check_mesh(const Settings& settings) {
  check_experts(settings);
  const double ranks =
      1.0 * settings.mesh.dp * settings.mesh.cp * settings.mesh.tp * settings.mesh.pp;
  if (ranks <= Settings::max_mesh_ranks) return;
  throw Diagnostic(settings.span_of("mesh.dp", "mesh.tp"),
                   "the mesh has {:.0f} ranks, and the limit is {}", ranks,
                   Settings::max_mesh_ranks);
}

// At both ends, where a wrong rate most often shows, so that a run doesn't stop near its end.
void check_scalars(Evaluator& evaluator, const Prepared& prepared) {
  const std::optional<int64_t> steps = prepared.settings.steps;
  if (!steps) return;
  std::vector<float> scalars;
  const auto check = [&](int64_t step) {
    learning_rate(evaluator, prepared.settings, step);
    prepared.scalars.compute(
        evaluator, step, [&](size_t /*weight*/) { return step; }, scalars);
  };
  constexpr int64_t first_steps = 100;
  for (int64_t step = 1; step <= std::min(*steps, first_steps); ++step) check(step);
  check(*steps);
}

int choose_threads(const Target& target, int ranks) {
  if (target.machine.device() == DeviceKind::cuda) return 1;
  return target.threads.value_or(std::max(target.machine.cores / ranks, 1));
}

// All but the orders of jobs, which take the evaluator.
Request read_request(const Program& program, const Settings& settings, const Target& target) {
  Strategy strategy{.batch = read_batch(settings),
                    .clip_norm = settings.clip_norm,
                    .whole_logits = settings.whole_logits,
                    .mesh_span = settings.span_of("mesh.tp", "model"),
                    .cp_span = settings.span_of("mesh.cp"),
                    .ep_span = settings.span_of("mesh.ep"),
                    .layers_span = settings.span_of("pipeline.layers"),
                    .recompute = program.recompute.value_or(std::vector<EachRule>{}),
                    .evaluates = settings.validation != nullptr,
                    .threads = choose_threads(target, settings.mesh.ranks()),
                    .memory_bytes = memory_of_each(settings, target.machine, settings.mesh),
                    .host_memory_bytes = host_memory_of_each(settings, target.machine),
                    .span = settings.span_of("model")};
  const auto* rule = std::get_if<LayerRule>(&settings.layers);
  if (!rule) strategy.stage_sizes = std::get<StageSizes>(settings.layers);
  return {.strategy = std::move(strategy),
          .balance = rule && *rule == LayerRule::balanced && settings.mesh.pp > 1,
          .fit = program.fit,
          .split_backward = settings.splits()};
}

// Asks the schedule for each rank's jobs.
Pipeline read_pipeline(Evaluator& evaluator, const Settings& settings, const Object& schedule,
                       int64_t microbatches) {
  const int stages = settings.mesh.pp * settings.chunks;
  if (stages > Settings::max_stages) {
    throw Diagnostic(settings.span_of("pipeline.chunks"),
                     "there would be {} stages, and the limit is {}", stages, Settings::max_stages);
  }
  if (stages * microbatches > Settings::max_forward_jobs) {
    throw Diagnostic(settings.span_of("train.global_batch"), "the step is too large to plan")
        .note(fmt::format("{} stages times {} microbatches is past the limit of {}", stages,
                          microbatches, Settings::max_forward_jobs));
  }
  const auto* counts = std::get_if<StageSizes>(&settings.layers);
  if (counts && std::ssize(*counts) != stages) {
    throw Diagnostic(settings.span_of("pipeline.layers"),
                     "`pipeline.layers` has {} counts, but there are {} stages", counts->size(),
                     stages)
        .note(fmt::format("`mesh.pp` is {} and `pipeline.chunks` is {}", settings.mesh.pp,
                          settings.chunks));
  }

  const Span& span = settings.span_of("pipeline.schedule", "mesh.pp");
  Pipeline pipeline{.order = Order(settings.mesh.pp),
                    .chunks = settings.chunks,
                    .microbatches = static_cast<int>(microbatches)};
  for (int rank = 0; rank < settings.mesh.pp; ++rank) {
    const auto budget = evaluator.fresh_budget();
    const Object listed = evaluator.call_with(
        schedule, {rank, settings.mesh.pp, settings.chunks, microbatches}, span);
    const List* jobs = listed.as<List>();
    if (!jobs)
      throw Diagnostic(span, "a schedule returns a list of jobs, but this one returned {}",
                       listed.kind());
    for (const Object& job : jobs->items) {
      if (!job.as<Job>()) {
        throw Diagnostic(span, "the schedule of rank {} lists {}, which is not a job", rank,
                         describe(job, 60))
            .help("jobs are made by `F`, `B`, `I` and `W`");
      }
      // That many already repeat a job, which the check below names.
      if (std::ssize(pipeline.order[rank]) > 3 * microbatches * stages) break;
      pipeline.order[rank].push_back(*job.as<Job>());
    }
  }
  check_pipeline(pipeline, settings.deterministic, span);
  return pipeline;
}

void prepare_search(Evaluator& evaluator, const Settings& settings, Request& request) {
  const Strategy& strategy = request.strategy;
  const int microbatches = strategy.pipeline.microbatches;
  const Object patterns = evaluator.call_with(evaluator.globals.at("search_patterns"),
                                              {settings.chunks}, strategy.span);
  for (const Object& pattern : patterns.as<List>()->items) {
    request.patterns.push_back(read_pipeline(evaluator, settings, pattern, microbatches).order);
  }
  // A small step needs far less than a large one can use.
  constexpr int64_t effort_of_a_job = 300'000;
  request.search_effort = std::min(default_search_effort * 2 / 5,
                                   effort_of_a_job * strategy.pipeline.stages() * microbatches);
}

// ppl's own tests set the variable. No one else pays for the checks.
PassObserver choose_observer(const Target& target) {
  if (std::getenv("PPL_CHECK_GRAPHS") == nullptr) return target.after_pass;
  return [next = target.after_pass](std::string_view pass, const Graph& graph) {
    check_graph(graph, pass);
    if (next) next(pass, graph);
  };
}

Diagnostic too_large(const Prepared& prepared, size_t rank) {
  const RankUsage& usage = prepared.compiled.assembly.ranks[rank];
  const Memory& memory = usage.memory;
  const bool mostly_activations = 2 * memory.activations > memory.peak();
  const Settings& settings = prepared.settings;
  Diagnostic error =
      Diagnostic(settings.span_of("cluster.memory", "model"),
                 "the plan doesn't fit in memory: rank {} needs {} ({} bytes), but has {}", rank,
                 format_bytes(memory.peak()), memory.peak(),
                 format_bytes(prepared.compiled.memory_bytes))
          .note(fmt::format("weights take {}, gradients {}, the optimizer {}, and workspace {}",
                            format_bytes(memory.weights), format_bytes(memory.gradients),
                            format_bytes(memory.optimizer), format_bytes(memory.workspace)))
          .note(fmt::format("activations take {}, and peak during job {}",
                            format_bytes(memory.activations), name_of(usage.peak_job)))
          .help(mostly_activations
                    ? "`recompute` rules or a smaller `train.micro_batch` hold fewer activations"
                : settings.mesh.replicas().size > 1 && settings.mesh.zero < 3
                    ? "a higher `mesh.zero` shards more of this over the replicas"
                    : "more ranks (`mesh.pp` or `mesh.tp`) hold fewer weights each");
  if (settings.describes_cluster()) return error;
  return std::move(error).note(std::string(advice_on_machine));
}

}  // namespace

Prepared prepare(Evaluator& evaluator, const Program& program, const Span& file,
                 const Target& target) {
  const Scoped current(evaluator.program, &program);
  Prepared prepared{.settings = Settings(program, file), .machine = target.machine};
  const Settings& settings = prepared.settings;
  require_model_and_mesh(settings, file);
  Request request = read_request(program, settings, target);
  Strategy& strategy = request.strategy;
  const Object& schedule =
      settings.schedule.is_none() ? evaluator.globals.at("vpp") : settings.schedule;
  strategy.pipeline = read_pipeline(evaluator, settings, schedule, strategy.batch.microbatches);
  if (settings.searches) prepare_search(evaluator, settings, request);

  const Naming naming(*settings.model.as<Instance>(), strategy.span);
  Graph graph = Tracer::trace(evaluator, settings, naming);
  apply_layout(program.layout, naming, strategy.mesh_span, graph);
  if (!program.settings.contains("train.optimizer")) {
    const Object& make = evaluator.globals.at("default_optimizer");
    prepared.settings.set({evaluator.call_with(make, {}, file), &file, "train.optimizer"});
  }
  std::vector<Diagnostic> warnings;
  prepared.scalars = OptimizerScalars::trace(evaluator, prepared.settings, naming, graph, warnings);
  check_scalars(evaluator, prepared);
  prepared.vocabulary = graph.vocabulary;
  strategy.batch.documents = graph.documents;
  prepared.stored = claim_stored_weights(naming, graph);

  prepared.cluster = choose_cluster(evaluator, settings, target.machine);
  const Rates rates(prepared.cluster, settings.mesh, settings.device ? 1 : strategy.threads,
                    settings.precision);
  const CompileOptions options{rates, target.runs ? target.machine : prepared.cluster,
                               target.thoroughness, choose_observer(target)};
  prepared.compiled = choose_plan(std::move(graph), std::move(request), options);
  std::ranges::move(warnings, std::back_inserter(prepared.compiled.warnings));
  return prepared;
}

void require_model_and_mesh(const Settings& settings, const Span& file) {
  if (settings.model.is_none()) {
    throw Diagnostic(file, "the program has no model")
        .help("declare one, as in `model pretrained(\"folder\")`");
  }
  check_mesh(settings);
}

PreparedGeneration prepare_generation(Evaluator& evaluator, Settings settings, int64_t length,
                                      int64_t known_tokens, const Target& target) {
  settings.seq_len = length;
  settings.global_batch = settings.mesh.dp;
  settings.micro_batch = 1;
  settings.isolated = false;
  Strategy strategy = read_request({}, settings, target).strategy;
  strategy.stage_sizes.reset();

  const Naming naming(*settings.model.as<Instance>(), strategy.span);
  Graph graph =
      Tracer::trace(evaluator, settings, naming, fused_attention(evaluator), Tracer::Goal::logits);
  apply_layout(evaluator.program->layout, naming, strategy.mesh_span, graph);
  PreparedGeneration generation;
  Prepared& prepared = generation.prepared;
  prepared = {.settings = settings,
              .machine = target.machine,
              .cluster = target.machine,
              .vocabulary = graph.vocabulary,
              .stored = claim_stored_weights(naming, graph)};

  // With one microbatch no order depends on the times, so any rates will do.
  Machine timed = target.machine;
  timed.speeds = test_machine().speeds;
  const Rates rates(timed, settings.mesh, strategy.threads, settings.precision);
  GenerationPlan plan =
      compile_generation(graph, known_tokens, strategy,
                         {rates, target.machine, target.thoroughness, choose_observer({})});
  prepared.compiled.assembly = std::move(plan.assembly);
  prepared.compiled.memory_bytes = strategy.memory_bytes;
  generation.prefill_tokens = plan.prefill_tokens;
  return generation;
}

void require_fit(const Prepared& prepared) {
  const Assembly& assembly = prepared.compiled.assembly;
  if (!assembly.fits(prepared.compiled.memory_bytes))
    throw too_large(prepared, assembly.fullest_rank());
  require_fit_on_host(prepared);
}

void require_fit_on_host(const Prepared& prepared) {
  if (prepared.compiled.fits_on_host()) return;
  throw Diagnostic(
      prepared.settings.span_of("cluster.host_memory", "train.optimizer_state"),
      "the plan doesn't fit in the host's memory: a rank offloads {}, and has room for {}",
      format_bytes(prepared.compiled.assembly.host_bytes()),
      format_bytes(prepared.compiled.host_memory_bytes))
      .help("offload less, or recompute it; `cluster.host_memory` says what a rank may take");
}

double learning_rate(Evaluator& evaluator, const Settings& settings, int64_t step) {
  KnownRates rates;
  return StepCount{evaluator, step, step, rates}.rate(settings.optimizer.learning_rate, step,
                                                      settings.span_of("train.optimizer"));
}

Diagnostic unset(const Settings& settings, std::string_view key, std::string_view example) {
  const size_t dot = key.find('.');
  return Diagnostic(settings.span_of(key), "`{}` is not set", key)
      .help(
          fmt::format("add `{} {{ {} = {} }}`", key.substr(0, dot), key.substr(dot + 1), example));
}

}  // namespace ppl

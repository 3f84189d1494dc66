#include "interp/driver/prepare.h"

#include <algorithm>

#include "interp/eval/tracer.h"
#include "interp/report/units.h"

namespace ppl {
namespace {

BatchShape read_batch(const Settings& settings) {
  if (!settings.seq_len) throw unset(settings, "data.seq_len", "256");
  if (!settings.global_batch) throw unset(settings, "train.global_batch", "16");
  if (*settings.global_batch % settings.micro_batch != 0) {
    throw Diagnostic(settings.span_of("train.global_batch"),
                     "a `global_batch` of {} doesn't divide into microbatches of {}",
                     *settings.global_batch, settings.micro_batch)
        .also(settings.span_of("train.micro_batch"), "`micro_batch` is set here");
  }
  return {*settings.global_batch / settings.micro_batch, settings.micro_batch, *settings.seq_len};
}

int choose_threads(const Target& target, int ranks) {
  if (target.machine.device() == DeviceKind::cuda) return 1;
  return target.threads.value_or(std::max(target.machine.cores / ranks, 1));
}

// Asks the schedule for each rank's jobs.
Pipeline read_pipeline(Evaluator& evaluator, const Settings& settings, int64_t microbatches) {
  const int stages = settings.ranks * settings.chunks;
  if (stages > Settings::max_stages) {
    throw Diagnostic(settings.span_of("pipeline.chunks"),
                     "there would be {} stages, and the limit is {}", stages, Settings::max_stages);
  }
  if (stages * microbatches > Settings::max_forward_jobs) {
    throw Diagnostic(settings.span_of("train.global_batch"), "the step is too large to plan")
        .note(fmt::format("{} stages times {} microbatches is past the limit of {}", stages,
                          microbatches, Settings::max_forward_jobs));
  }
  const auto* counts = std::get_if<LayerCounts>(&settings.layers);
  if (counts && std::ssize(*counts) != stages) {
    throw Diagnostic(settings.span_of("pipeline.layers"),
                     "`pipeline.layers` has {} counts, but there are {} stages", counts->size(),
                     stages)
        .note(fmt::format("`mesh.pp` is {} and `pipeline.chunks` is {}", settings.ranks,
                          settings.chunks));
  }

  const Span& span = settings.span_of("pipeline.schedule", "mesh.pp");
  const Object& schedule =
      settings.schedule.is_none() ? evaluator.globals.at("vpp") : settings.schedule;
  Pipeline pipeline{.order = Order(settings.ranks),
                    .chunks = settings.chunks,
                    .microbatches = static_cast<int>(microbatches)};
  for (int rank = 0; rank < settings.ranks; ++rank) {
    const auto budget = evaluator.fresh_budget();
    const Object listed =
        evaluator.call_with(schedule, {rank, settings.ranks, settings.chunks, microbatches}, span);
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

// With `tp` at 1 a split leaves its weight whole, but a rule that could never hold is refused.
void check_layout(const std::vector<SplitRule>& rules, const Naming& naming) {
  for (const SplitRule& rule : rules) {
    for (const Label& glob : rule.globs) {
      std::vector<std::string> paths;
      bool matched = false;
      for (const auto& [param, its_paths] : naming.weights) {
        paths.push_back(its_paths.front());
        if (!matches(glob.text, its_paths)) continue;
        matched = true;
        const int64_t axes = std::ssize(param->shape);
        if (rule.axis < -axes || rule.axis >= axes ||
            param->shape[(rule.axis + axes) % axes] % rule.parts != 0) {
          throw Diagnostic(rule.syntax->axis->span,
                           "`{}` has shape {}, which doesn't split along {}{}", paths.back(),
                           describe(param->shape), rule.axis,
                           rule.parts > 1 ? fmt::format(" in {} parts", rule.parts) : "");
        }
      }
      if (!matched)
        throw Diagnostic(glob.span, "\"{}\" matches no weight", glob.text)
            .suggest(glob.text, paths);
    }
  }
}

Diagnostic too_large(const Prepared& prepared, size_t rank) {
  const RankUsage& usage = prepared.compiled.assembly.ranks[rank];
  const Memory& memory = usage.memory;
  const bool mostly_activations = 2 * memory.activations > memory.peak();
  return Diagnostic(prepared.settings.span_of("cluster.memory", "model"),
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
                : "more ranks (`mesh.pp`) hold fewer weights each");
}

}  // namespace

Prepared prepare(Evaluator& evaluator, const Program& program, const Span& file,
                 const Target& target) {
  const Scoped current(evaluator.program, &program);
  Prepared prepared{.settings = Settings(program, file), .machine = target.machine};
  const Settings& settings = prepared.settings;
  if (settings.model.is_none()) {
    throw Diagnostic(file, "the program has no model")
        .help("declare one, as in `model pretrained(\"folder\")`");
  }

  Strategy strategy{
      .batch = read_batch(settings),
      .optimizer = settings.optimizer.adamw,
      .split_backward = settings.split_backward,
      .layers = settings.layers,
      .layers_span = settings.span_of("pipeline.layers"),
      .recompute = program.recompute.value_or(std::vector<EachRule>{}),
      .threads = choose_threads(target, settings.ranks),
      .memory_bytes = settings.memory_bytes.value_or(target.machine.memory_of_each(settings.ranks)),
      .span = settings.span_of("model")};
  strategy.optimizer.clip_norm = settings.clip_norm;
  strategy.pipeline = read_pipeline(evaluator, settings, strategy.batch.microbatches);
  if (settings.steps) learning_rate(evaluator, settings, 1);

  const Naming naming(*settings.model.as<Instance>(), strategy.span);
  check_layout(program.layout, naming);
  for (const Naming::NamedModule& module : naming.modules) {
    if (!module.instance->layout.empty())
      check_layout(module.instance->layout, Naming(*module.instance, strategy.span));
  }

  Graph graph = Tracer::trace(evaluator, settings, naming);
  prepared.vocabulary = graph.vocabulary;
  prepared.stored = claim_stored_weights(naming, graph);
  prepared.compiled = compile(std::move(graph), strategy, target.machine);
  return prepared;
}

void require_fit(const Prepared& prepared) {
  const Assembly& assembly = prepared.compiled.assembly;
  if (assembly.fits(prepared.compiled.memory_bytes)) return;
  const auto fullest = std::ranges::max_element(
      assembly.ranks, {}, [](const RankUsage& rank) { return rank.memory.peak(); });
  throw too_large(prepared, fullest - assembly.ranks.begin());
}

double learning_rate(Evaluator& evaluator, const Settings& settings, int64_t step) {
  const Object& rate = settings.optimizer.learning_rate;
  if (rate.is_number()) return rate.number();
  const Span& span = settings.span_of("train.optimizer");
  const auto budget = evaluator.fresh_budget();
  const Object result = evaluator.call_with(rate, {step}, span);
  if (result.is_number() && result.number() >= 0) return result.number();
  throw Diagnostic(span, "the learning rate of step {} is {}, not a number of at least 0", step,
                   describe(result, 60));
}

Diagnostic unset(const Settings& settings, std::string_view key, std::string_view example) {
  const size_t dot = key.find('.');
  return Diagnostic(settings.span_of(key), "`{}` is not set", key)
      .help(
          fmt::format("add `{} {{ {} = {} }}`", key.substr(0, dot), key.substr(dot + 1), example));
}

}  // namespace ppl

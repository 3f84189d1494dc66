#include "interp/tools/report/plan_record.h"

#include "interp/tools/report/host_bytes.h"
#include "interp/tools/report/layer_range.h"

namespace ppl {
namespace {

List texts(const std::vector<std::string>& strings) {
  return list_of(strings, [](const std::string& text) { return Text(text); });
}

List stages(const Compiled& compiled) {
  const std::vector<int> rank_of = ranks_of_stages(compiled.assembly.pipeline);
  List stages;
  const std::vector<LayerRange> ranges = layer_ranges(compiled);
  for (size_t stage = 0; stage < rank_of.size(); ++stage) {
    List layers;
    for (const int layer : ranges[stage].layers()) layers.add(layer);
    stages.add(Record{{"rank", rank_of[stage]}, {"layers", layers}});
  }
  return stages;
}

List ranks(const Assembly& assembly) {
  List ranks;
  for (size_t rank = 0; rank < assembly.ranks.size(); ++rank) {
    const Memory& memory = assembly.ranks[rank].memory;
    ranks.add(Record{
        {"jobs",
         list_of(assembly.pipeline.order[rank], [](const Job& job) { return Text(name_of(job)); })},
        {"memory", Record{{"peak", memory.peak()},
                          {"weights", memory.weights},
                          {"gradients", memory.gradients},
                          {"optimizer", memory.optimizer},
                          {"activations", memory.activations},
                          {"workspace", memory.workspace},
                          {"host", memory.host}}},
        {"peak_job", Text(name_of(assembly.ranks[rank].peak_job))},
    });
  }
  return ranks;
}

Record stage_cost(const StageCost& cost) {
  return {{"forward_seconds", cost.forward_seconds},
          {"input_seconds", cost.input_seconds},
          {"weight_seconds", cost.weight_seconds},
          {"backward_seconds", cost.seconds(JobKind::backward)},
          {"replay_seconds", cost.replay_seconds},
          {"held_bytes", cost.forward_bytes}};
}

Record collective(const JobCollective& call, const Mesh& mesh) {
  const char kind = static_cast<char>(call.job.kind);
  return {{"name", Text(call.name)},
          {"op", Text(std::string(name_of(call.collective.kind)))},
          {"over", Text(mesh.name_of(call.collective.over))},
          {"stage", call.job.stage},
          {"job", Text(std::string(1, kind))},
          {"replay", call.replay},
          {"bytes", call.bytes}};
}

Record rule_effect(const RuleEffect& effect) {
  return {{"rule", Text(effect.rule)},
          {"kept", texts(effect.kept)},
          {"bytes", effect.held_bytes},
          {"seconds", effect.seconds}};
}

}  // namespace

Record plan_record(const Compiled& compiled) {
  const Mesh& mesh = compiled.assembly.plan.mesh;
  Record sizes{{"dp", mesh.dp}, {"cp", mesh.cp}, {"tp", mesh.tp}, {"pp", mesh.pp}};
  if (compiled.graph.routes > 0) sizes.add("ep", mesh.ep);
  return {
      {"parameters", compiled.parameters},
      {"active_parameters", compiled.active_parameters},
      {"mesh", std::move(sizes)},
      {"microbatches", compiled.assembly.pipeline.microbatches},
      {"step_seconds", compiled.step.seconds},
      {"worst_step_seconds", compiled.worst_step_seconds},
      {"pairs", compiled.assembly.count_pairs()},
      {"step_error", compiled.step.error},
      {"tokens_per_s", compiled.tokens_per_s()},
      {"model_flops", compiled.model_flops},
      {"mfu", compiled.mfu},
      {"bubble", compiled.step.bubble},
      {"exposed_communication_seconds", compiled.step.exposed_seconds},
      {"fits", compiled.fits()},
      {"memory_limit", compiled.memory_bytes},
      {"host_bytes", host_bytes(compiled.assembly.plan.batch)},
      {"host_link_load", compiled.host_link_load()},
      {"kept", texts(compiled.kept)},
      {"recompute", list_of(compiled.recompute, rule_effect)},
      {"collectives", list_of(compiled.collectives,
                              [&](const JobCollective& call) { return collective(call, mesh); })},
      {"warnings", list_of(compiled.warnings,
                           [](const Diagnostic& warning) { return Text(warning.headline); })},
      {"stages", stages(compiled)},
      {"layers_per_stage", list_of(layers_per_stage(compiled), [](double count) { return count; })},
      {"stage_costs", list_of(compiled.costs.stages, stage_cost)},
      {"ranks", ranks(compiled.assembly)}};
}

}  // namespace ppl

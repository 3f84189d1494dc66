#include "interp/report/plan_record.h"

namespace ppl {
namespace {

List texts(const std::vector<std::string>& strings) {
  return list_of(strings, [](const std::string& text) { return Text(text); });
}

List stages(const Compiled& compiled) {
  const std::vector<int> rank_of = ranks_of_stages(compiled.assembly.pipeline);
  List stages;
  int layer = 0;
  for (size_t stage = 0; stage < rank_of.size(); ++stage) {
    List layers;
    for (int i = 0; i < compiled.layers[stage]; ++i) layers.add(layer++);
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
                          {"workspace", memory.workspace}}},
        {"peak_job", Text(name_of(assembly.ranks[rank].peak_job))},
    });
  }
  return ranks;
}

Record rule_effect(const RuleEffect& effect) {
  return {{"rule", Text(effect.rule)},
          {"kept", texts(effect.kept)},
          {"bytes", effect.held_bytes},
          {"seconds", effect.seconds}};
}

}  // namespace

Record plan_record(const Compiled& compiled) {
  return {{"parameters", compiled.parameters},
          {"microbatches", compiled.assembly.pipeline.microbatches},
          {"step_seconds", compiled.step_seconds},
          {"bubble", compiled.bubble},
          {"fits", compiled.assembly.fits(compiled.memory_bytes)},
          {"memory_limit", compiled.memory_bytes},
          {"kept", texts(compiled.kept)},
          {"recompute", list_of(compiled.recompute, rule_effect)},
          {"stages", stages(compiled)},
          {"ranks", ranks(compiled.assembly)}};
}

}  // namespace ppl

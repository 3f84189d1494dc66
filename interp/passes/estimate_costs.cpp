#include "interp/passes/estimate_costs.h"

#include <algorithm>

#include "interp/graph/op.h"
#include "interp/passes/handoffs.h"

namespace ppl {
namespace {

double moved_bytes(const Node& node) {
  if (node.op->bytes) return node.op->bytes(node);
  int64_t bytes = 0;
  for (const Value& input : node.inputs) bytes += input.tensor.bytes();
  for (const Tensor& output : node.outputs) bytes += output.bytes();
  return static_cast<double>(bytes);
}

void charge(StageCost& cost, const Node& node, const Rates& rates) {
  if (node.op->role != Role::compute) return;
  const double seconds =
      rates.seconds(node.op->flops ? node.op->flops(node) : 0, moved_bytes(node));
  (node.part == JobKind::forward ? cost.forward_seconds
   : node.part == JobKind::input ? cost.input_seconds
                                 : cost.weight_seconds) += seconds;
}

}  // namespace

Rates::Rates(const Machine& machine, const Strategy& strategy, DType precision)
    : launch_seconds(machine.launch_seconds), message_seconds(machine.message_seconds) {
  const double cores = std::min<double>(
      strategy.threads, static_cast<double>(machine.cores) / strategy.pipeline.ranks());
  flops_per_s = cores * (precision == DType::bf16 ? machine.bf16_flops : machine.fp32_flops);
  bytes_per_s = cores * machine.streamed_bytes;
}

Costs estimate_costs(const Graph& graph, const Rates& rates, int stages) {
  Costs costs{.stages = std::vector<StageCost>(stages)};
  for (const Node& node : graph.nodes) charge(costs.stages[node.stage], node, rates);

  int64_t message_bytes = 0;
  for (const Handoff& handoff : Handoffs(graph).list) {
    int32_t counted = no_id;
    for (const Part& reader : handoff.readers) {
      StageCost& cost = costs.stages[reader.stage];
      if (reader.stage != handoff.writer.stage)
        message_bytes = std::max(message_bytes, handoff.bytes);
      if (reader.kind == JobKind::weight) cost.weight_bytes += handoff.bytes;
      if (handoff.writer.kind == JobKind::forward && reader.kind != JobKind::forward &&
          reader.stage != counted) {
        cost.forward_bytes += handoff.bytes;
        counted = reader.stage;
      }
    }
  }
  costs.latency_seconds =
      rates.message_seconds + static_cast<double>(message_bytes) / rates.bytes_per_s;
  return costs;
}

std::vector<StageCost> estimate_pieces(const Graph& graph, const Rates& rates) {
  std::vector<StageCost> pieces(graph.layers + 2);
  for (const Node& node : graph.nodes) charge(pieces[node.origin.piece], node, rates);
  return pieces;
}

}  // namespace ppl

#include "interp/tools/driver/model_function.h"

#include "interp/compiler/graph/op.h"
#include "kernels/map.h"
#include "support/fingerprint.h"

namespace ppl {
namespace {

// In a traced graph, those are copies, casts between precisions, and dropout.
bool passes_on_its_input(const Node& node) { return node.op->transparent; }

void add_attributes(const Graph& graph, const Node& node, Fingerprint& hash) {
  if (const WeightUse* use = node.weight_use()) {
    hash.add(graph.weights[use->weight].path());
  } else if (const auto* attention = node.operation_if<kernel::Attention>()) {
    kernel::Attention undropped = *attention;
    undropped.by.mask = {};
    hash.add(undropped);
  } else {
    hash.add(node.attributes);
  }
}

// Each node's hash covers those of its inputs, so neither the order of the ops matters, nor any op
// whose result goes unused.
uint64_t hash_graph(const Graph& graph) {
  std::vector<uint64_t> hashes;
  const auto hash_of = [&](Value value) {
    while (passes_on_its_input(graph.nodes[value.node])) value = graph.nodes[value.node].inputs[0];
    return Fingerprint().add(hashes[value.node]).add(value.output).value();
  };
  for (const Node& node : graph.nodes) {
    Fingerprint hash;
    hash.add(node.op->name);
    add_attributes(graph, node, hash);
    for (const Value& input : node.inputs) hash.add(hash_of(input));
    for (const Tensor& output : node.outputs) hash.add(output.shape);
    hashes.push_back(hash.value());
  }
  return hash_of(graph.means[0].values);
}

}  // namespace

Tracer::StandIns fused_attention(const Evaluator& evaluator) {
  return {
      {evaluator.globals.at("plain_attention").boxed(), evaluator.globals.at("flash_attention")}};
}

std::optional<std::string> hash_function(Evaluator& evaluator, const Object& model,
                                         TracedBatch batch) {
  Settings plain;
  plain.model = model;
  plain.micro_batch = batch.micro_batch;
  plain.seq_len = batch.seq_len;
  try {
    const Naming naming(*model.as<Instance>(), {});
    return fmt::format(
        "{:016x}", hash_graph(Tracer::trace(evaluator, plain, naming, fused_attention(evaluator))));
  } catch (const Diagnostic&) {
    return std::nullopt;
  }
}

}  // namespace ppl

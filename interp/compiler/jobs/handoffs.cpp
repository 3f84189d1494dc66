#include "interp/compiler/jobs/handoffs.h"

#include <algorithm>

#include "interp/compiler/graph/op.h"

namespace ppl {

Handoffs::Handoffs(const Graph& graph) : variants_(graph.variants) {
  for (const Node& node : graph.nodes) {
    first_.push_back(indices_.size());
    indices_.resize(indices_.size() + node.outputs.size(), no_id);

    const JobType reader{node.stage, node.job, node.variant};
    for (const Value& input : node.inputs) {
      const Node& source = graph.nodes[input.node];
      const JobType writer{source.stage, source.job, source.variant};
      if (source.op->role != Role::compute || writer == reader) continue;
      int32_t& index = indices_[first_[input.node] + input.output];
      if (index == no_id) {
        index = static_cast<int32_t>(list.size());
        const bool on_host = source.copies_to_host();
        list.push_back(
            {source.outputs[input.output].bytes(), writer, {}, input.node, input.output, on_host});
      }
      std::vector<JobType>& readers = list[index].readers;
      const auto at = std::ranges::lower_bound(readers, reader);
      if (at == readers.end() || *at != reader) readers.insert(at, reader);
    }
  }
}

}  // namespace ppl

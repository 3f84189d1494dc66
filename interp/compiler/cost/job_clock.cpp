#include "interp/compiler/cost/job_clock.h"

#include "interp/compiler/jobs/offload.h"
#include "interp/compiler/schedule/simulate.h"

namespace ppl {

double JobClock::run(const Graph& graph, NodeId id, double seconds, const Rates& rates) {
  if (!rates.overlaps()) {
    now_ += seconds;
    return seconds;
  }
  const Node& node = graph.nodes[id];
  const double before = now_;
  const NodeId source = node.inputs[0].node;
  const bool by_blocks = reads_by_blocks(node, source, graph.nodes[source]);
  const std::vector<double>* arrivals = nullptr;
  for (const Value& input : node.inputs) {
    const auto ends = ends_.find(input.node);
    if (ends == ends_.end()) continue;
    if (by_blocks && &input == node.inputs.data()) {
      arrivals = &ends->second;
    } else {
      now_ = std::max(now_, ends->second.back());
    }
  }
  if (node.loop != no_id && seconds == 0) return now_ - before;  // It doesn't run.
  if (node.host_copy()) {
    copy(graph, id, seconds);
  } else if (node.collective()) {
    communicate(id, node, by_blocks && source == previous_, seconds / node.turns(), rates);
  } else {
    compute(node, arrivals, seconds / node.turns(), rates);
  }
  previous_ = id;
  return now_ - before;
}

void JobClock::copy(const Graph& graph, NodeId id, double seconds) {
  const Node& node = graph.nodes[id];
  std::erase_if(copies_, [&](NodeId earlier) {
    if (!must_end_before(graph.nodes[earlier], node)) return false;
    now_ = std::max(now_, ends_[earlier].back());
    return true;
  });
  copies_.push_back(id);
  double& link = host_links_[*node.host_copy()];
  ends_[id] = {link = std::max(link, now_) + seconds};
  busy_until_ = std::max(busy_until_, link);
}

void JobClock::compute(const Node& node, const std::vector<double>* arrivals, double seconds,
                       const Rates& rates) {
  block_ends_.clear();
  for (int32_t block = 0; block < node.turns(); ++block) {
    if (arrivals) now_ = std::max(now_, (*arrivals)[block]);
    // Where several links are busy, the first slows the kernel, and the next that longer kernel.
    double slowed = seconds;
    for (const auto& [group, busy_until] : links_) {
      if (busy_until > now_)
        slowed = after_computing(now_, slowed, busy_until, rates.contention(group)) - now_;
    }
    block_ends_.push_back(now_ += slowed);
  }
}

// If it follows the blocks of a product, each starts as its block ends, and slows the next.
void JobClock::communicate(NodeId id, const Node& node, bool follows_blocks, double seconds,
                           const Rates& rates) {
  const MeshAxis group = node.collective()->over;
  double& link = links_[group];
  for (int32_t block = 0; block < node.turns(); ++block) {
    if (follows_blocks && block > 0) {
      const double work = block_ends_[block] - block_ends_[block - 1];
      now_ = after_computing(now_, work, link, rates.contention(group));
    } else if (follows_blocks) {
      now_ = block_ends_[0];
    }
    latest_start_ = std::max({link, now_, latest_start_});
    ends_[id].push_back(link = latest_start_ + seconds);
  }
  busy_until_ = std::max(busy_until_, link);
}

}  // namespace ppl

#include "interp/compiler/jobs/replay.h"

namespace ppl {
namespace {

class Replayer {
 public:
  Replayer(Graph& graph, const std::vector<Mark>& marks)
      : graph_(graph), marks_(marks), clones_(graph.size(), no_id) {}

  void run() {
    for (NodeId id = 0; id < std::ssize(marks_); ++id) {
      Node& node = graph_.nodes[id];
      node.offloaded = marks_[id].offloaded_by != no_id;
      if (node.job != JobKind::forward) {
        const NodeId forward = node.origin.forward;
        redirect_inputs(id, forward == no_id ? no_id : marks_[forward].segment);
      }
      order_.push_back(id);
    }
    graph_.rearrange(order_);
  }

 private:
  void redirect_inputs(NodeId reader, int32_t segment) {
    for (size_t i = 0; i < graph_.nodes[reader].inputs.size(); ++i) {
      const NodeId source = graph_.nodes[reader].inputs[i].node;
      if (marks_[source].drops(graph_.nodes[source], segment) &&
          graph_.nodes[source].stage == graph_.nodes[reader].stage) {
        const NodeId copy = clone(source);
        graph_.nodes[reader].inputs[i].node = copy;
      }
    }
  }

  NodeId clone(NodeId id) {
    if (clones_[id] != no_id) return clones_[id];
    Node copy = graph_.nodes[id];
    copy.job = JobKind::input;
    copy.replay = true;
    clones_[id] = graph_.size();
    graph_.nodes.push_back(std::move(copy));
    redirect_inputs(clones_[id], marks_[id].segment);
    order_.push_back(clones_[id]);
    return clones_[id];
  }

  Graph& graph_;
  const std::vector<Mark>& marks_;
  std::vector<NodeId> clones_;
  std::vector<NodeId> order_;
};

}  // namespace

Graph replay(Graph graph, const std::vector<Mark>& marks) {
  Replayer(graph, marks).run();
  return graph;
}

}  // namespace ppl

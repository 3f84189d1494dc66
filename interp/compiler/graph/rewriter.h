#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "interp/compiler/graph/op.h"

namespace ppl {

// Edits a graph without views, in which only the flow of data orders the nodes, and keeps track of
// who reads what. Nodes keep their ids until finish().
class Rewriter {
 public:
  explicit Rewriter(Graph& graph);

  Graph& graph;

  // A removed node has no op.
  const Node& operator[](NodeId id) const { return graph.nodes[id]; }

  // Once each, and in order.
  std::vector<NodeId> readers(NodeId id, int32_t output = 0) const;
  // The node that reads all of the output, element for element, if nothing else reads any of it.
  // Otherwise no_id.
  NodeId sole_reader(NodeId id, int32_t output = 0) const;

  // Takes in the node that was just appended to the graph. It will run before its first reader.
  NodeId adopt();
  void replace(NodeId id, Node node);
  void set_input(NodeId id, size_t index, Value input);
  void remove(NodeId id);

  // Gives the readers of an output `moved(what they read)` instead.
  void redirect(NodeId id, int32_t output, const auto& moved) {
    for (const NodeId reader : readers(id, output)) {
      for (size_t i = 0; i < graph.nodes[reader].inputs.size(); ++i) {
        const Value& x = graph.nodes[reader].inputs[i];
        if (x.node == id && x.output == output) set_input(reader, i, moved(x));
      }
    }
  }

  // To dense memory that starts where `to` does.
  void move_readers(NodeId id, int32_t output, const Value& to);

  // Replaces the members by one node, at the place of `at`. Each of its outputs is known by the
  // name of its maker, which is a member, or with no makers by all their names.
  void merge(NodeId at, const std::vector<NodeId>& members, const std::vector<NodeId>& makers,
             Node merged);

  // Drops the removed nodes, and moves up any node that would follow one of its readers.
  void finish();

 private:
  // Each node has a list of these. An entry stays when its reader changes.
  struct Read {
    NodeId reader;
    int32_t earlier;
  };

  void note_read(NodeId reader, NodeId source);
  void name_gradient(Node& node) const;

  std::vector<Read> reads_;
  std::vector<int32_t> last_read_;
  std::unordered_map<NodeId, std::string> merged_names_;
  bool has_changed_ = false;
};

bool are_same(const Value& a, const Value& b);

// Whether the node runs that program, and does no more.
bool is_plain(const Node& node, const kernel::Map& map);
bool is_plain_add(const Node& node);

// Whether they run together, so that one kernel can do the work of both.
inline bool in_one_job(const Node& a, const Node& b) {
  return a.stage == b.stage && a.job == b.job && a.replay == b.replay;
}

}  // namespace ppl

#pragma once

#include "interp/compiler/graph/op.h"
#include "runtime/plan/machine.h"

namespace ppl {

// How long one rank takes over its kernels and messages, while no other competes for its cores.
class Rates {
 public:
  // The machine has its speeds.
  Rates(const Machine& machine, const Mesh& mesh, int threads, DType precision);

  // The same rank, if communication took no time.
  Rates with_free_links() const;

  // The same rank, if it got all the rows that the experts of its group can be sent.
  Rates at_worst() const;

  // Of its kernel, its collective or its copy.
  double seconds_of(const Node& node) const;
  // The same for a node of the update, whose operands are in no cache. State on the host comes
  // and goes beside it.
  double update_seconds(const Graph& graph, const Node& node) const;
  // In either direction.
  double host_copy_seconds(double bytes) const;
  // `bytes` are those of the whole: the gathered, the unscattered or the summed tensor.
  double collective_seconds(const Collective& collective, double bytes) const;
  // To the next rank of the pipeline.
  double message_seconds(double bytes) const;

  // A GPU communicates while it computes. On a CPU the same cores do both.
  bool overlaps() const { return overlaps_; }
  // The share of a rank's compute that a group's collective takes while it runs.
  double contention(MeshAxis group) const;
  // The share by which a step's estimate is likely to be off.
  double error() const { return speeds_.error; }
  // By how much all ranks slow down when this many pipeline ranks are busy.
  double crowding(int busy_ranks) const;
  double peak_flops_of_all() const;

 private:
  double seconds_once(const Node& node) const;
  double kernel_seconds(const Node& node) const;
  double grouped_seconds(const Node& node) const;
  double all_to_all_seconds(MeshAxis group, double bytes) const;
  bool crosses_nodes(MeshAxis group) const;
  int members_on_a_node(MeshAxis group) const;
  double share_of_sms(int blocks) const;
  // A GPU's link moves no more than the blocks that serve it can copy.
  double bytes_per_s(double link_bytes_per_s, int blocks) const;

  Mesh mesh_;
  Speeds speeds_;  // Of all the rank's threads.
  DType precision_;
  bool free_links_ = false;
  bool at_worst_ = false;
  int per_node_;
  double full_speed_ranks_;
  bool overlaps_;
};

}  // namespace ppl

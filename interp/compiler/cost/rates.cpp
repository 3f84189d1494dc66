#include "interp/compiler/cost/rates.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ppl {
namespace {

// To wake a rank's other threads for a kernel, and to wait for the last of them.
constexpr double fork_and_join_seconds = 30e-6;

auto flops_in(const Speeds& speeds, DType precision) {
  switch (precision) {
    case DType::bf16: return speeds.bf16;
    case DType::f32:
    case DType::i32: break;
  }
  return speeds.fp32;
}

// What a broadcast repeats comes from a cache.
int64_t distinct_bytes(const Tensor& tensor) {
  int64_t bytes = size_of(tensor.dtype);
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] != 0) bytes *= tensor.shape[axis];
  }
  return bytes;
}

double moved_bytes(const Node& node) {
  if (node.op->bytes) return node.op->bytes(node);
  int64_t bytes = 0;
  for (const Value& input : node.inputs) bytes += distinct_bytes(input.tensor);
  for (const Tensor& output : node.outputs) bytes += output.bytes();
  return static_cast<double>(bytes);
}

}  // namespace

Rates::Rates(const Machine& machine, const Mesh& mesh, int threads, DType precision)
    : mesh_(mesh),
      speeds_(machine.speeds.value()),
      flops_(flops_in(speeds_, precision)),
      per_node_(machine.per_node.value_or(mesh.ranks())),
      overlaps_(machine.device() == DeviceKind::cuda) {
  const double cores = std::min(threads, machine.cores);
  full_speed_ranks_ = machine.cores / cores;
  if (threads > 1) speeds_.launch_seconds += fork_and_join_seconds;
  for (double* rate : {&flops_.peak, &flops_.products, &flops_.attention, &speeds_.bytes_per_s,
                       &speeds_.state_bytes_per_s}) {
    *rate *= cores;
  }
}

Rates Rates::with_free_links() const {
  Rates rates = *this;
  rates.speeds_.within_node =
      rates.speeds_.between_nodes = {std::numeric_limits<double>::infinity(), 0};
  return rates;
}

int64_t collective_bytes(const Node& node) {
  return std::max(node.inputs[0].tensor.bytes(), node.outputs[0].bytes());
}

double Rates::seconds_of(const Node& node) const {
  const Collective* collective = node.collective();
  return collective ? collective_seconds(*collective, static_cast<double>(collective_bytes(node)))
                    : kernel_seconds(node);
}

double Rates::kernel_seconds(const Node& node) const {
  const double flops = flops_of(node);
  return speeds_.launch_seconds + moved_bytes(node) / speeds_.bytes_per_s +
         flops / (node.op->attention ? flops_.attention : flops_.products);
}

double Rates::update_seconds(const Node& node) const {
  if (node.collective() || node.op->flops) return seconds_of(node);
  return speeds_.launch_seconds + moved_bytes(node) / speeds_.state_bytes_per_s;
}

// A ring's bytes and a tree's latency, except that a gather or a scatter visits the nodes in turn.
// A group with several members on a node leaves it through all their adapters.
double Rates::collective_seconds(const Collective& collective, double bytes) const {
  const auto [size, stride] = collective.over;
  const bool sums = collective.kind == Collective::Kind::all_reduce;
  Link link = speeds_.within_node;
  double hops = std::log2(size);
  if (mesh_.ranks() > per_node_ && per_node_ % (size * stride) != 0) {
    const double on_a_node = std::clamp(per_node_ / stride, 1, size);
    link = {std::min(link.bytes_per_s, on_a_node * speeds_.between_nodes.bytes_per_s),
            speeds_.between_nodes.seconds};
    if (!sums) hops = std::max(hops, size / on_a_node - 1);
  }
  return (sums ? 2 : 1) * (link.seconds * hops + bytes * (size - 1) / size / link.bytes_per_s);
}

double Rates::message_seconds(double bytes) const {
  const Link& link = mesh_.ranks() > per_node_ ? speeds_.between_nodes : speeds_.within_node;
  return link.seconds + bytes / link.bytes_per_s;
}

double Rates::crowding(int busy_ranks) const {
  return std::max(busy_ranks * mesh_.peers().size / full_speed_ranks_, 1.0);
}

double Rates::peak_flops_of_all() const {
  return flops_.peak * std::min<double>(mesh_.ranks(), full_speed_ranks_);
}

}  // namespace ppl

#include "interp/compiler/cost/rates.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/products/attention_cost.h"
#include "runtime/plan/nccl_budget.h"

namespace ppl {
namespace {

// To wake a rank's other threads for a kernel, and to wait for the last of them.
constexpr double fork_and_join_seconds = 30e-6;

// For the host to learn that a stream has run dry, and to give it work again.
constexpr double round_trip_seconds = 40e-6;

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

double gpu_attention_seconds(const Node& node, const Speeds& speeds) {
  Kernel kernel{std::get<kernel::Operation>(node.attributes)};
  for (const Value& input : node.inputs) kernel.operands.push_back(input.tensor);
  for (const Value& result : node.results) kernel.operands.push_back(result.tensor);
  if (node.results.empty())
    kernel.operands.insert(kernel.operands.end(), node.outputs.begin(), node.outputs.end());
  const cuda::AttentionCost cost = cuda::attention_cost(kernel, speeds.capability);
  return static_cast<double>(cost.launches) * speeds.launch_seconds +
         (moved_bytes(node) + cost.scratch_bytes) / speeds.bytes_per_s +
         cost.flops / (cost.relative_rate * flops_in(speeds, node.inputs[0].dtype()).attention) +
         cost.scalar_flops / speeds.fp32.peak;
}

// A GPU's SMs take a product's tiles in waves, and on average half of them idle during the last.
// cuBLASLt shares out a deeper sum than this.
double idle_flops(int64_t depth, int sms) {
  constexpr double tile_elements = 128 * 256;
  constexpr int64_t most_depth = 4096;
  return sms * tile_elements * static_cast<double>(std::min(depth, most_depth));
}

}  // namespace

Rates::Rates(const Machine& machine, const Mesh& mesh, int threads, DType precision)
    : mesh_(mesh),
      speeds_(machine.speeds.value()),
      precision_(precision),
      per_node_(machine.per_node.value_or(mesh.ranks())),
      overlaps_(machine.device() == DeviceKind::cuda) {
  const double cores = std::min(threads, machine.cores);
  full_speed_ranks_ = machine.cores / cores;
  if (threads > 1) speeds_.launch_seconds += fork_and_join_seconds;
  for (Speeds::Flops* flops : {&speeds_.fp32, &speeds_.bf16}) {
    for (double* rate : {&flops->peak, &flops->products, &flops->attention}) *rate *= cores;
  }
  speeds_.bytes_per_s *= cores;
  speeds_.state_bytes_per_s *= cores;
}

Rates Rates::with_free_links() const {
  Rates rates = *this;
  rates.free_links_ = true;
  return rates;
}

Rates Rates::at_worst() const {
  Rates rates = *this;
  rates.at_worst_ = true;
  return rates;
}

double Rates::seconds_of(const Node& node) const {
  if (node.round) return 0;
  if (node.loop == no_id) return seconds_once(node);
  return at_worst_ ? node.most_repeats * seconds_once(node) : 0;
}

double Rates::seconds_once(const Node& node) const {
  if (node.counted_route()) return round_trip_seconds;
  if (node.is_grouped()) return grouped_seconds(node);
  if (node.is_all_to_all()) {
    const int64_t room = std::max(node.inputs[0].tensor.bytes(), node.outputs[0].bytes());
    return all_to_all_seconds(node.collective()->over,
                              static_cast<double>(at_worst_ ? room : collective_bytes(node)));
  }
  if (node.host_copy()) return host_copy_seconds(static_cast<double>(node.outputs[0].bytes()));
  const Collective* collective = node.collective();
  if (!collective) return kernel_seconds(node);
  const auto bytes = static_cast<double>(collective_bytes(node));
  return node.turns() * collective_seconds(*collective, bytes / node.turns());
}

double Rates::kernel_seconds(const Node& node) const {
  if (node.op->attention && overlaps_) return gpu_attention_seconds(node, speeds_);
  double bytes = moved_bytes(node);
  double flops = flops_of(node);
  if (node.operation_if<kernel::Matmul>()) {
    bytes += static_cast<double>((node.turns() - 1) * distinct_bytes(node.inputs[1].tensor));
    if (overlaps_)
      flops +=
          std::min(flops, node.turns() * idle_flops(node.inputs[0].shape().back(), speeds_.sms));
  }
  const Speeds::Flops rates = flops_in(speeds_, flops > 0 ? node.inputs[0].dtype() : precision_);
  return node.turns() * speeds_.launch_seconds + bytes / speeds_.bytes_per_s +
         flops / (node.op->attention ? rates.attention : rates.products);
}

// A GPU launches a product for each expert.
double Rates::grouped_seconds(const Node& node) const {
  const auto* gradient = node.operation_if<kernel::GroupedMatmulGrad>();
  const int64_t usual =
      gradient ? gradient->usual_rows : node.operation<kernel::GroupedMatmul>().usual_rows;
  const int64_t rows = at_worst_ ? node.inputs[0].shape()[0] : usual;
  const int64_t experts = (gradient ? node.outputs[0].shape : node.inputs[1].shape())[0];
  const double launches = overlaps_ ? static_cast<double>(experts) : 1;
  double flops = flops_of(node) * static_cast<double>(rows) / static_cast<double>(usual);
  const int64_t depth = gradient ? rows / experts : node.inputs[0].shape()[1];
  if (overlaps_) flops += std::min(flops, launches * idle_flops(depth, speeds_.sms));
  return launches * speeds_.launch_seconds + moved_bytes(node) / speeds_.bytes_per_s +
         flops / flops_in(speeds_, node.inputs[0].dtype()).products;
}

// A rank sends an equal share to each member, over its own adapter to those on other nodes.
double Rates::all_to_all_seconds(MeshAxis group, double bytes) const {
  if (free_links_) return 0;
  const double near = members_on_a_node(group);
  const int blocks = nccl_budget::blocks_of(mesh_, group);
  const auto seconds_to = [&](double members, const Link& link) {
    return members > 0
               ? link.seconds + bytes * members / group.size / bytes_per_s(link.bytes_per_s, blocks)
               : 0;
  };
  // A CPU copies its own share too.
  const double within = seconds_to(overlaps_ ? near - 1 : near, speeds_.within_node);
  return speeds_.launch_seconds +
         std::max(within, seconds_to(group.size - near, speeds_.between_nodes));
}

bool Rates::crosses_nodes(MeshAxis group) const {
  return mesh_.ranks() > per_node_ && per_node_ % (group.size * group.stride) != 0;
}

int Rates::members_on_a_node(MeshAxis group) const {
  return crosses_nodes(group) ? std::clamp(per_node_ / group.stride, 1, group.size) : group.size;
}

double Rates::update_seconds(const Graph& graph, const Node& node) const {
  const double seconds =
      node.collective() || node.op->flops
          ? seconds_of(node)
          : speeds_.launch_seconds + moved_bytes(node) / speeds_.state_bytes_per_s;
  double copying = 0;
  for (const VariableId id : node.stored_in) {
    if (id != no_id && graph.variable(id).on_host)
      copying += host_copy_seconds(static_cast<double>(graph.variable(id).bytes()));
  }
  return overlaps_ ? std::max(seconds, copying) : seconds + 2 * copying;
}

double Rates::host_copy_seconds(double bytes) const {
  if (free_links_) return 0;
  return speeds_.launch_seconds +
         bytes / (overlaps_ ? speeds_.host_bytes_per_s : speeds_.state_bytes_per_s / 2);
}

// On GPUs it is a ring, which leaves a node through the adapters of all its members there. On CPUs
// each member reads from all the others at once.
double Rates::collective_seconds(const Collective& collective, double bytes) const {
  if (free_links_) return 0;
  const int size = collective.over.size;
  const bool crosses = crosses_nodes(collective.over);
  const double on_a_node = members_on_a_node(collective.over);
  const Link& near = speeds_.within_node;
  const Link& far = speeds_.between_nodes;
  const double link =
      crosses ? std::min(near.bytes_per_s, on_a_node * far.bytes_per_s) : near.bytes_per_s;
  const double nodes = size / on_a_node;
  const double latency = overlaps_ ? (nodes - 1) * far.seconds + (size - nodes) * near.seconds
                                   : std::log2(size) * (crosses ? far : near).seconds;
  const double rate = bytes_per_s(link, nccl_budget::blocks_of(mesh_, collective.over));
  const int rounds = collective.kind == Collective::Kind::all_reduce ? 2 : 1;
  return (overlaps_ ? speeds_.launch_seconds + near.seconds : 0) +
         rounds * (latency + bytes * (size - 1) / size / rate);
}

double Rates::message_seconds(double bytes) const {
  if (free_links_) return 0;
  const Link& link = mesh_.ranks() > per_node_ ? speeds_.between_nodes : speeds_.within_node;
  return link.seconds + bytes / bytes_per_s(link.bytes_per_s, nccl_budget::route_blocks);
}

double Rates::share_of_sms(int blocks) const {
  return overlaps_ ? std::min(static_cast<double>(blocks) / speeds_.sms, 1.0) : 1;
}

double Rates::bytes_per_s(double link_bytes_per_s, int blocks) const {
  if (!overlaps_) return link_bytes_per_s;
  return std::min(link_bytes_per_s, share_of_sms(blocks) * speeds_.bytes_per_s);
}

double Rates::contention(MeshAxis group) const {
  return share_of_sms(nccl_budget::blocks_of(mesh_, group));
}

double Rates::crowding(int busy_ranks) const {
  return std::max(busy_ranks * mesh_.peers().size / full_speed_ranks_, 1.0);
}

double Rates::peak_flops_of_all() const {
  return flops_in(speeds_, precision_).peak * std::min<double>(mesh_.ranks(), full_speed_ranks_);
}

}  // namespace ppl

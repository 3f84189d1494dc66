#pragma once

// A computation, as a list of nodes in which each follows its inputs: one microbatch, or a part of
// the step that runs once (see ModelState). It reads, assigns and accumulates variables, and has no
// other effect. It is traced with whole tensors; from `propagate_layouts` on, it has one rank's
// slices of them.

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "interp/compiler/graph/layout.h"
#include "kernels/kernel.h"
#include "runtime/plan/batch_shape.h"
#include "runtime/plan/job.h"
#include "runtime/plan/mesh.h"
#include "support/source.h"

namespace ppl {

struct Op;
struct Fusion;
struct Graph;
struct ModelState;
struct OptimizerRule;

// Indices into the graph's lists.
using NodeId = int32_t;
using ScopeId = int32_t;
using VariableId = int32_t;
using WeightId = VariableId;  // The weights are the first variables.
inline constexpr int32_t no_id = -1;

// One output of a node, and how its reader sees the memory behind it.
struct Value {
  NodeId node = no_id;
  int32_t output = 0;
  Tensor tensor;
  int64_t offset = 0;  // In elements.

  DType dtype() const { return tensor.dtype; }
  const Shape& shape() const { return tensor.shape; }
  int axes() const { return static_cast<int>(tensor.shape.size()); }
  int64_t elements() const { return tensor.elements(); }
};

// A node that has one and also inputs is those weights as one matrix, from the first one's memory
// on.
struct WeightUse {
  WeightId weight = no_id;
  MeshAxis partial;  // The ranks over which this use's gradient must be summed, replicas aside.
};

// What a node needs beside its inputs: its kernel, collective or copy, the axes of a view, the
// leaf that it names, or the route whose counts it shows the host.
struct Attributes : std::variant<std::monostate, kernel::Operation, Collective, Shape, WeightUse,
                                 BatchField, HostCopy, Route> {
  using variant::variant;

  Attributes() = default;
  // Inline, these would double the time to compile a pass, since they have a case for each kernel.
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();
};

// Where a node came from. Gradients and replays inherit it from their forward node.
struct Origin {
  Span span;
  ScopeId scope = no_id;
  // A stage holds whole sublayers. There is one before the first layer, then two for each layer,
  // and one after the last.
  int32_t sublayer = 0;
  NodeId forward = no_id;  // Of a gradient, the node that it belongs to.
  // In a graph that runs once: the variable on whose ranks the node runs. With none, it runs on
  // all.
  VariableId variable = no_id;
  int32_t route = no_route;  // If it works on the rows that a rank's experts take in one round.

  // It is -1 before the first layer, and the count of layers after the last.
  int32_t layer() const { return (sublayer + 1) / 2 - 1; }
  static int32_t first_sublayer(int32_t layer) { return 2 * layer + 1; }
};

struct Node {
  const Op* op = nullptr;
  Attributes attributes;
  std::vector<Value> inputs;
  std::vector<Tensor> outputs;
  std::string name;  // "MODULE_PATH:OP", for the ops that the model wrote.
  Origin origin;

  int32_t stage = 0;
  JobKind job = JobKind::forward;  // In a microbatch: forward, input or weight.
  int32_t variant = 0;             // Which microbatches run it (see Graph::variants).
  bool replay = false;
  bool transient = false;  // The backward pass makes it again, unless a rule keeps it.
  bool offloaded = false;  // What the backward pass needs of its results waits on the host.
  bool of_zero = false;    // It is a collective of weights or their gradients, over the replicas.
  VariableId accumulator = no_id;  // If set, the last output is added to this, and is never read.
  // For each of its first outputs, the variable in whose memory that lies, if any. A node with an
  // accumulator adds to these too.
  std::vector<VariableId> stored_in;
  // If some of its results lie side by side in one output: each result, as a view of its output.
  std::vector<Value> results;
  // A product may have so many equal blocks of rows, and a collective so many of its tensor, each
  // of which it gathers or scatters by itself. If they run in turn, and not in one launch or call,
  // the one can start on the other's first block.
  int32_t blocks = 1;
  bool in_turn = false;
  // Its last input is no operand: the output is added to it in place, or fills in rows of it.
  bool adds_to_input = false;
  bool urgent = false;          // It stays in the I job, since what it reads must not wait for W.
  std::vector<Layout> layouts;  // Of its first outputs, where they are known. For reports.
  std::shared_ptr<const Fusion> fusion;  // If it does the work of several nodes. For reports.

  // Of an `overflow` node, what it runs in each further round (see add_overflow.h). The nodes that
  // take its place in the end have its id as their `loop`.
  std::shared_ptr<const Graph> round;
  NodeId loop = no_id;
  int32_t most_repeats = 0;

  int32_t turns() const { return in_turn ? blocks : 1; }

  // The nodes whose work it does, and the one of those that makes an output: itself, unless fused.
  std::span<const Node> members() const;
  const Node& maker(size_t output) const;

  template <typename Operation>
  const Operation& operation() const {
    return std::get<Operation>(std::get<kernel::Operation>(attributes));
  }

  // These are null for a node of another kind.
  template <typename Operation>
  const Operation* operation_if() const {
    return std::get_if<Operation>(std::get_if<kernel::Operation>(&attributes));
  }
  const WeightUse* weight_use() const { return std::get_if<WeightUse>(&attributes); }
  const Collective* collective() const { return std::get_if<Collective>(&attributes); }
  const HostCopy* host_copy() const { return std::get_if<HostCopy>(&attributes); }

  const Route* counted_route() const { return std::get_if<Route>(&attributes); }
  bool is_all_to_all() const { return collective() && collective()->is_all_to_all(); }
  bool is_grouped() const {
    return operation_if<kernel::GroupedMatmul>() || operation_if<kernel::GroupedMatmulGrad>();
  }
  bool copies_to_host() const { return host_copy() && *host_copy() == HostCopy::offload; }

  // Whether it runs beside the kernels that follow it.
  bool is_asynchronous() const { return collective() || host_copy(); }

  // That the output reads, assigns or adds to; otherwise no_id.
  VariableId variable_of(size_t output) const {
    if (const WeightUse* use = weight_use()) return use->weight;
    return output < stored_in.size() ? stored_in[output] : accumulator;
  }
};

inline bool in_one_pass_of_a_layer(const Node& a, const Node& b) {
  return a.origin.layer() == b.origin.layer() && a.stage == b.stage &&
         (a.job == JobKind::forward) == (b.job == JobKind::forward);
}

// Whether each block of the reader needs only the same block of the node.
inline bool reads_by_blocks(const Node& reader, NodeId id, const Node& node) {
  const Value& x = reader.inputs[0];
  return reader.in_turn && reader.turns() == node.turns() && x.node == id &&
         !reader.collective() != !node.collective() && node.outputs.size() == 1 &&
         x.tensor.is_dense() && x.elements() == node.outputs[0].elements();
}

struct Fusion {
  std::vector<Node> members;   // In order. Each has its name, and none its inputs.
  std::vector<size_t> makers;  // For each output, an index into those.
};

// One call of a module or a named function.
struct Scope {
  ScopeId parent = no_id;
  std::string type;  // "linear", "plain_attention"
  std::string name;  // A module's `let` name: "down_proj"
  std::string path;  // That of the nearest module: "model.layers.0.mlp.down_proj"
  Span call;         // Where it is called.
};

struct Weight {
  std::vector<std::string> paths;  // Several if it is tied. The first is its name.
  Shape shape;
  std::optional<kernel::RandomNormal> initializer;  // None if it is read from a file.
  bool frozen = false;
  std::optional<Split> split;   // It may be over a single rank, where more would split a head.
  Span rule;                    // That splits it.
  bool stacks_experts = false;  // Along its first axis, which `ep` splits.
  MeshAxis experts_over;
  double active_share = 1;  // That one token uses.
  // A buffer is in fp32 and has no gradient. Its optimizer gets the sum of its tallies instead.
  bool is_buffer = false;
  bool in_layer = false;  // Whether one of the model's layers reads it.

  std::shared_ptr<const OptimizerRule> optimizer;  // Unless it is frozen.
  int64_t first_scalar = 0;                        // Of that rule's, among all the host's.

  const std::string& path() const { return paths.front(); }
  Slice slice() const { return split ? split->slice(shape) : Slice{}; }
  // With only the rank's experts, and then with only its slice of those.
  Shape block_shape() const {
    Shape block = shape;
    if (stacks_experts) block[0] /= experts_over.size;
    return block;
  }
  Shape local_shape() const {
    return split ? Layout::of({*split}).local_shape(block_shape()) : block_shape();
  }
};

// A tensor that has one address for the whole run.
struct Variable {
  enum class Kind : uint8_t { weights, gradients, optimizer, workspace };  // For reports.

  std::string name;
  Kind kind = Kind::workspace;
  DType dtype = DType::f32;
  int64_t elements = 1;  // On one rank, with any padding.
  bool on_host = false;  // If so, a job that uses it works on a copy.
  // It is on each rank that uses this variable, or another with this owner. With none, it is on
  // all.
  VariableId owner = no_id;

  Shape shape;        // Of the whole.
  TensorShard shard;  // Which of those elements a rank has.
  // Of an accumulator: the groups whose members each have a term of the sum.
  std::vector<MeshAxis> partial;

  // If set, it has no memory of its own. It lies in that variable: from element `offset` on, or if
  // it is sharded, where the rank's shard is.
  VariableId within = no_id;
  int64_t offset = 0;
  // If set, that variable starts where this one ends, so that a product can take both as a matrix.
  VariableId next = no_id;

  bool is_sharded() const { return shard.shards.size > 1; }
  int64_t bytes() const { return elements * size_of(dtype); }
};

// A number for the log: the sum of `values` times `weights`, over all microbatches. If the values
// have one more axis, it is a vector. Generation takes the logits of its one counted token so.
struct Mean {
  std::string name;
  bool per_sample = false;
  std::optional<double> loss_weight;  // If set, the objective has the mean times this.
  Value values;                       // In fp32. Both are gone once views have been folded.
  Value weights;
  int64_t width = 1;
  bool counts_rows = false;  // As in PlannedMean.
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Scope> scopes;
  std::vector<Weight> weights;
  std::vector<Mean> means;  // The loss comes first, then the added losses, and then the metrics.

  // All the later forms of a model share these, and no pass changes them. `differentiate` declares
  // the weights, then an accumulator for each mean, and then those of the gradients.
  std::shared_ptr<const std::vector<Variable>> variables;
  std::shared_ptr<const ModelState> state;

  // Where recompute rules differ between microbatches, the graph has a copy of its nodes for each
  // variant, and this says which each microbatch runs.
  std::vector<int32_t> variants;

  Mesh mesh;
  DType precision = DType::f32;
  bool deterministic = true;
  bool optimizer_on_host = false;
  int32_t layers = 0;
  int32_t routes = 0;
  int64_t micro_batch = 1;
  int64_t vocabulary = 0;                                   // Tokens must be below it.
  int64_t documents = std::numeric_limits<int64_t>::max();  // And a sample's documents below this.

  NodeId size() const { return static_cast<NodeId>(nodes.size()); }

  int32_t sublayers() const { return Origin::first_sublayer(layers) + 1; }

  const Variable& variable(VariableId id) const { return (*variables)[id]; }
  VariableId accumulator_of_mean(size_t mean) const {
    return static_cast<VariableId>(weights.size() + mean);
  }

  DType dtype_of(WeightId weight) const {
    return weights[weight].is_buffer ? DType::f32 : precision;
  }
  // The ranks that have the same part of a weight, and different tokens.
  MeshAxis replicas_of(WeightId weight) const {
    return weights[weight].stacks_experts ? mesh.expert_replicas() : mesh.replicas();
  }
  // A variable that has an element for each of a weight's, and is split as `mesh` says of its kind.
  Variable variable_like(WeightId weight, Variable::Kind kind, DType dtype) const;

  Value output(NodeId node, int32_t index = 0) const {
    return {node, index, nodes[node].outputs[index]};
  }

  // What a node's kernel or collective writes: its outputs, unless it has `results`.
  std::vector<Value> results_of(NodeId node) const;

  // All that a node adds to. An output may go on into its accumulator's `next`.
  std::vector<VariableId> accumulators_of(const Node& node) const;

  // Of the module that a node belongs to.
  std::string_view path_of(const Origin& origin) const {
    return origin.scope == no_id ? std::string_view() : scopes[origin.scope].path;
  }

  // The output in whose memory the value lies, behind any views.
  const Value& base(const Value& value) const;

  bool is_weight(const Value& value) const {
    return nodes[base(value).node].weight_use() != nullptr;
  }

  // The nodes that read each node, once each and in order.
  std::vector<std::vector<NodeId>> readers() const;

  // Whether each node is a trained weight, or passes a gradient to one.
  std::vector<bool> find_trained() const;

  // All but its nodes.
  Graph empty_copy();

  // Appends the nodes of another form of this graph.
  void add_variant(Graph other, int32_t variant);

  // Keeps only the listed nodes, in that order, and renumbers them.
  void rearrange(const std::vector<NodeId>& order);
};

// By their ids, once each.
std::vector<Route> list_routes(const Graph& graph);

// "[2, 256, 64]"
std::string describe(const Shape& shape);

}  // namespace ppl

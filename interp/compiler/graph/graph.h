#pragma once

// One microbatch's computation, as a list of nodes in which each follows its inputs. It is traced
// with whole tensors; from `propagate_layouts` on, it has one rank's slices of them.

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

// Indices into the graph's lists.
using NodeId = int32_t;
using ScopeId = int32_t;
using WeightId = int32_t;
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

struct WeightUse {
  WeightId weight = no_id;
  MeshAxis partial;  // The ranks over which this use's gradient must be summed, replicas aside.
};

// What a node needs beside its inputs: its kernel or collective, the axes of a view, or the leaf
// that it names.
struct Attributes
    : std::variant<std::monostate, kernel::Operation, Collective, Shape, WeightUse, BatchField> {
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
  JobKind part = JobKind::forward;  // Forward, input or weight.
  int32_t variant = 0;              // Which microbatches run it (see Graph::variants).
  bool replay = false;
  bool transient = false;       // The backward pass makes it again, unless a rule keeps it.
  int32_t accumulator = no_id;  // If set, the output is added to this, and nothing reads it.
  bool adds_to_input = false;  // Its last input is no operand: the output is added to it, in place.
  bool urgent = false;         // It stays in the I job, since what it reads must not wait for W.
  std::vector<Layout> layouts;           // Of its first outputs, where they are known. For reports.
  std::shared_ptr<const Fusion> fusion;  // If it does the work of several nodes. For reports.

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
};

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
  std::optional<kernel::Operation> initializer;  // None if it is read from a file.
  bool frozen = false;
  std::optional<Cut> cut;  // It may be over a single rank, where more would split a head.
  Span rule;               // That cuts it.

  const std::string& path() const { return paths.front(); }
  Slice slice() const { return cut ? cut->slice(shape) : Slice{}; }
  Shape local_shape() const { return cut ? Layout::of({*cut}).local_shape(shape) : shape; }
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Scope> scopes;
  std::vector<Weight> weights;
  // The fp32 sums over a step's microbatches: the loss (no_id), and one for each use of a weight.
  std::vector<WeightUse> accumulators;

  // Where recompute rules differ between microbatches, the graph has a copy of its nodes for each
  // variant, and this says which each microbatch runs.
  std::vector<int32_t> variants;

  Mesh mesh;
  DType precision = DType::f32;
  bool deterministic = true;
  int32_t layers = 0;
  int64_t micro_batch = 1;
  int64_t vocabulary = 0;                                   // Tokens must be below it.
  int64_t documents = std::numeric_limits<int64_t>::max();  // And a sample's documents below this.

  // The loss is the sum of their products, over all microbatches.
  Value token_losses;
  Value token_weights;

  NodeId size() const { return static_cast<NodeId>(nodes.size()); }

  int32_t sublayers() const { return Origin::first_sublayer(layers) + 1; }

  Value output(NodeId node, int32_t index = 0) const {
    return {node, index, nodes[node].outputs[index]};
  }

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

  // Appends the nodes of another form of this graph.
  void add_variant(Graph other, int32_t variant);

  // Keeps only the listed nodes, in that order, and renumbers them.
  void rearrange(const std::vector<NodeId>& order);
};

// "[2, 256, 64]"
std::string describe(const Shape& shape);

}  // namespace ppl

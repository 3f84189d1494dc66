// The checker passes every graph that the passes make. Here it gets graphs with a planted fault.

#include "interp/compiler/graph/check_graph.h"

#include <algorithm>
#include <map>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/graph/op.h"
#include "interp/tools/driver/session.h"
#include "tests/catch.h"

namespace ppl {
namespace {

constexpr const char* program = R"(
  model llama(layers = 4, dim = 8, heads = 2, ffn = 8, vocab = 10)
  mesh { pp = 2; tp = 2 }
  pipeline { schedule = gpipe; layers = even }
  recompute { each mlp where microbatch == 0 }
  data { seq_len = 4 }
  train { global_batch = 2 }
)";

using Graphs = std::map<std::string, Graph, std::less<>>;

// By pass.
const Graphs& sound_graphs() {
  static const Graphs graphs = [] {
    Graphs seen;
    Target target{test_machine()};
    target.after_pass = [&](std::string_view pass, const Graph& graph) {
      seen.emplace(pass, graph);
      if (graph.state) seen.emplace("update", graph.state->update);
    };
    Session session(target);
    session.script.load(make_source({.name = "sound.ppl", .text = program}));
    session.prepare();
    return seen;
  }();
  return graphs;
}

Node& first(Graph& graph, const std::function<bool(const Node&)>& is_wanted) {
  const auto found = std::ranges::find_if(graph.nodes, is_wanted);
  REQUIRE(found != graph.nodes.end());
  return *found;
}

Node& first(Graph& graph, std::string_view op) {
  return first(graph, [&](const Node& node) { return node.op->name == op; });
}

Node& first(Graph& graph, JobKind part, int32_t stage) {
  return first(graph, [&](const Node& node) {
    return node.op->role == Role::compute && node.job == part && node.stage == stage;
  });
}

Node& first_gradient_sum(Graph& graph) {
  return first(graph, [&](const Node& node) {
    return node.accumulator != no_id && graph.variable(node.accumulator).owner != no_id;
  });
}

struct Fault {
  std::string complaint;
  void (*plant)(Graph& graph);
};

void check_faults(const std::string& pass, const std::vector<Fault>& faults) {
  for (const Fault& fault : faults) {
    Graph graph = sound_graphs().at(pass);
    fault.plant(graph);
    CHECK_THROWS_WITH(check_graph(graph, pass),
                      testing::contains("after " + pass) && testing::contains(fault.complaint));
  }
}

TEST_CASE("the graph checker passes what each pass makes") {
  CHECK(sound_graphs().size() >= 12);
  for (const auto& [pass, graph] : sound_graphs()) CHECK_NOTHROW(check_graph(graph, pass));
}

TEST_CASE("the graph checker finds faults in values") {
  check_faults(
      "propagate_layouts",
      {{"(matmul) reads a node that doesn't precede it",
        [](Graph& g) { first(g, "matmul").inputs[0].node = g.size() - 1; }},
       {"an output that doesn't exist", [](Graph& g) { first(g, "matmul").inputs[0].output = 1; }},
       {"reads outside a tensor", [](Graph& g) { first(g, "matmul").inputs[0].offset = 1; }},
       {"reads outside a tensor",
        [](Graph& g) { ++first(g, "matmul").inputs[1].tensor.strides[0]; }},
       {"as another dtype", [](Graph& g) { first(g, "add").inputs[0].tensor.dtype = DType::bf16; }},
       {"a malformed view", [](Graph& g) { first(g, "add").inputs[0].tensor.strides.clear(); }},
       {"output that isn't dense", [](Graph& g) { ++first(g, "add").outputs[0].strides[1]; }},
       {"different shapes", [](Graph& g) { --first(g, "add").inputs[0].tensor.shape[1]; }},
       {"don't multiply", [](Graph& g) { --first(g, "matmul").inputs[1].tensor.shape[0]; }},
       {"operand that isn't dense",
        [](Graph& g) { first(g, "rms_norm").inputs[0].tensor.strides[1] = 0; }},
       {"has no kernel", [](Graph& g) { first(g, "add").attributes = {}; }},
       {"no axis of the mesh",
        [](Graph& g) { std::get<Collective>(first(g, "all_reduce").attributes).over.size = 3; }},
       {"don't suit its group",
        [](Graph& g) {
          std::get<Collective>(first(g, "all_reduce").attributes).kind =
              Collective::Kind::all_gather;
        }},
       {"no sublayer", [](Graph& g) { first(g, "add").origin.sublayer = g.sublayers(); }},
       {"lacks an fp32 value", [](Graph& g) { g.means[0].weights.tensor.shape = {1}; }}});
}

TEST_CASE("the graph checker finds faults in weights and accumulators") {
  check_faults(
      "differentiate",
      {{"lacks its weight's shape", [](Graph& g) { g.weights[0].split.reset(); }},
       {"a split that doesn't suit", [](Graph& g) { g.weights[0].split->axis = 2; }},
       {"names no weight", [](Graph& g) { first(g, "weight").attributes = WeightUse{}; }},
       {"of a frozen weight", [](Graph& g) { g.weights[0].frozen = true; }},
       {"add nothing to an accumulator", [](Graph& g) { g.nodes.pop_back(); }},
       {"overwrites its", [](Graph& g) { first_gradient_sum(g).attributes = kernel::Sum{}; }},
       {"lacks its accumulator's size",
        [](Graph& g) { first_gradient_sum(g).accumulator = g.accumulator_of_mean(0); }},
       {"assigns a variable in", [](Graph& g) { first(g, "add").stored_in = {0}; }},
       {"is a view, though", [](Graph& g) { g.means[0].values = {}; }}});
  check_faults("update",
               {{"reads no variable", [](Graph& g) { first(g, "variable").stored_in.clear(); }},
                {"dtype or size", [](Graph& g) { first(g, "sum_squares").stored_in = {0}; }}});
}

TEST_CASE("the graph checker finds faults in stages, parts and variants") {
  using enum JobKind;
  check_faults(
      "split_variants_alike",
      {{"another stage than the rest", [](Graph& g) { first(g, "add").stage = 1; }},
       {"an activation of a later stage",
        [](Graph& g) {
          for (Node& node : g.nodes) node.stage = 1 - node.stage;
        }},
       {"reads the backward pass", [](Graph& g) { first(g, forward, 0).job = input; }},
       {"waits for a W job", [](Graph& g) { first(g, "cross_entropy_grad").job = weight; }},
       {"a replay in the forward pass", [](Graph& g) { first(g, forward, 1).replay = true; }},
       {"is urgent, but in W", [](Graph& g) { first(g, weight, 1).urgent = true; }},
       {"another variant", [](Graph& g) { first(g, "add").variant = 1; }},
       {"another kind of job adds to", [](Graph& g) {
          Node late = first(
              g, [](const Node& node) { return node.accumulator != no_id && node.job == input; });
          late.job = weight;
          g.nodes.push_back(std::move(late));
        }}});
}

}  // namespace
}  // namespace ppl

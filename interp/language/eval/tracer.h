#pragma once

#include <vector>

#include "interp/compiler/graph/batched.h"
#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/naming.h"
#include "interp/language/eval/settings.h"

namespace ppl {

// A tensor of the forward pass that is being traced.
struct Traced final : Boxed {
  std::string_view kind() const override { return "a tensor"; }

  explicit Traced(Batched tensor) : tensor(std::move(tensor)) {}

  Batched tensor;
};

// Of a Traced, a Param or a StepNumber.
bool is_tensor(const Object& object);
Shape shape_of(const Object& tensor);

// A tensor's `shape` as a program gets it, and a shape that a program gives.
List shape_field(const Object& tensor);
Extents extents_of(const Argument& shape);

// Throws a Diagnostic, at the glob, unless it matches one of the weights. `owner` is what has it.
void require_match(const std::vector<Weight>& weights, const Label& glob, std::string_view owner);

// Turns the tensor ops that evaluation meets into a graph.
class Tracer {
 public:
  // Named functions, each with the one to call in its place.
  using StandIns = std::map<const Boxed*, Object>;

  // What a forward pass ends in. The logits are for generation: they are the graph's one mean, and
  // its weights are frozen.
  enum class Goal : uint8_t { loss, logits };

  // One microbatch's forward pass. The graph's weights are those of `naming`, in order.
  static Graph trace(Evaluator& evaluator, const Settings& settings, const Naming& naming,
                     StandIns stand_ins = {}, Goal goal = Goal::loss);

  // For an optimizer's function, which sees no model and computes in fp32.
  explicit Tracer(const Settings& settings) : settings(settings) {}

  // Throws a Diagnostic if no model is being traced.
  static Tracer& of(Evaluator& evaluator, const Span& span);

  // Ops belong to the call of a module or a named function for as long as this lives.
  class Frame {
   public:
    Frame(Tracer& tracer, std::string_view type, const Instance* instance, const Span& call);
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame();

   private:
    Tracer& tracer_;
    ScopeId scope_;
    NodeId first_node_;
    bool is_layer_;
  };

  // The builder, set to add nodes for this place in the program.
  Builder& at(const Span& span);
  Batched tensor(const Argument& argument);

  // What the model's `forward` is given.
  Record batch(const Span& span);

  // Logs the mean of x, which has a value for each token or for each sample.
  void add_mean(const Argument& name, const Argument& x, std::optional<double> loss_weight);

  // Adds x, summed over its tokens, to the buffer's total of the step.
  void tally(const Argument& buffer, const Argument& x);

  const Settings& settings;
  std::optional<ops::OpenRoute> route;  // Whose experts are being called.
  StandIns stand_ins;
  std::optional<Value> isolated_documents;  // The batch's, if attention must keep them apart.

  // Of an optimizer: the StepNumbers that its ops read, and the first rate that it asks for.
  std::vector<Object> scalars;
  Object first_rate;
  std::optional<Shape> stack_of_experts;  // Its weight's shape, if that is one.

 private:
  Tracer(const Settings& settings, const Naming& naming);

  // The batch, and the model's logits for it.
  std::pair<Record, Object> call_model(Evaluator& evaluator);
  void trace_loss(Evaluator& evaluator);
  void trace_logits(Evaluator& evaluator);
  Shape rows() const { return {settings.micro_batch, settings.seq_len.value()}; }
  Batched weight(const Param& param, const Span& span);

  const Naming* naming_ = nullptr;
  Goal goal_ = Goal::loss;
  Graph graph_;
  Builder builder_{graph_};
  std::vector<NodeId> weight_nodes_;
  bool in_layer_ = false;
  const Instance* opener_ = nullptr;  // The module whose call began the latest layer.
  NodeId after_layers_ = 0;           // The first node after the latest layer.
};

}  // namespace ppl

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "interp/language/eval/callable.h"
#include "runtime/checkpoint/widening.h"

namespace ppl {

struct Initializer {
  static constexpr std::string_view name = "an initializer, such as `normal(0.02)`";

  bool random = false;
  float value = 0;                  // The standard deviation if random.
  std::optional<int64_t> zero_row;  // A row that is zeros instead.
};

// A Hugging Face folder or one safetensors file, and the tensors that it should have.
struct WeightSource {
  struct Entry {
    std::vector<std::string> names;  // Several if the weight is tied.
    Shape shape;
    size_t within_expert = 0;  // As in NamedWeight.
  };

  std::filesystem::path path;
  bool is_folder = true;
  Span span;
  std::vector<Entry> entries;
  std::vector<std::string> ignored;  // Globs over the names of other tensors that it may have.
  std::optional<Quantization> quantization;
};

// What `param` returns.
struct Param final : Boxed {
  std::string_view kind() const override { return "a weight"; }

  Shape shape;
  Initializer initializer;
  Span span;
  bool frozen = false;
  bool is_buffer = false;
  Object optimizer;  // A buffer's own, if it has one.

  // If set, it starts as that entry's tensor, and not by its initializer.
  std::shared_ptr<const WeightSource> source;
  size_t entry = 0;

  // If set, this weight decides how it is split, and no layout rule does. For each of its axes,
  // `leader_axes` has the axis of the leader that it goes with, if any.
  Object leader;
  std::vector<std::optional<int64_t>> leader_axes;
};

// The names of a model's parts: the chains of `let` names that lead to them.
struct Naming {
  // Throws a Diagnostic at `span` if the model is too large to name.
  Naming(const Instance& model, Span span);

  struct NamedWeight {
    const Param* param;
    std::vector<std::string> paths;  // Several if it is tied.
    // If it lies in a module that is `stored_apart`, the length of its path's end after that
    // module.
    size_t within_expert = 0;
  };

  struct NamedModule {
    const Instance* instance;
    std::string path;         // The first that leads to it.
    std::string name;         // The last `let` on that path.
    int depth = 0;            // How many modules it lies in.
    bool is_wrapped = false;  // The one that took its place has the same path.
  };

  std::vector<NamedWeight> weights;                // In the order in which they were first bound.
  std::vector<NamedModule> modules;                // Each comes before those in it.
  std::unordered_map<const Boxed*, size_t> index;  // Into either list.

  // Those of the weights, each once.
  std::vector<std::shared_ptr<const WeightSource>> sources() const;

  // An element of a list: a module, or a record or a list of them.
  struct Layer {
    bool named = false;  // Whether the list's name is `layers`.
    std::set<const Instance*> modules;
  };
  using LayerPtr = std::shared_ptr<Layer>;

  // Stages are cut between the elements of the outermost lists, or of those named `layers` if there
  // are any. Each of their modules, with the first element that holds it.
  std::map<const Instance*, LayerPtr> layers;

 private:
  void visit(const Object& object, const std::string& path, const std::string& name,
             const LayerPtr& layer);
  void visit_module(NamedModule module, const LayerPtr& layer);

  Span span_;
  std::map<const Instance*, LayerPtr> listed_;
  bool in_listed_module_ = false;
  int depth_ = 0;
  std::optional<size_t>
      stack_path_;  // The length of that of a module around, which is `stored_apart`.
  std::unordered_map<std::string, const Param*> taken_;
};

// "experts.3.up.weight" for "experts.up.weight": the name under which one expert's part is stored.
std::string name_of_expert(std::string name, size_t within_expert, int64_t expert);

// Whether a shell-style glob matches one of a weight's paths, or that of a module above it.
bool matches(const std::string& glob, const std::vector<std::string>& paths);

}  // namespace ppl

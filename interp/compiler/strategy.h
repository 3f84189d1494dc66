#pragma once

// How a model is to be trained. The spans are where the program said so.

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "interp/compiler/schedule/order.h"
#include "interp/syntax/diagnostic.h"
#include "kernels/kernel.h"
#include "runtime/data/batch.h"

namespace ppl {

struct KeepRule {
  Span span;
  std::optional<int64_t> count;  // Of matches in each segment; all if absent.
  // The chain is after, ops, before. Each word names an op or a module.
  std::vector<Label> after;
  std::vector<Label> ops;
  std::vector<Label> before;
};

// What a `where` condition may ask about an op.
struct Place {
  std::optional<int> layer;
  int stage = 0;
  int rank = 0;
  int microbatch = 0;
};

struct EachRule {
  Span span;
  Label target;
  std::function<bool(const Place&)> condition;  // May be empty.
  std::vector<KeepRule> keeps;
  // Whether the condition mentions these.
  bool asks_rank = false;
  bool asks_microbatch = false;
};

enum class LayerRule : uint8_t { balanced, even };

// For each stage. With Strategy::halves, they count halves of layers.
using LayerCounts = std::vector<int>;

// A search's plans never run, so it neither verifies them nor prices their rules. For a guess it
// needs no fine balance either.
enum class Thoroughness : uint8_t { guess, plan, report };

// Plans compare by this, and the lower is the better: those that fit by their time, and after all
// of them, the others by their memory.
struct Score {
  bool overflows = true;
  double amount = std::numeric_limits<double>::infinity();

  static Score of(double seconds, int64_t peak_bytes, int64_t memory_bytes) {
    if (peak_bytes <= memory_bytes) return {false, seconds};
    return {true, static_cast<double>(peak_bytes)};
  }
  auto operator<=>(const Score&) const = default;
};

struct Graph;

// Sees the graph of the plan that is chosen, after each pass by name. The first is "trace".
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

struct Strategy {
  BatchShape batch;
  kernel::AdamW optimizer;
  bool whole_logits = false;
  Span mesh_span;

  Pipeline pipeline;            // Checked. Under `auto`, it is the first of the patterns.
  std::vector<Order> patterns;  // If there are any, the order is searched for, starting from them.
  int64_t search_effort = 0;
  bool split_backward = false;
  std::variant<LayerRule, LayerCounts> layers;
  bool halves = false;  // Whether a stage may end in the middle of a layer.
  Span layers_span;
  std::vector<EachRule> recompute;
  bool fit = false;  // If so, the rules are searched for.

  bool evaluates = false;  // If so, the plan also has a step of forward jobs alone.

  PassObserver after_pass;  // May be empty.
  Thoroughness thoroughness = Thoroughness::report;
  int threads = 1;           // Of each rank.
  int64_t memory_bytes = 0;  // Of each rank.
  Span span;                 // For what concerns the plan as a whole.
};

}  // namespace ppl

#pragma once

// The ways to recompute one layer, one sublayer or one call outside the layers, each as rules that
// a user could have written.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "interp/compiler/cost/rates.h"
#include "interp/compiler/recompute_rules.h"
#include "interp/compiler/stage_sizes.h"

namespace ppl {

// Of a rule that `fit` writes, and that no file has.
Span span_of_rule(std::string text);

// `keep [1] OP [after OP] [before OP]`
struct KeepWords {
  std::string op;
  std::string after;
  std::string before;
  bool only_first = false;

  auto operator<=>(const KeepWords&) const = default;

  std::string text() const;
  KeepRule rule(const Span& span) const;
};

struct LayerOption {
  std::string target;  // Of its `each`. Without one, nothing is recomputed.
  std::vector<KeepWords> keeps;
  int64_t held_bytes = 0;  // For one microbatch.
  double seconds = 0;      // Of the replays.
};

// What `fit` makes one choice for.
struct Site {
  enum class Kind : uint8_t { layer, first_sublayer, second_sublayer, before_layers, after_layers };

  Kind kind = Kind::layer;
  int layer = 0;
  int stage = 0;
  // The Pareto front of memory and time, from the leanest to the fastest.
  std::vector<LayerOption> options;

  bool is_outside_layers() const { return kind >= Kind::before_layers; }
};

// The options of each site so far, by a text that like sites share.
using KnownOptions = std::map<std::string, std::vector<LayerOption>>;

// Each layer in order, or its two sublayers if a stage ends between them. Then come the calls
// before and after the layers that a rule can single out.
std::vector<Site> list_sites(const Graph& graph, const StageSizes& sizes, const Rates& rates,
                             KnownOptions& known);

// Rules such as people write, for all the layers or for those of the first stage: whole layers,
// with or without their products and attention, and each type of call inside them. Some may match
// nothing.
std::vector<std::vector<EachRule>> list_plain_rules(const Graph& graph);

// Drops each item that another beats in both `held_bytes` and `seconds`, and sorts by the former.
template <typename Item>
void keep_pareto_front(std::vector<Item>& items) {
  std::ranges::stable_sort(
      items, {}, [](const Item& item) { return std::pair(item.held_bytes, item.seconds); });
  std::vector<Item> best;
  for (Item& item : items) {
    if (best.empty() || item.seconds < best.back().seconds * (1 - 1e-9))
      best.push_back(std::move(item));
  }
  items = std::move(best);
}

}  // namespace ppl

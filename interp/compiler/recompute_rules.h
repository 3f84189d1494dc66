#pragma once

// A program's `recompute` block.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "support/diagnostic.h"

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
struct RuleContext {
  std::optional<int> layer;
  int stage = 0;
  int rank = 0;
  int microbatch = 0;
};

// `each`, or `offload`.
struct EachRule {
  Span span;
  Label target;
  std::function<bool(const RuleContext&)> condition;  // May be empty.
  std::vector<KeepRule> keeps;
  // Whether the condition mentions these.
  bool asks_rank = false;
  bool asks_microbatch = false;
  bool offloads = false;  // If so, it recomputes nothing, and has no `keeps`.
};

}  // namespace ppl

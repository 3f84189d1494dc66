#pragma once

#include <cstdint>
#include <vector>

#include "interp/compiler/strategy.h"

namespace ppl {

// A strategy, and which of its choices the program leaves to the searches.
struct Request {
  Strategy strategy;

  bool balance = false;         // The cut of the layers.
  bool fit = false;             // The recompute rules.
  bool split_backward = false;  // When the W jobs run.
  // Under `schedule = auto`, those of stdlib's schedules. The strategy has the first.
  std::vector<Order> patterns;
  int64_t search_effort = 0;

  bool searches_order() const { return !patterns.empty(); }
  bool is_decided() const { return !balance && !fit && !split_backward && !searches_order(); }
};

}  // namespace ppl

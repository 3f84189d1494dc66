#pragma once

// Which keys a query of attention sees. Both devices and the cost model ask here.

#include <algorithm>
#include <cstdint>

#include "kernels/kernel.h"

namespace ppl {

// [first, end)
struct alignas(8) Indices {
  int32_t first, end;

  constexpr bool has(int32_t index) const { return index >= first && index < end; }
};

// The document that a position lies in. `documents` has `seq` numbers, which never fall.
constexpr Indices document_around(const int32_t* documents, int32_t seq, int32_t position) {
  const int64_t own = documents[position];
  const auto first_from = [&](int64_t number, int32_t low, int32_t high) {
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      if (documents[middle] < number) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  return {first_from(own, 0, position), first_from(own + 1, position + 1, seq)};
}

// A query sees an interval of the keys, which is never empty, and a key is seen by an interval of
// the queries. Neither end of either falls from one index to the next, so a block of queries or of
// keys meets all that lies from its first one's start to its last one's end.
class Visibility {
 public:
  constexpr Visibility() = default;
  constexpr Visibility(const kernel::AttentionOptions& by, int64_t queries, int64_t keys,
                       int64_t rank)
      : queries_(narrowed(queries)),
        keys_(narrowed(keys)),
        behind_(narrowed(by.window > 0 ? std::min(by.window, keys) - 1 : keys - 1)),
        ahead_(by.causal ? 0 : behind_),
        first_(narrowed(by.first_query)),
        run_(narrowed(by.queries.over.size > 1 ? by.queries.run : queries)),
        period_(narrowed(by.queries.over.size > 1 ? by.queries.whole : queries)),
        start_(narrowed(by.queries.over.coordinate(rank) * run_)) {}

  constexpr int32_t queries() const { return queries_; }
  constexpr int32_t keys() const { return keys_; }

  // The document of all positions, unless documents are isolated.
  constexpr Indices all() const { return {0, keys_}; }

  // A query that only pads its slice has the last position before that padding.
  constexpr int32_t position_of(int32_t query) const {
    const int32_t row = query < run_ ? 0 : query / run_;
    const int32_t column = std::min(start_ + (query - row * run_), period_ - 1);
    return std::min(first_ + row * period_ + column, keys_ - 1);
  }

  // Both take the document that the position lies in.
  constexpr Indices keys_seen_from(int32_t position, Indices document) const {
    return around(position, behind_, ahead_, document);
  }
  constexpr Indices queries_that_see(int32_t position, Indices document) const {
    const Indices positions = around(position, ahead_, behind_, document);
    return {queries_before(positions.first), queries_before(positions.end)};
  }

  // The keys that the queries see, summed over the queries, if a sample is one document. Each block
  // of so many queries counts all the keys that any of them sees.
  constexpr double area(int32_t block = 1) const {
    double sum = 0;
    for (int64_t first = 0; first < queries_; first += block) {
      const int32_t last = narrowed(std::min<int64_t>(first + block, queries_) - 1);
      sum += keys_seen_from(position_of(last), all()).end -
             keys_seen_from(position_of(narrowed(first)), all()).first;
    }
    return sum * block;
  }

 private:
  static constexpr int32_t narrowed(int64_t n) { return static_cast<int32_t>(n); }

  static constexpr Indices around(int32_t position, int32_t before, int32_t after, Indices bounds) {
    return {std::max(position - before, bounds.first),
            position + std::min(after, bounds.end - 1 - position) + 1};
  }

  // How many queries have a lower position.
  constexpr int32_t queries_before(int32_t position) const {
    if (position >= keys_) return queries_;
    const int32_t own = std::max(position - first_, 0);
    const int32_t row = own < period_ ? 0 : own / period_;
    const int32_t in_row = std::min(std::max(own - row * period_ - start_, 0), +run_);
    return std::min(row * run_ + in_row, +queries_);
  }

  int32_t queries_ = 1, keys_ = 1;
  int32_t behind_ = 0, ahead_ = 0;  // The most positions between a query and a key that it sees.
  // From position `first_` on, the queries are `run_` of each `period_` positions, from `start_`.
  int32_t first_ = 0, run_ = 1, period_ = 1, start_ = 0;
};

// The same area as a formula, with the mask's edges as straight lines: the mean over all ranks'
// queries.
constexpr double mean_keys_seen(const kernel::AttentionOptions& by, int64_t all_keys) {
  const auto keys = static_cast<double>(all_keys);
  const auto window = static_cast<double>(by.window > 0 ? by.window : all_keys);
  if (!by.causal) return keys - (keys - window) * (keys - window) / keys;
  const auto area_before = [&](double end) {
    return end <= window ? end * end / 2 : window * (end - window / 2);
  };
  const auto first = static_cast<double>(by.first_query);
  return (area_before(keys) - area_before(first)) / (keys - first);
}

}  // namespace ppl

#include "interp/compiler/schedule/score.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace ppl {

bool Outcome::is_as_good_as(const Outcome& other, int64_t memory_bytes) const {
  if (std::max(peak_bytes, other.peak_bytes) > memory_bytes)
    return score(memory_bytes) <= other.score(memory_bytes);
  const double tenths = 10 * (static_cast<double>(peak_bytes - other.peak_bytes) /
                              static_cast<double>(other.peak_bytes));
  return seconds <= other.seconds * (1 - least_gain_for_memory * std::clamp(tenths, 0.0, 1.0));
}

size_t choose_outcome(std::span<const Outcome> outcomes, int64_t memory_bytes) {
  std::vector<size_t> near(outcomes.size());
  std::iota(near.begin(), near.end(), 0);
  std::ranges::stable_sort(near, {}, [&](size_t i) {
    return std::pair(outcomes[i].score(memory_bytes), outcomes[i].seconds);
  });
  const Outcome& fastest = outcomes[near.front()];
  if (fastest.peak_bytes > memory_bytes) return near.front();
  std::erase_if(near, [&](size_t i) {
    return outcomes[i].seconds * (1 - least_gain_for_memory) > fastest.seconds;
  });
  return *std::ranges::find_if(near, [&](size_t i) {
    return outcomes[i].peak_bytes <= memory_bytes && std::ranges::all_of(near, [&](size_t other) {
             return outcomes[other].peak_bytes >= outcomes[i].peak_bytes ||
                    outcomes[i].is_as_good_as(outcomes[other], memory_bytes);
           });
  });
}

}  // namespace ppl

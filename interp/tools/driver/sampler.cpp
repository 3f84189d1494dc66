#include "interp/tools/driver/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/philox.h"
#include "support/diagnostic.h"

namespace ppl {

void Sampler::check() const {
  if (!(temperature >= 0) || std::isinf(temperature))
    throw Diagnostic({}, "the temperature is {}, and must be a number of at least 0", temperature);
  if (!(top_p > 0 && top_p <= 1))
    throw Diagnostic({}, "top-p is {}, and must be above 0 and at most 1", top_p);
}

int32_t Sampler::choose(std::span<const float> logits, int64_t position) const {
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](double logit) {
    return std::exp((logit - *likeliest) / temperature);
  });
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (top_p < 1) {
    // Tokens below this come to less than what is cut off, so they need no sorting.
    const double negligible = (1 - top_p) * total / static_cast<double>(tokens.size());
    std::erase_if(tokens, [&](int32_t id) { return weights[id] < negligible; });
    std::ranges::stable_sort(tokens, std::greater{}, [&](int32_t id) { return weights[id]; });
    const double wanted = top_p * std::exchange(total, 0);
    size_t kept = 0;
    while (kept < tokens.size() && total < wanted) total += weights[tokens[kept++]];
    tokens.resize(kept);
  }

  const auto words = random_stream(seed, "generate")(position, 0);
  double left = (words[0] + words[1] * 0x1p-32) * 0x1p-32 * total;
  for (const int32_t id : tokens) {
    if ((left -= weights[id]) < 0) return id;
  }
  return static_cast<int32_t>(likeliest - logits.begin());
}

}  // namespace ppl

#include "runtime/data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ppl {
namespace {

constexpr int fraction_bits = 62;

}  // namespace

Blend::Blend(std::vector<Source> sources)
    : sources_(std::move(sources)),
      shares_(sources_.size()),
      jumps_(sources_.size()),
      masks_(
          std::ranges::any_of(sources_, [](const Source& one) { return one.samples->masks(); })) {
  share_out(0, sources_.size());
}

void Blend::share_out(size_t begin, size_t end) {
  if (end - begin < 2) return;
  const auto weight_until = [&](size_t last) {
    double weight = 0;
    for (size_t i = begin; i < last; ++i) weight += sources_[i].weight;
    return weight;
  };
  const size_t middle = std::midpoint(begin, end);
  shares_[middle] =
      static_cast<uint64_t>(std::ldexp(weight_until(middle) / weight_until(end), fraction_bits));
  share_out(begin, middle);
  share_out(middle, end);
}

int64_t Blend::of_first_half(size_t middle, int64_t samples) const {
  constexpr uint64_t half = uint64_t{1} << (fraction_bits - 1);
  return static_cast<int64_t>((static_cast<__uint128_t>(samples) * shares_[middle] + half) >>
                              fraction_bits);
}

int64_t Blend::place_of(size_t source, int64_t turn) const {
  return turn < jumps_[source].turn ? turn : turn + jumps_[source].shift;
}

void Blend::read(int64_t index, Sample& sample) const {
  size_t begin = 0;
  for (size_t end = sources_.size(); end - begin > 1;) {
    const size_t middle = std::midpoint(begin, end);
    const int64_t before = of_first_half(middle, index);
    const bool in_first = of_first_half(middle, index + 1) > before;
    index = in_first ? before : index - before;
    (in_first ? end : begin) = middle;
  }
  sources_[begin].samples->read(place_of(begin, index), sample);
}

std::optional<int64_t> Blend::epoch() const {
  int64_t all = 0;
  for (const Source& source : sources_) {
    const std::optional<int64_t> own = source.samples->epoch();
    if (!own) return std::nullopt;
    all += *own;
  }
  return all;
}

void Blend::count_turns(size_t begin, size_t end, int64_t samples,
                        std::vector<int64_t>& turns) const {
  if (end - begin == 1) return turns.push_back(samples);
  const size_t middle = std::midpoint(begin, end);
  const int64_t first = of_first_half(middle, samples);
  count_turns(begin, middle, first, turns);
  count_turns(middle, end, samples - first, turns);
}

std::vector<int64_t> Blend::counts_at(int64_t index) const {
  std::vector<int64_t> counts;
  count_turns(0, sources_.size(), index, counts);
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = place_of(i, counts[i]);
  return counts;
}

void Blend::resume(int64_t index, std::span<const int64_t> counts) {
  std::vector<int64_t> turns;
  count_turns(0, sources_.size(), index, turns);
  for (size_t i = 0; i < turns.size(); ++i) jumps_[i] = {turns[i], counts[i] - turns[i]};
}

}  // namespace ppl

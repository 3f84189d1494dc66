#include "runtime/links/routing.h"

#include <algorithm>

namespace ppl {

Routing::Routing(const Route& route, int64_t rank)
    : route_(route),
      own_(static_cast<int>(route.over.coordinate(rank))),
      ends_(route.own_experts()) {
  if (route.over.size > 1) {
    sent_.resize(route.experts + 1);
    received_.resize(route.experts + 1);
    arrives_.resize(route.experts);
  }
  for (int64_t expert = 0; expert < route.own_experts(); ++expert)
    ends_[expert] = static_cast<int32_t>((expert + 1) * route.rows / route.own_experts());
}

void Routing::set_counts(std::span<const int32_t> counts) {
  const int members = route_.over.size;
  const int64_t experts = route_.own_experts();
  int64_t longest = 1;
  for (int receiver = 0; receiver < members; ++receiver) {
    int32_t listed = 0;
    for (int64_t own = 0; own < experts; ++own) {
      const int64_t expert = receiver * experts + own;
      for (int sender = 0; sender < members; ++sender) {
        const int32_t count = counts[sender * route_.experts + expert];
        if (members > 1 && sender == own_) {
          arrives_[expert] = listed;
          sent_[expert + 1] = sent_[expert] + count;
        }
        listed += count;
        if (members > 1 && receiver == own_) received_[own * members + sender + 1] = listed;
      }
      if (receiver == own_) ends_[own] = listed;
    }
    longest = std::max<int64_t>(longest, listed);
  }
  rounds_ = static_cast<int32_t>((longest - 1) / route_.room + 1);
}

Routing::Rows Routing::in_round(int64_t first, int64_t end, int32_t round) const {
  const int64_t low = std::max(first, round * route_.room);
  const int64_t high = std::min(end, (round + 1) * route_.room);
  return {low, std::max<int64_t>(high - low, 0)};
}

Routing::Rows Routing::of_tokens(int member, int64_t expert, int32_t round) const {
  const int64_t i = member * route_.own_experts() + expert;
  const auto [first, count] = in_round(arrives_[i], arrives_[i] + sent_[i + 1] - sent_[i], round);
  return count == 0 ? Rows{} : Rows{sent_[i] + first - arrives_[i], count};
}

Routing::Rows Routing::of_experts(int member, int64_t expert, int32_t round) const {
  const int64_t i = expert * route_.over.size + member;
  const auto [first, count] = in_round(received_[i], received_[i + 1], round);
  return count == 0 ? Rows{} : Rows{first - round * route_.room, count};
}

Routing::Rows Routing::padding(int32_t round) const {
  const int64_t filled = in_round(0, ends_.back(), round).count;
  return {filled, route_.room - filled};
}

}  // namespace ppl

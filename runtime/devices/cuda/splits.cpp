#include "runtime/devices/cuda/splits.h"

#include <algorithm>
#include <array>
#include <span>

namespace ppl::cuda {

std::vector<Share> plan_splits(const Topology& topology, int rank) {
  std::vector<std::vector<Share>> splits;  // Every rank's share of each.
  int link = 1;
  const auto add_to_first_free = [&](std::span<const int> members) {
    const auto is_free = [&](const std::vector<Share>& split) {
      return std::ranges::all_of(members, [&](int in) { return split[in].link == Share::none; });
    };
    auto split = std::ranges::find_if(splits, is_free);
    if (split == splits.end()) split = splits.emplace(split, topology.ranks);
    for (int place = 0; const int member : members) (*split)[member] = {link, place++};
    ++link;
  };
  for (size_t group = 1; group < topology.groups.size(); ++group) {
    add_to_first_free(topology.groups[group]);
  }
  for (const auto& [from, to] : topology.routes) add_to_first_free(std::array{from, to});

  std::vector<Share> shares;
  shares.reserve(splits.size());
  for (const std::vector<Share>& split : splits) shares.push_back(split[rank]);
  return shares;
}

}  // namespace ppl::cuda

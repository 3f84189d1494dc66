#include "runtime/links/ordered_transport.h"

#include "support/diagnostic.h"

namespace ppl {

OrderedTransport::OrderedTransport(Device& device, int rank, const Topology& topology)
    : rank_(rank), memberships_(topology.groups.size()) {
  for (size_t group = 0; group < memberships_.size(); ++group) {
    const std::vector<int>& ranks = topology.groups[group];
    const auto own = std::ranges::find(ranks, rank);
    if (own == ranks.end()) continue;
    const Parts parts{.members = static_cast<int>(ranks.size())};
    memberships_[group] = std::make_unique<Membership>(
        Membership{ranks, static_cast<int>(own - ranks.begin()),
                   device.allocate(parts.members * parts.piece_bytes()), device.make_event()});
  }
}

std::optional<int> OrderedTransport::index_in(int group) const {
  return memberships_[group] ? std::optional(memberships_[group]->index) : std::nullopt;
}

// The group's last call may have been on another stream, and all share its scratch and its links.
void OrderedTransport::collective(Collective::Kind kind, Stream& stream, int group,
                                  const std::byte* from, std::byte* to, int64_t count,
                                  DType dtype) {
  const Membership& own = *memberships_[group];
  const auto size = static_cast<int>(own.members.size());
  const bool in_parts = kind != Collective::Kind::all_reduce;
  const Parts parts{group, size, own.index, in_parts ? count * size : count, dtype};
  stream.wait(*own.last_call);
  switch (kind) {
    case Collective::Kind::all_gather: gather(stream, parts, from, to); break;
    case Collective::Kind::reduce_scatter: sum(stream, parts, from, to); break;
    case Collective::Kind::all_reduce:
      sum(stream, parts, from, to + parts.offset(parts.own));
      gather(stream, parts, to + parts.offset(parts.own), to);
      break;
    case Collective::Kind::to_experts:
    case Collective::Kind::from_experts: throw InternalError("an all-to-all lacks its routing");
  }
  stream.record(*own.last_call);
}

void OrderedTransport::all_to_all(Stream& stream, int group, const AllToAll& call) {
  const Membership& own = *memberships_[group];
  stream.wait(*own.last_call);
  swap_pieces(stream, group, call);
  stream.record(*own.last_call);
}

}  // namespace ppl

#include "runtime/links/ordered_transport.h"

namespace ppl {

OrderedTransport::OrderedTransport(Device& device, int rank, const Topology& topology)
    : rank_(rank), seats_(topology.groups.size()) {
  for (size_t group = 0; group < seats_.size(); ++group) {
    const std::vector<int>& ranks = topology.groups[group];
    const auto own = std::ranges::find(ranks, rank);
    if (own == ranks.end()) continue;
    const Parts parts{.members = static_cast<int>(ranks.size())};
    seats_[group] = std::make_unique<Seat>(
        Seat{ranks, static_cast<int>(own - ranks.begin()),
             device.allocate(parts.members * parts.piece_bytes()), device.make_event()});
  }
}

std::optional<int> OrderedTransport::place_in(int group) const {
  return seats_[group] ? std::optional(seats_[group]->place) : std::nullopt;
}

// The group's last call may have been on another stream, and all share its scratch and its links.
void OrderedTransport::collective(Collective::Kind kind, Stream& stream, int group,
                                  const std::byte* from, std::byte* to, int64_t count,
                                  DType dtype) {
  const Seat& seat = *seats_[group];
  const auto size = static_cast<int>(seat.members.size());
  const bool in_parts = kind != Collective::Kind::all_reduce;
  const Parts parts{group, size, seat.place, in_parts ? count * size : count, dtype};
  stream.wait(*seat.last_call);
  switch (kind) {
    case Collective::Kind::all_gather: gather(stream, parts, from, to); break;
    case Collective::Kind::reduce_scatter: sum(stream, parts, from, to); break;
    case Collective::Kind::all_reduce:
      sum(stream, parts, from, to + parts.offset(parts.own));
      gather(stream, parts, to + parts.offset(parts.own), to);
      break;
  }
  stream.record(*seat.last_call);
}

}  // namespace ppl

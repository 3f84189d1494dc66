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
template <typename Call>
void OrderedTransport::in_turn(Stream& stream, int group, int64_t elements, DType dtype,
                               Call call) {
  const Seat& seat = *seats_[group];
  stream.wait(*seat.last_call);
  call(Parts{group, static_cast<int>(seat.members.size()), seat.place, elements, dtype});
  stream.record(*seat.last_call);
}

void OrderedTransport::all_gather(Stream& stream, int group, const std::byte* from, std::byte* to,
                                  int64_t count, DType dtype) {
  in_turn(stream, group, count * std::ssize(members(group)), dtype,
          [&](const Parts& parts) { gather(stream, parts, from, to); });
}

void OrderedTransport::reduce_scatter(Stream& stream, int group, const std::byte* from,
                                      std::byte* to, int64_t count, DType dtype) {
  in_turn(stream, group, count * std::ssize(members(group)), dtype,
          [&](const Parts& parts) { sum(stream, parts, from, to); });
}

void OrderedTransport::all_reduce(Stream& stream, int group, const std::byte* from, std::byte* to,
                                  int64_t count, DType dtype) {
  in_turn(stream, group, count, dtype, [&](const Parts& parts) {
    std::byte* own = to + parts.offset(parts.own);
    sum(stream, parts, from, own);
    gather(stream, parts, own, to);
  });
}

}  // namespace ppl

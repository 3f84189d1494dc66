#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernel.h"
#include "runtime/plan/mesh.h"

namespace ppl {

// What one rank makes of a route's counts in one microbatch. Every member of the group has the same
// counts, so they agree on each piece that travels, and on the number of rounds.
class Routing {
 public:
  // Rows that follow each other in a buffer.
  struct Rows {
    int64_t first = 0;
    int64_t count = 0;
  };

  // It starts with an equal share of the rows for each expert. Nothing else allocates.
  Routing(const Route& route, int64_t rank);

  // Those of each member, for each expert.
  void set_counts(std::span<const int32_t> counts);

  const Route& route() const { return route_; }
  int32_t rounds() const { return rounds_; }
  RowGroups groups(int32_t round) const { return {ends_.data(), round * route_.room}; }

  // This rank's tokens for an expert of a member, among all its sorted rows.
  Rows of_tokens(int member, int64_t expert, int32_t round) const;
  // A member's tokens for an expert of this rank, within the round's room.
  Rows of_experts(int member, int64_t expert, int32_t round) const;
  // The end of the room, which no token fills in that round.
  Rows padding(int32_t round) const;

 private:
  // Those of these rows of a rank's list that the round takes, counted from the list's start.
  Rows in_round(int64_t first, int64_t end, int32_t round) const;

  Route route_;
  int own_;
  int32_t rounds_ = 1;
  std::vector<int32_t> ends_;  // Of each of this rank's experts, in its list of all it gets.
  // With several members: where each piece starts. The first two have one more entry, for the end.
  std::vector<int32_t> sent_;      // For each expert, among this rank's sorted rows.
  std::vector<int32_t> received_;  // For each own expert and member, in this rank's list.
  std::vector<int32_t> arrives_;   // For each expert, in its rank's list.
};

// One round's rows, on their way to their experts or back. Between two members, pieces pair up by
// their expert. It is small enough to be queued by value.
struct AllToAll {
  struct Piece {
    std::byte* first;
    int64_t bytes;  // May be 0.
  };

  const Routing* routing;
  std::byte* from;
  std::byte* to;
  int64_t row_bytes;
  int32_t round;
  bool returns;

  int64_t pieces() const { return routing->route().own_experts(); }  // For each member.
  Piece sent(int member, int64_t piece) const { return find(from, returns, member, piece); }
  Piece received(int member, int64_t piece) const { return find(to, !returns, member, piece); }

 private:
  Piece find(std::byte* buffer, bool at_experts, int member, int64_t piece) const {
    const auto [first, count] = at_experts ? routing->of_experts(member, piece, round)
                                           : routing->of_tokens(member, piece, round);
    return {buffer + first * row_bytes, count * row_bytes};
  }
};

}  // namespace ppl

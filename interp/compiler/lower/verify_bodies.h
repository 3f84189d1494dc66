#pragma once

// What `verify` checks of bodies by themselves. Each check throws an InternalError.

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "interp/compiler/lower/assemble.h"
#include "support/diagnostic.h"

namespace ppl {

template <typename... Args>
void insist(bool holds, int rank, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  throw InternalError("verify: on rank {}, {}", rank,
                      fmt::format(format, std::forward<Args>(args)...));
}

// Bytes of the arena, or of a slot, that a collective reads or writes.
struct ByteRange {
  Ref start;
  int64_t bytes = 0;

  bool has(const Ref& ref) const {
    return ref.slot == start.slot && ref.offset >= start.offset &&
           ref.offset < start.offset + bytes;
  }
};

ByteRange read_by(const Start& call, const Buffers& tensor);
ByteRange written_by(const Start& call, const Buffers& tensor);

template <typename Visit>
void for_each_operand(const Action& action, Visit visit) {
  if (const auto* launch = std::get_if<Launch>(&action)) {
    std::ranges::for_each(launch->operands, visit);
  } else if (const auto* read = std::get_if<ReadCounts>(&action)) {
    visit(read->from);
  } else if (const auto* call = std::get_if<Start>(&action)) {
    for (const Buffers& tensor : call->tensors)
      std::ranges::for_each(std::array{tensor.from, tensor.to}, visit);
  }
}

void check_temporaries(const std::vector<Footprint>& footprints, int64_t end, int rank);

// Returns whether all have ended when the body does.
bool check_collectives(const Body& body, int rank);

void check_held_until_awaited(const Body& body, const Footprint& footprint, int rank);

struct RoutesOfBody {
  std::set<int32_t> read;    // Those whose counts it reads,
  std::set<int32_t> needed;  // and those whose counts it needs without that.
};

// Proves that each loop may run any number of times: it awaits just what it starts, what it takes
// from before lasts to its end, and nothing that it makes is used after it. All the members of a
// group run it equally often, so to the rest of the step it is one collective that blocks.
RoutesOfBody check_routes(const Body& body, const Footprint& footprint, int rank);

// The jobs of a pair share no temporary and no event.
void check_apart(const RankPlan& plan, const RankUsage& usage, int32_t first_body,
                 int32_t second_body, int rank);

}  // namespace ppl

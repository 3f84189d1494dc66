#include "interp/compiler/lower/verify_bodies.h"

#include <map>

namespace ppl {
namespace {

// Whether the buffer at `ref` is no other's from one action to another. State always is.
bool is_held(const Footprint& footprint, const Ref& ref, Lifetime span) {
  const auto covers = [&](Lifetime own) {
    return own.first <= span.first && span.last <= own.last;
  };
  if (ref.slot != Ref::fixed) return covers(footprint.slots[ref.slot].lifetime);
  return std::ranges::all_of(footprint.temporaries, [&](const Temporary& t) {
    const bool there = t.address <= ref.offset && ref.offset < t.address + t.bytes;
    return !there || t.lifetime.last < span.first || span.last < t.lifetime.first ||
           covers(t.lifetime);
  });
}

void check_loop(const Body& body, const Footprint& footprint, Lifetime loop, int rank) {
  std::set<int32_t> in_flight;
  for (int32_t i = loop.first + 1; i <= loop.last; ++i) {
    const Action& action = body.actions[i];
    const auto* call = std::get_if<Start>(&action);
    const auto* await = std::get_if<Await>(&action);
    if (call) in_flight.insert(call->event);
    insist(call || std::holds_alternative<Launch>(action) ||
               (await && in_flight.erase(await->event) == 1),
           rank, "a loop does what it can't repeat");
  }
  insist(in_flight.empty(), rank, "a collective outlives its loop");
  const auto check = [&](Lifetime own) {
    const bool starts_inside = loop.first < own.first && own.first <= loop.last;
    const bool ends_early = own.first < loop.first && loop.first < own.last && own.last < loop.last;
    insist(!ends_early, rank, "a tensor that a loop reads is given up inside it");
    return starts_inside && own.last > loop.last;
  };
  for (const Temporary& temporary : footprint.temporaries)
    insist(!check(temporary.lifetime), rank, "a tensor that a loop makes is used after it");
  for (const Slot& slot : footprint.slots)
    insist(!check(slot.lifetime) || !slot.written, rank, "a loop makes a tensor for another job");
}

}  // namespace

void check_temporaries(const std::vector<Footprint>& footprints, int64_t end, int rank) {
  for (const Footprint& footprint : footprints) {
    std::vector<const Temporary*> live;
    for (const Temporary& next : footprint.temporaries) {
      std::erase_if(live,
                    [&](const Temporary* t) { return t->lifetime.last < next.lifetime.first; });
      const bool apart = std::ranges::all_of(live, [&](const Temporary* t) {
        return t->address + t->bytes <= next.address || next.address + next.bytes <= t->address;
      });
      insist(apart && next.address + next.bytes <= end, rank,
             "the temporary at {} overlaps a live buffer", next.address);
      live.push_back(&next);
    }
  }
}

ByteRange read_by(const Start& call, const Buffers& tensor) {
  const auto [kind, over] = *call.collective();
  return {tensor.from, tensor.bytes * (kind == Collective::Kind::reduce_scatter ? over.size : 1)};
}

ByteRange written_by(const Start& call, const Buffers& tensor) {
  if (call.host_copy()) return {tensor.to, tensor.bytes};
  const auto [kind, over] = *call.collective();
  return {tensor.to, tensor.bytes * (kind == Collective::Kind::all_gather ? over.size : 1)};
}

bool check_collectives(const Body& body, int rank) {
  std::map<int32_t, const Start*> in_flight;
  for (const Action& action : body.actions) {
    for (const auto& entry : in_flight) {
      for (const Buffers& tensor : entry.second->tensors) {
        const ByteRange result = written_by(*entry.second, tensor);
        for_each_operand(action, [&](const Ref& ref) {
          insist(!result.has(ref), rank, "a collective's result is used before it is awaited");
        });
      }
    }
    if (const auto* call = std::get_if<Start>(&action)) {
      in_flight[call->event] = call;
    } else if (const auto* await = std::get_if<Await>(&action)) {
      insist(in_flight.erase(await->event) == 1, rank, "event {} marks no collective",
             await->event);
    }
  }
  return in_flight.empty();
}

void check_held_until_awaited(const Body& body, const Footprint& footprint, int rank) {
  std::map<int32_t, int32_t> starts;
  for (int32_t i = 0; i < std::ssize(body.actions); ++i) {
    if (const auto* call = std::get_if<Start>(&body.actions[i])) starts[call->event] = i;
    const auto* await = std::get_if<Await>(&body.actions[i]);
    if (!await) continue;
    const Lifetime span{starts.at(await->event), i};
    for (const Buffers& tensor : std::get<Start>(body.actions[span.first]).tensors) {
      insist(is_held(footprint, tensor.from, span) && is_held(footprint, tensor.to, span), rank,
             "a collective's buffer is given up before it is awaited");
    }
  }
}

RoutesOfBody check_routes(const Body& body, const Footprint& footprint, int rank) {
  RoutesOfBody routes;
  const auto need = [&](int32_t route) {
    if (route != no_route && !routes.read.contains(route)) routes.needed.insert(route);
  };
  for (int32_t i = 0; i < std::ssize(body.actions); ++i) {
    const Action& action = body.actions[i];
    if (const auto* read = std::get_if<ReadCounts>(&action)) routes.read.insert(read->route.id);
    if (const auto* launch = std::get_if<Launch>(&action)) need(launch->route);
    if (const auto* call = std::get_if<Start>(&action)) need(call->route);
    if (const auto* repeat = std::get_if<Repeat>(&action)) {
      need(repeat->route);
      check_loop(body, footprint, {i, repeat->end - 1}, rank);
    }
  }
  return routes;
}

void check_apart(const RankPlan& plan, const RankUsage& usage, int32_t first_body,
                 int32_t second_body, int rank) {
  for (const Temporary& a : usage.footprints[first_body].temporaries) {
    for (const Temporary& b : usage.footprints[second_body].temporaries) {
      insist(a.address + a.bytes <= b.address || b.address + b.bytes <= a.address, rank,
             "the jobs of a pair share the temporary at {}", a.address);
    }
  }
  std::map<int32_t, int32_t> owners;
  for (const int32_t body : {first_body, second_body}) {
    for (const Action& action : plan.bodies[body].actions) {
      const auto* call = std::get_if<Start>(&action);
      insist(!call || owners.try_emplace(call->event, body).first->second == body, rank,
             "the jobs of a pair share an event");
    }
  }
}

}  // namespace ppl

#include "interp/compiler/lower/interleave.h"

#include <algorithm>
#include <array>
#include <limits>

#include "support/overloaded.h"

namespace ppl {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

// One job of a pair, in simulated time.
struct Walk {
  Walk(const Body& body, const Footprint& footprint, const Costs& costs)
      : actions(body.actions), seconds(actions.size()), until_call(actions.size() + 1, never) {
    for (size_t i = actions.size(); i-- > 0;) {
      const NodeId node = footprint.nodes[i];
      seconds[i] = node == no_id ? 0 : costs.own_seconds[node];
      const auto* call = std::get_if<Start>(&actions[i]);
      const bool sends_rows = call && call->route != no_route && seconds[i] > 0;
      until_call[i] = sends_rows ? 0 : until_call[i + 1] + (call ? 0 : seconds[i]);
    }
  }

  // When its next action can run.
  double ready() const {
    if (next == std::ssize(actions)) return never;
    const auto* await = std::get_if<Await>(&actions[next]);
    return await ? ends.at(await->event) : 0;
  }

  const std::vector<Action>& actions;
  std::vector<double> seconds;
  std::vector<double> until_call;  // The compute from each action to the next all-to-all.
  std::map<int32_t, double> ends;  // By event.
  int32_t next = 0;
};

// The rank's stream and its links, as JobClock has them.
class PairClock {
 public:
  explicit PairClock(double contention) : contention_(contention) {}

  double now = 0;

  void take_action(Walk& walk) {
    now = std::max(now, walk.ready());
    const double seconds = walk.seconds[walk.next];
    const Action& action = walk.actions[walk.next++];
    if (const auto* repeat = std::get_if<Repeat>(&action)) {
      walk.next = repeat->end;
    } else if (const auto* call = std::get_if<Start>(&action); !call) {
      now = after_computing(now, seconds, busy_until_, contention_);
    } else if (call->host_copy()) {
      double& link = host_links_[*call->host_copy()];
      walk.ends[call->event] = link = std::max(link, now) + seconds;
    } else {
      double& link = links_[call->collective()->over];
      latest_start_ = std::max({link, now, latest_start_});
      walk.ends[call->event] = link = latest_start_ + seconds;
      busy_until_ = std::max(busy_until_, link);
    }
  }

 private:
  double contention_;
  double latest_start_ = 0;
  double busy_until_ = 0;
  std::map<MeshAxis, double> links_;
  std::map<HostCopy, double> host_links_;
};

// The temporaries follow the state.
void relocate(Action& action, int64_t state_bytes, int64_t bytes, int32_t events) {
  const auto move = [&](Ref& ref) {
    if (ref.slot == Ref::fixed && ref.offset >= state_bytes && ref.offset < host_start)
      ref.offset += bytes;
  };
  std::visit(Overloaded{
                 [&](Launch& launch) { std::ranges::for_each(launch.operands, move); },
                 [&](Upload& upload) { move(upload.to); },
                 [&](ReadCounts& read) { move(read.from); },
                 [&](Start& call) {
                   call.event += events;
                   for (Buffers& tensor : call.tensors) {
                     move(tensor.from);
                     move(tensor.to);
                   }
                 },
                 [&](Await& await) { await.event += events; },
                 [](Repeat&) {},
             },
             action);
}

}  // namespace

const Interleaving& Interleavings::of(int32_t first_body, int32_t second_body) {
  const auto [entry, fresh] = known_.try_emplace({first_body, second_body});
  Interleaving& result = entry->second;
  if (!fresh) return result;
  std::array walks{Walk(bodies_.list[first_body], bodies_.footprints[first_body], costs_),
                   Walk(bodies_.list[second_body], bodies_.footprints[second_body], costs_)};
  if (walks[0].actions.empty() || walks[1].actions.empty() ||
      std::min(walks[0].until_call[0], walks[1].until_call[0]) == never) {
    return result;
  }
  PairClock apart(costs_.expert_contention);
  for (Walk walk : walks) {
    while (walk.ready() < never) apart.take_action(walk);
  }
  PairClock clock(costs_.expert_contention);
  const auto urgency = [&](const Walk& walk) {
    return std::pair(std::max(walk.ready(), clock.now), walk.until_call[walk.next]);
  };
  for (int32_t job = 0; std::min(walks[0].ready(), walks[1].ready()) < never;) {
    if (urgency(walks[1 - job]) < urgency(walks[job])) job = 1 - job;
    if (result.pieces.empty() || result.pieces.back().job != job)
      result.pieces.push_back({job, walks[job].next, 0});
    clock.take_action(walks[job]);
    result.pieces.back().end = walks[job].next;
  }
  result.saved_seconds = apart.now - clock.now;
  return result;
}

void move_apart(Bodies& bodies, const std::vector<JobKind>& kinds, int64_t state_bytes) {
  const auto end_of = [&](auto is_wanted) {
    int64_t end = state_bytes;
    for (const auto& [type, body] : bodies.index) {
      if (!is_wanted(type.kind)) continue;
      for (const Temporary& temporary : bodies.footprints[body].temporaries)
        end = std::max(end, temporary.address + temporary.bytes);
    }
    return end;
  };
  const int32_t events = bodies.events;
  bodies.end = end_of([&](JobKind own) { return std::ranges::count(kinds, own) == 0; });
  for (const JobKind kind : kinds) {
    const int64_t shift = bodies.end - state_bytes;
    bodies.end = shift + end_of([&](JobKind own) { return own == kind; });
    for (const auto& [type, body] : bodies.index) {
      if (type.kind != kind) continue;
      for (Action& action : bodies.list[body].actions)
        relocate(action, state_bytes, shift, bodies.events);
      for (Temporary& temporary : bodies.footprints[body].temporaries) temporary.address += shift;
    }
    bodies.events += events;
  }
}

}  // namespace ppl

#include "interp/compiler/lower/verify.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

namespace ppl {
namespace {

template <typename... Args>
void insist(bool holds, int rank, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  throw InternalError("verify: on rank {}, {}", rank,
                      fmt::format(format, std::forward<Args>(args)...));
}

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

bool same_place(const Ref& a, const Ref& b) { return a.slot == b.slot && a.offset == b.offset; }

// Returns the events that are still to be awaited when the body ends.
std::set<int32_t> check_collectives(const Body& body, int rank) {
  std::map<int32_t, const Start*> in_flight;
  const auto check_untouched = [&](const Ref& ref) {
    for (const auto& [event, call] : in_flight) {
      insist(!same_place(ref, call->to), rank,
             "a collective's result is used before it is awaited");
    }
  };
  for (const Action& action : body.actions) {
    if (const auto* launch = std::get_if<Launch>(&action)) {
      std::ranges::for_each(launch->operands, check_untouched);
    } else if (const auto* call = std::get_if<Start>(&action)) {
      std::ranges::for_each(std::array{call->from, call->to}, check_untouched);
      in_flight[call->event] = call;
    } else if (const auto* await = std::get_if<Await>(&action)) {
      insist(in_flight.erase(await->event) == 1, rank, "event {} marks no collective",
             await->event);
    }
  }
  std::set<int32_t> events;
  for (const auto& [event, call] : in_flight) events.insert(event);
  return events;
}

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

void check_held_until_awaited(const Body& body, const Footprint& footprint, int rank) {
  std::map<int32_t, int32_t> starts;
  for (int32_t i = 0; i < std::ssize(body.actions); ++i) {
    if (const auto* call = std::get_if<Start>(&body.actions[i])) starts[call->event] = i;
    const auto* await = std::get_if<Await>(&body.actions[i]);
    if (!await) continue;
    const Lifetime span{starts.at(await->event), i};
    const auto& call = std::get<Start>(body.actions[span.first]);
    insist(is_held(footprint, call.from, span) && is_held(footprint, call.to, span), rank,
           "a collective's buffer is given up before it is awaited");
  }
}

struct Contents {
  int32_t handoff = no_id;
  int32_t microbatch = 0;

  bool operator==(const Contents&) const = default;
};

// One rank, on paper.
class Walker {
 public:
  Walker(const Assembly& assembly, int rank)
      : plan_(assembly.plan.ranks[rank]),
        usage_(assembly.ranks[rank]),
        jobs_(assembly.pipeline.order[rank]),
        handoffs_(assembly.handoffs),
        rank_(rank),
        in_flight_(plan_.events) {
    for (const Body& body : plan_.bodies) left_in_flight_.push_back(check_collectives(body, rank));
    auto body = plan_.bodies.begin();
    for (const auto* footprints : {&usage_.footprints, &usage_.ending.footprints}) {
      for (const Footprint& footprint : *footprints)
        check_held_until_awaited(*body++, footprint, rank);
    }
  }

  // The transfer that the rank waits at, or the job in which the whole pipeline meets, after all
  // that it can do alone. Null at its end.
  const Instruction* advance() {
    for (; next_ < plan_.step.size(); ++next_) {
      const Instruction& instruction = plan_.step[next_];
      if (const auto* job = std::get_if<Run>(&instruction)) {
        if (job->job.kind == JobKind::measure_gradient) return &instruction;
        run(*job);
      } else if (const auto* await = std::get_if<Await>(&instruction)) {
        finish(await->event);
      } else {
        return &instruction;
      }
    }
    return nullptr;
  }

  void meet() { run(std::get<Run>(plan_.step[next_++])); }

  // Tied weights' gradients travel between fixed addresses, and have no contents to follow.
  Contents send(const Start& transfer) {
    const Cell* cell = start(transfer);
    if (!cell) return {};
    insist(!cell->arriving, rank_, "a send reads what is still arriving");
    return cell->contents;
  }

  void receive(const Start& transfer, Contents contents) {
    if (transfer.to.offset >= usage_.slots_start)
      write(transfer.to.offset, transfer.bytes, contents);
    if (Cell* cell = start(transfer)) cell->arriving = true;
  }

  void check_end() const {
    insist(next_ == plan_.step.size(), rank_, "instruction {} waits for ever", next_);
    insist(jobs_done_ == jobs_.size(), rank_, "only {} of {} jobs ran", jobs_done_, jobs_.size());
    insist(std::ranges::count(in_flight_, nullptr) == plan_.events, rank_,
           "a transfer is never awaited");
    std::vector<std::pair<int64_t, int64_t>> extents;
    extents.reserve(cells_.size());
    for (const auto& [address, cell] : cells_) extents.emplace_back(address, address + cell.bytes);
    std::ranges::sort(extents);
    int64_t end = usage_.slots_start;
    for (const auto& [first, last] : extents) {
      insist(first >= end && last <= plan_.workspace, rank_, "the slot at {} overlaps a buffer",
             first);
      end = last;
    }
  }

 private:
  struct Cell {
    Contents contents;
    int64_t bytes = 0;  // The most that it ever held.
    int transfers = 0;
    bool arriving = false;
  };

  void write(int64_t address, int64_t bytes, Contents contents) {
    Cell& cell = cells_[address];
    insist(cell.transfers == 0, rank_, "the slot at {} is written during a transfer", address);
    cell.contents = contents;
    cell.bytes = std::max(cell.bytes, bytes);
  }

  void run(const Run& run) {
    const bool early = run.job.kind == JobKind::replay;
    if (!early && !is_scheduled(run.job.kind)) return run_unscheduled(run);
    const int32_t replay_actions = plan_.bodies[run.body].replay_actions;
    insist(early || std::exchange(replayed_, no_id) == (replay_actions > 0 ? run.body : no_id),
           rank_, "a job and its replays are apart");
    if (early) replayed_ = run.body;
    insist(left_in_flight_[run.body].empty(), rank_, "a collective outlives its job");
    for (const auto& [event, job] : collectives_) {
      insist(job.stage != run.job.stage, rank_, "a job of stage {} runs during its collectives",
             job.stage);
    }
    insist(early || (jobs_done_ < jobs_.size() && jobs_[jobs_done_] == run.job), rank_,
           "job {} is out of turn", jobs_done_);
    if (!early) ++jobs_done_;
    const Footprint& footprint = usage_.footprints[run.body];
    for (const auto [index, last] : footprint.touches) {
      const Slot& slot = footprint.slots[index];
      if (((last ? slot.lifetime.last : slot.lifetime.first) < replay_actions) != early) continue;
      const Contents due{slot.handoff, run.job.microbatch};
      if (slot.written && !last) write(run.slots[index], handoffs_[slot.handoff].bytes, due);
      const Cell& cell = cells_[run.slots[index]];
      if (cell.contents == due && !cell.arriving) continue;
      insist(false, rank_, "{} doesn't find its tensor at {}", name_of(run.job), run.slots[index]);
    }
  }

  void run_unscheduled(const Run& run) {
    const Job& job = run.job;
    for (const int32_t event : left_in_flight_[run.body]) collectives_[event] = job;
    if (job.kind == JobKind::gather_weights) return;
    const bool all_stages = job.kind != JobKind::reduce_gradients;
    const auto adds_gradients = [&](const Job& later) {
      return all_stages || later.stage == job.stage;
    };
    insist(std::ranges::none_of(std::span(jobs_).subspan(jobs_done_), adds_gradients) &&
               (!all_stages ||
                (collectives_.empty() && std::ranges::count(in_flight_, nullptr) == plan_.events)),
           rank_, "`{}` runs before the gradients are whole", name_of(job));
  }

  Cell* start(const Start& transfer) {
    insist(!in_flight_[transfer.event], rank_, "event {} is reused too early", transfer.event);
    in_flight_[transfer.event] = &transfer;
    ++next_;
    if (transfer.to.offset < usage_.slots_start) return nullptr;
    Cell& cell = cells_[transfer.to.offset];
    ++cell.transfers;
    return &cell;
  }

  void finish(int32_t event) {
    if (collectives_.erase(event) == 1) return;
    const Start* transfer = std::exchange(in_flight_[event], nullptr);
    insist(transfer != nullptr, rank_, "event {} is awaited, but marks no transfer", event);
    if (transfer->to.offset < usage_.slots_start) return;
    Cell& cell = cells_[transfer->to.offset];
    --cell.transfers;
    cell.arriving = false;
  }

  const RankPlan& plan_;
  const RankUsage& usage_;
  const std::vector<Job>& jobs_;
  const std::vector<Handoff>& handoffs_;
  int rank_;

  size_t next_ = 0;
  size_t jobs_done_ = 0;
  int32_t replayed_ = no_id;  // The body whose R job has just run.
  std::unordered_map<int64_t, Cell> cells_;
  std::vector<const Start*> in_flight_;            // By event.
  std::vector<std::set<int32_t>> left_in_flight_;  // By each body.
  std::map<int32_t, Job> collectives_;  // Those, by event, with the job that started them.
};

// Lets ranks meet in pairs, until all have ended or wait at something else.
void exchange(std::vector<Walker>& walkers) {
  std::deque<int> awake;
  for (int rank = 0; rank < std::ssize(walkers); ++rank) awake.push_back(rank);
  for (; !awake.empty(); awake.pop_front()) {
    const int rank = awake.front();
    const auto* own = std::get_if<Start>(walkers[rank].advance());
    if (!own) continue;
    const auto [direction, peer] = *own->transfer();
    const auto* other = std::get_if<Start>(walkers[peer].advance());
    if (!other || other->transfer()->peer != rank || other->transfer()->direction == direction)
      continue;
    insist(own->bytes == other->bytes, rank, "a message's two ends differ in size");
    if (direction == Transfer::Direction::send) {
      walkers[peer].receive(*other, walkers[rank].send(*own));
    } else {
      walkers[rank].receive(*own, walkers[peer].send(*other));
    }
    awake.insert(awake.end(), {rank, peer});
  }
}

}  // namespace

void verify(const Assembly& assembly) {
  std::vector<Walker> walkers;
  for (int rank = 0; rank < assembly.pipeline.ranks(); ++rank) {
    const RankUsage& usage = assembly.ranks[rank];
    check_temporaries(usage.footprints, usage.slots_start, rank);
    check_temporaries(usage.ending.footprints, assembly.plan.ranks[rank].workspace, rank);
    walkers.emplace_back(assembly, rank);
  }
  const auto at_meeting = [](Walker& walker) {
    return std::get_if<Run>(walker.advance()) != nullptr;
  };
  for (exchange(walkers); std::ranges::all_of(walkers, at_meeting); exchange(walkers)) {
    std::ranges::for_each(walkers, &Walker::meet);
  }
  std::ranges::for_each(walkers, &Walker::check_end);
}

}  // namespace ppl

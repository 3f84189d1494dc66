#include "interp/compiler/lower/verify.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>
#include "interp/compiler/lower/verify_bodies.h"

namespace ppl {
namespace {

struct Contents {
  int32_t handoff = no_id;
  int32_t microbatch = 0;

  bool operator==(const Contents&) const = default;
};

int64_t address_of(const Start& transfer) { return transfer.tensors[0].to.offset; }

// One rank, on paper.
class Walker {
 public:
  Walker(const Assembly& assembly, int rank)
      : plan_(assembly.plan.ranks[rank]),
        usage_(assembly.ranks[rank]),
        jobs_(assembly.pipeline.order[rank]),
        times_(assembly.timeline.ranks[rank]),
        handoffs_(assembly.handoffs),
        rank_(rank),
        in_flight_(plan_.events) {
    for (const Body& body : plan_.bodies) awaits_all_.push_back(check_collectives(body, rank));
    for (size_t body = 0; body < usage_.footprints.size(); ++body)
      routes_.push_back(check_routes(plan_.bodies[body], usage_.footprints[body], rank));
    // A weight is stale from the start of the step.
    for (const Instruction& instruction : plan_.step) {
      const auto* run = std::get_if<Run>(&instruction);
      if (run && run->job.kind == JobKind::gather_weights) reserve(*run);
    }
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
    if (address_of(transfer) >= usage_.slots_start)
      write(address_of(transfer), transfer.tensors[0].bytes, contents);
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
      if (first >= host_start && end < host_start) end = host_start;
      insist(first >= end &&
                 last <= (end < host_start ? plan_.workspace : host_start + plan_.host_arena_bytes),
             rank_, "the slot at {} overlaps a buffer", first);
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
    if (run.job.kind != JobKind::replay && !is_scheduled(run.job.kind)) return run_unscheduled(run);
    const std::vector<Action>& actions = plan_.bodies[run.body].actions;
    insist(awaits_all_[run.body], rank_, "a collective outlives its job");
    take_turn(run);
    const Footprint& footprint = usage_.footprints[run.body];
    insist(footprint.can_pause_at(run.first), rank_, "{} pauses inside a loop", name_of(run.job));
    if (run.first == 0) {
      for (const int32_t route : routes_[run.body].needed) {
        insist(counted_.contains({route, run.job.microbatch}), rank_,
               "{} follows a route whose counts the host hasn't read", name_of(run.job));
      }
      for (const int32_t route : routes_[run.body].read)
        counted_.emplace(route, run.job.microbatch);
    }

    for (int32_t i = run.first; i < run.end && !reserved_.empty(); ++i) {
      for_each_operand(actions[i], [&](const Ref& ref) {
        const auto after = reserved_.upper_bound(ref.offset);
        if (after == reserved_.begin() || !std::prev(after)->second.first.has(ref)) return;
        insist(false, rank_, "{} uses a tensor of `{}` before that has ended", name_of(run.job),
               name_of(std::prev(after)->second.second));
      });
    }
    for (const auto [index, last] : footprint.touches_within(run.first, run.end)) {
      const Slot& slot = footprint.slots[index];
      const Contents due{slot.handoff, run.job.microbatch};
      if (slot.written && !last) write(run.slots[index], handoffs_[slot.handoff].bytes, due);
      const Cell& cell = cells_[run.slots[index]];
      if (cell.contents == due && !cell.arriving) continue;
      insist(false, rank_, "{} doesn't find its tensor at {}", name_of(run.job), run.slots[index]);
    }
  }

  // Jobs run in the rank's order, each from its first action to its last. The two of a pair may
  // take turns.
  void take_turn(const Run& run) {
    const int64_t size = std::ssize(plan_.bodies[run.body].actions);
    const size_t count = jobs_done_ < jobs_.size() && times_[jobs_done_].paired ? 2 : 1;
    const size_t own = count == 2 && run.job == jobs_[jobs_done_ + 1] ? 1 : 0;
    Job due_job = jobs_done_ < jobs_.size() ? jobs_[jobs_done_ + own] : Job{.stage = no_id};
    if (run.end < size && run.job.kind == JobKind::replay) due_job.kind = JobKind::replay;
    insist(run.job == due_job && run.first == open_[own].next_action && !open_[own].has_ended,
           rank_, "job {} is out of turn", jobs_done_ + own);
    open_[own] = {run.body, run.end, run.end == size};
    if (!open_[0].has_ended || (count == 2 && !open_[1].has_ended)) return;
    if (count == 2 && paired_bodies_.emplace(open_[0].body, open_[1].body).second)
      check_apart(plan_, usage_, open_[0].body, open_[1].body, rank_);
    jobs_done_ += count;
    open_ = {};
  }

  const Start& call_of(const Run& bucket) const {
    return std::get<Start>(plan_.bodies[bucket.body].actions.at(0));
  }

  // Keeps the scheduled jobs from a bucket's weights or gradients.
  void reserve(const Run& bucket) {
    const Start& call = call_of(bucket);
    for (const Buffers& tensor : call.tensors) {
      const bool gathers = bucket.job.kind == JobKind::gather_weights;
      const ByteRange extent = gathers ? written_by(call, tensor) : read_by(call, tensor);
      reserved_[extent.start.offset] = {extent, bucket.job};
    }
  }

  void run_unscheduled(const Run& run) {
    const Job& job = run.job;
    if (runs_beside(job.kind)) {
      buckets_[call_of(run).event] = &run;
      if (job.kind == JobKind::reduce_gradients) reserve(run);
      return;
    }
    insist(jobs_done_ == jobs_.size() && buckets_.empty() && awaits_all_[run.body] &&
               std::ranges::count(in_flight_, nullptr) == plan_.events,
           rank_, "`{}` runs before the gradients are whole", name_of(job));
  }

  Cell* start(const Start& transfer) {
    insist(!in_flight_[transfer.event], rank_, "event {} is reused too early", transfer.event);
    in_flight_[transfer.event] = &transfer;
    ++next_;
    if (address_of(transfer) < usage_.slots_start) return nullptr;
    Cell& cell = cells_[address_of(transfer)];
    ++cell.transfers;
    return &cell;
  }

  void finish(int32_t event) {
    if (const auto bucket = buckets_.extract(event)) {
      if (bucket.mapped()->job.kind != JobKind::gather_weights) return;
      for (const Buffers& tensor : call_of(*bucket.mapped()).tensors)
        reserved_.erase(tensor.to.offset);
      return;
    }
    const Start* transfer = std::exchange(in_flight_[event], nullptr);
    insist(transfer != nullptr, rank_, "event {} is awaited, but marks no transfer", event);
    if (address_of(*transfer) < usage_.slots_start) return;
    Cell& cell = cells_[address_of(*transfer)];
    --cell.transfers;
    cell.arriving = false;
  }

  const RankPlan& plan_;
  const RankUsage& usage_;
  const std::vector<Job>& jobs_;
  const std::vector<Interval>& times_;
  const std::vector<Handoff>& handoffs_;
  int rank_;

  size_t next_ = 0;
  size_t jobs_done_ = 0;
  struct OpenJob {
    int32_t body = 0;
    int32_t next_action = 0;
    bool has_ended = false;
  };
  std::array<OpenJob, 2> open_;  // The next job, and any that it is paired with.
  std::set<std::pair<int32_t, int32_t>> paired_bodies_;
  std::vector<RoutesOfBody> routes_;
  std::set<std::pair<int32_t, int32_t>> counted_;  // Routes, with microbatches.
  std::unordered_map<int64_t, Cell> cells_;
  std::vector<const Start*> in_flight_;    // By event.
  std::vector<bool> awaits_all_;           // For each body: of the collectives that it starts.
  std::map<int32_t, const Run*> buckets_;  // In flight, by event.
  std::map<int64_t, std::pair<ByteRange, Job>> reserved_;  // By address.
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
    insist(own->tensors[0].bytes == other->tensors[0].bytes, rank,
           "a message's two ends differ in size");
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

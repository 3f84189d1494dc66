#include "interp/compiler/lower/place_slots.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "support/overloaded.h"

namespace ppl {
namespace {

class Placer {
 public:
  Placer(int rank, const Bodies& bodies, const Handoffs& handoffs, const std::vector<int>& rank_of,
         const RankState& state)
      : rank_(rank), bodies_(bodies), handoffs_(handoffs), rank_of_(rank_of) {
    step_.end = bodies.end;
    step_.host_end = host_start + state.memory.host;
    step_.events = bodies.events;
  }

  PlacedStep place(const std::vector<Task>& tasks, const Pairs& pairs) {
    std::unordered_map<size_t, int32_t> event_of;
    for (size_t i = 0; i < tasks.size(); ++i) {
      std::visit(Overloaded{
                     [&](const Job& job) {
                       const auto pair =
                           pairs.find(static_cast<int32_t>(step_.occupancy.jobs.size()));
                       if (pair == pairs.end()) return run(job);
                       run_pair(job, std::get<Job>(tasks[++i]), *pair->second);
                     },
                     [&](const Message& message) { event_of[i] = start(message); },
                     [&](const Finish& finish) {
                       end(std::get<Message>(tasks[finish.message]),
                           event_of.extract(finish.message).mapped());
                     },
                 },
                 tasks[i]);
    }
    for (const auto& [handoff, pool] : pools_) {
      const auto held = std::ranges::count_if(pool.allocations, [&](const Allocation& allocation) {
        return allocation.taken <= peak_tick_ && peak_tick_ < allocation.freed;
      });
      if (held > 0 && !pool.on_host) step_.occupancy.at_peak[handoff] = static_cast<int32_t>(held);
    }
    return std::move(step_);
  }

 private:
  struct Allocation {
    int64_t address = 0;
    int32_t uses_left = 0;
    int32_t taken = 0;  // Both are ticks.
    int32_t freed = 0;
  };

  // All that this rank knows of one handoff.
  struct Pool {
    int64_t bytes = 0;
    bool on_host = false;
    int32_t uses = 0;  // Its readers here, and its sends.
    std::vector<int64_t>* free = nullptr;
    std::vector<Allocation> allocations;  // By microbatch.
  };

  Pool& pool_of(int32_t index) {
    const auto [entry, fresh] = pools_.try_emplace(index);
    Pool& pool = entry->second;
    if (!fresh) return pool;
    const Handoff& handoff = handoffs_.list[index];
    std::set<int> peers;
    for (const JobType& reader : handoff.readers) {
      const int rank = rank_of_[reader.stage];
      const bool sent = rank_of_[handoff.writer.stage] == rank_ && peers.insert(rank).second;
      if (rank == rank_ || sent) ++pool.uses;
    }
    pool.bytes = aligned(handoff.bytes);
    pool.on_host = handoff.on_host;
    pool.free = &free_[{pool.on_host, pool.bytes}];
    return pool;
  }

  int64_t take(Pool& pool, int32_t microbatch) {
    if (pool.free->empty()) {
      int64_t& end = pool.on_host ? step_.host_end : step_.end;
      pool.free->push_back(end);
      end += pool.bytes;
    }
    if (microbatch >= std::ssize(pool.allocations)) pool.allocations.resize(microbatch + 1);
    // The most recently freed is the likeliest to be in cache.
    pool.allocations[microbatch] = {pool.free->back(), pool.uses, ++tick_};
    pool.free->pop_back();
    if (!pool.on_host) held_bytes_ += pool.bytes;
    return pool.allocations[microbatch].address;
  }

  void use(Pool& pool, int32_t microbatch, int32_t uses) {
    Allocation& allocation = pool.allocations[microbatch];
    if ((allocation.uses_left -= uses) > 0) return;
    allocation.freed = ++tick_;
    pool.free->push_back(allocation.address);
    if (!pool.on_host) held_bytes_ -= pool.bytes;
  }

  void run(const Job& job) {
    begin(job);
    Run& run = std::get<Run>(step_.instructions.back());
    touch_slots(run, 0, run.end, step_.occupancy.jobs.size() - 1);
  }

  void run_pair(const Job& first, const Job& second, const Interleaving& interleaving) {
    begin(first);
    begin(second);
    for (const auto [job, from, end] : interleaving.pieces) {
      touch_slots(std::get<Run>(step_.instructions.end()[job - 2]), from, end,
                  step_.occupancy.jobs.size() - 2 + job);
    }
  }

  void begin(const Job& job) {
    const int32_t body = bodies_.index.at(handoffs_.type_of(job));
    const Footprint& footprint = bodies_.footprints[body];
    step_.occupancy.jobs.push_back({body, held_bytes_, held_bytes_});
    step_.instructions.emplace_back(Run{job, body, std::vector<int64_t>(footprint.slots.size()), 0,
                                        static_cast<int32_t>(footprint.nodes.size())});
  }

  // Takes and frees what those actions do. `place` is the job's in the rank's order.
  void touch_slots(Run& run, int32_t first, int32_t end, size_t place) {
    const Footprint& footprint = bodies_.footprints[run.body];
    const int32_t microbatch = run.job.microbatch;
    Occupancy& occupancy = step_.occupancy;
    for (const auto [index, last] : footprint.touches_within(first, end)) {
      const Slot& slot = footprint.slots[index];
      Pool& pool = pool_of(slot.handoff);
      if (last) {
        use(pool, microbatch, slot.readers);
        continue;
      }
      run.slots[index] =
          slot.written ? take(pool, microbatch) : pool.allocations[microbatch].address;
      occupancy.jobs[place].most_bytes = std::max(occupancy.jobs[place].most_bytes, held_bytes_);
      if (held_bytes_ > peak_bytes_) {
        peak_bytes_ = held_bytes_;
        peak_tick_ = tick_;
        occupancy.peak_job = static_cast<int32_t>(place);
      }
    }
  }

  int32_t start(const Message& message) {
    if (idle_events_.empty()) idle_events_.push_back(step_.events++);
    const int32_t event = idle_events_.back();
    idle_events_.pop_back();
    Pool& pool = pool_of(message.handoff);
    const int64_t address = message.direction == Transfer::Direction::send
                                ? pool.allocations[message.microbatch].address
                                : take(pool, message.microbatch);
    const Ref buffer{.offset = address};
    step_.instructions.emplace_back(Start{Transfer{message.direction, message.peer},
                                          {{buffer, buffer, handoffs_.list[message.handoff].bytes}},
                                          event});
    return event;
  }

  void end(const Message& message, int32_t event) {
    step_.instructions.emplace_back(Await{event});
    idle_events_.push_back(event);
    if (message.direction == Transfer::Direction::send) {
      use(pool_of(message.handoff), message.microbatch, 1);
    }
  }

  int rank_;
  const Bodies& bodies_;
  const Handoffs& handoffs_;
  const std::vector<int>& rank_of_;

  PlacedStep step_;
  std::unordered_map<int32_t, Pool> pools_;
  std::map<std::pair<bool, int64_t>, std::vector<int64_t>> free_;  // Addresses, by arena and size.
  std::vector<int32_t> idle_events_;
  int64_t held_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int32_t tick_ = 0;  // Counts each taking and freeing of a slot.
  int32_t peak_tick_ = 0;
};

}  // namespace

PlacedStep place_slots(const std::vector<Task>& tasks, const Pairs& pairs, int rank,
                       const Bodies& bodies, const Handoffs& handoffs,
                       const std::vector<int>& rank_of_stage, const RankState& state) {
  return Placer(rank, bodies, handoffs, rank_of_stage, state).place(tasks, pairs);
}

}  // namespace ppl

#include "interp/compiler/lower/place_slots.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "support/overloaded.h"

namespace ppl {
namespace {

class Placer {
 public:
  Placer(int rank, const Bodies& bodies, const Handoffs& handoffs, const std::vector<int>& rank_of)
      : rank_(rank), bodies_(bodies), handoffs_(handoffs), rank_of_(rank_of) {
    step_.end = bodies.end;
    step_.events = bodies.events;
  }

  PlacedStep place(const std::vector<Task>& tasks) {
    std::unordered_map<size_t, int32_t> event_of;
    for (size_t i = 0; i < tasks.size(); ++i) {
      std::visit(Overloaded{
                     [&](const Job& job) { run(job); },
                     [&](const Message& message) { event_of[i] = start(message); },
                     [&](const Finish& finish) {
                       end(std::get<Message>(tasks[finish.message]),
                           event_of.extract(finish.message).mapped());
                     },
                 },
                 tasks[i]);
    }
    for (const auto& [handoff, lodging] : lodgings_) {
      const auto held = std::ranges::count_if(lodging.tenants, [&](const Tenant& tenant) {
        return tenant.taken <= peak_moment_ && peak_moment_ < tenant.freed;
      });
      if (held > 0) step_.occupancy.at_peak[handoff] = static_cast<int32_t>(held);
    }
    return std::move(step_);
  }

 private:
  struct Tenant {
    int64_t address = 0;
    int32_t uses_left = 0;
    int32_t taken = 0;  // Both are moments.
    int32_t freed = 0;
  };

  // All that this rank knows of one handoff.
  struct Lodging {
    int64_t bytes = 0;
    int32_t uses = 0;  // Its readers here, and its sends.
    std::vector<int64_t>* vacant = nullptr;
    std::vector<Tenant> tenants;  // By microbatch.
  };

  Lodging& lodging(int32_t index) {
    const auto [entry, fresh] = lodgings_.try_emplace(index);
    Lodging& lodging = entry->second;
    if (!fresh) return lodging;
    const Handoff& handoff = handoffs_.list[index];
    std::set<int> peers;
    for (const Part& reader : handoff.readers) {
      const int rank = rank_of_[reader.stage];
      const bool sent = rank_of_[handoff.writer.stage] == rank_ && peers.insert(rank).second;
      if (rank == rank_ || sent) ++lodging.uses;
    }
    lodging.bytes = aligned(handoff.bytes);
    lodging.vacant = &vacant_[lodging.bytes];
    return lodging;
  }

  int64_t take(Lodging& lodging, int32_t microbatch) {
    if (lodging.vacant->empty()) {
      lodging.vacant->push_back(step_.end);
      step_.end += lodging.bytes;
    }
    if (microbatch >= std::ssize(lodging.tenants)) lodging.tenants.resize(microbatch + 1);
    // The most recently freed is the likeliest to be in cache.
    lodging.tenants[microbatch] = {lodging.vacant->back(), lodging.uses, ++moment_};
    lodging.vacant->pop_back();
    held_bytes_ += lodging.bytes;
    return lodging.tenants[microbatch].address;
  }

  void use(Lodging& lodging, int32_t microbatch, int32_t uses) {
    Tenant& tenant = lodging.tenants[microbatch];
    if ((tenant.uses_left -= uses) > 0) return;
    tenant.freed = ++moment_;
    lodging.vacant->push_back(tenant.address);
    held_bytes_ -= lodging.bytes;
  }

  void run(const Job& job) {
    const int32_t body = bodies_.index.at(handoffs_.part_of(job));
    const Footprint& footprint = bodies_.footprints[body];
    std::vector<int64_t> addresses(footprint.slots.size());
    Occupancy& occupancy = step_.occupancy;
    Occupancy::DuringJob during{body, held_bytes_, held_bytes_};
    for (const auto [index, last] : footprint.touches) {
      const Slot& slot = footprint.slots[index];
      Lodging& place = lodging(slot.handoff);
      if (last) {
        use(place, job.microbatch, slot.readers);
        continue;
      }
      addresses[index] =
          slot.written ? take(place, job.microbatch) : place.tenants[job.microbatch].address;
      during.most_bytes = std::max(during.most_bytes, held_bytes_);
      if (held_bytes_ > peak_bytes_) {
        peak_bytes_ = held_bytes_;
        peak_moment_ = moment_;
        occupancy.peak_job = static_cast<int32_t>(occupancy.jobs.size());
      }
    }
    occupancy.jobs.push_back(during);
    step_.instructions.emplace_back(Run{job, body, std::move(addresses)});
  }

  int32_t start(const Message& message) {
    if (idle_events_.empty()) idle_events_.push_back(step_.events++);
    const int32_t event = idle_events_.back();
    idle_events_.pop_back();
    Lodging& place = lodging(message.handoff);
    const int64_t address = message.direction == Transfer::Direction::send
                                ? place.tenants[message.microbatch].address
                                : take(place, message.microbatch);
    step_.instructions.emplace_back(Transfer{message.direction, message.peer, address,
                                             handoffs_.list[message.handoff].bytes, event});
    return event;
  }

  void end(const Message& message, int32_t event) {
    step_.instructions.emplace_back(Await{event});
    idle_events_.push_back(event);
    if (message.direction == Transfer::Direction::send) {
      use(lodging(message.handoff), message.microbatch, 1);
    }
  }

  int rank_;
  const Bodies& bodies_;
  const Handoffs& handoffs_;
  const std::vector<int>& rank_of_;

  PlacedStep step_;
  std::unordered_map<int32_t, Lodging> lodgings_;
  std::map<int64_t, std::vector<int64_t>> vacant_;  // Addresses, by size.
  std::vector<int32_t> idle_events_;
  int64_t held_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int32_t moment_ = 0;  // Counts each taking and freeing of a slot.
  int32_t peak_moment_ = 0;
};

}  // namespace

PlacedStep place_slots(const std::vector<Task>& tasks, int rank, const Bodies& bodies,
                       const Handoffs& handoffs, const std::vector<int>& rank_of_stage) {
  return Placer(rank, bodies, handoffs, rank_of_stage).place(tasks);
}

}  // namespace ppl

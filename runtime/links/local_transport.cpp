// Peers meet on the host, and swap a pointer and two events. A reader's stream waits until the
// bytes are `ready` and copies them; their owner's waits until that is `done`. Hosts run far ahead
// of their streams, so the meeting costs the devices nothing. A stream records only its own rank's
// events, and only its copies touch another rank's memory, so ranks may be on different GPUs.

#include "runtime/links/local_transport.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "runtime/links/ordered_transport.h"
#include "support/barrier.h"

namespace ppl {
namespace {

struct Channel {
  std::unique_ptr<Event> ready;  // The sender's.
  std::unique_ptr<Event> done;   // The receiver's.

  std::mutex mutex;
  std::condition_variable changed;
  const std::byte* offered = nullptr;
};

struct Member {
  std::unique_ptr<Event> ready;
  std::unique_ptr<Event> done;
  const std::byte* offered = nullptr;
  AllToAll call{};
};

struct Group {
  explicit Group(size_t size) : members(size), barrier(size) {}

  std::vector<Member> members;
  Barrier barrier;
};

struct Hub {
  std::map<std::pair<int, int>, Channel> routes;
  std::deque<Group> groups;
};

class LocalTransport final : public OrderedTransport {
 public:
  LocalTransport(std::shared_ptr<Hub> hub, int rank, const Topology& topology, Device& device)
      : OrderedTransport(device, rank, topology), hub_(std::move(hub)) {
    for (const auto& ends : topology.routes) {
      if (ends.first == rank) hub_->routes[ends].ready = device.make_event();
      if (ends.second == rank) hub_->routes[ends].done = device.make_event();
    }
    for (int group = 0; group < std::ssize(topology.groups); ++group) {
      if (const std::optional<int> index = index_in(group)) {
        hub_->groups[group].members[*index] = {device.make_event(), device.make_event()};
      }
    }
  }

  void send(Stream& stream, int peer, const std::byte* from, int64_t /*bytes*/) override {
    Channel& route = hub_->routes.at({rank(), peer});
    stream.record(*route.ready);
    std::unique_lock lock(route.mutex);
    route.offered = from;
    route.changed.notify_one();
    route.changed.wait(lock, [&] { return route.offered == nullptr; });
    stream.wait(*route.done);
  }

  void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) override {
    Channel& route = hub_->routes.at({peer, rank()});
    std::unique_lock lock(route.mutex);
    route.changed.wait(lock, [&] { return route.offered != nullptr; });
    stream.wait(*route.ready);
    stream.copy(to, route.offered, bytes);
    stream.record(*route.done);
    route.offered = nullptr;
    route.changed.notify_one();
  }

 private:
  void gather(Stream& stream, const Parts& parts, const std::byte* part,
              std::byte* whole) override {
    exchange(stream, parts, part, [&](const std::vector<Member>& all) {
      for (int i = 0; i < parts.members; ++i) {
        std::byte* to = whole + parts.offset(i);
        if (parts.bytes(i) > 0 && to != all[i].offered) {
          stream.copy(to, all[i].offered, parts.bytes(i));
        }
      }
    });
  }

  void sum(Stream& stream, const Parts& parts, const std::byte* whole, std::byte* part) override {
    exchange(stream, parts, whole, [&](const std::vector<Member>& all) {
      std::byte* terms = scratch(parts.group);
      for (int64_t first = 0; first < parts.bytes(parts.own); first += parts.piece_bytes()) {
        const int64_t bytes = parts.bytes(parts.own, first, parts.piece_bytes());
        for (int i = 0; i < parts.members; ++i) {
          stream.copy(terms + i * bytes, all[i].offered + parts.offset(parts.own) + first, bytes);
        }
        stream.sum(part + first, terms, parts.members, bytes / size_of(parts.dtype), parts.dtype);
      }
    });
  }

  void swap_pieces(Stream& stream, int group, const AllToAll& call) override {
    const int own = index_in(group).value();
    hub_->groups[group].members[own].call = call;
    exchange(stream, {.group = group, .own = own}, nullptr, [&](const std::vector<Member>& all) {
      for (int i = 0; i < std::ssize(all); ++i) {
        for (int64_t piece = 0; piece < call.pieces(); ++piece) {
          const auto [to, bytes] = call.received(i, piece);
          if (bytes > 0) stream.copy(to, all[i].call.sent(own, piece).first, bytes);
        }
      }
    });
  }

  // Offers `bytes` to the group, and has `read` queue its copies from what all members offer.
  template <typename Read>
  void exchange(Stream& stream, const Parts& parts, const std::byte* bytes, Read read) {
    Group& group = hub_->groups[parts.group];
    Member& own = group.members[parts.own];
    own.offered = bytes;
    stream.record(*own.ready);
    group.barrier.arrive_and_wait();
    for (const Member& member : group.members) stream.wait(*member.ready);
    read(group.members);
    stream.record(*own.done);
    // Nobody records an event again before everybody has passed the next barrier, and so has
    // waited for this record of it.
    group.barrier.arrive_and_wait();
    for (const Member& member : group.members) stream.wait(*member.done);
  }

  std::shared_ptr<Hub> hub_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> connect_locally(
    std::span<const std::unique_ptr<Device>> devices, const Topology& topology) {
  const auto hub = std::make_shared<Hub>();
  for (const std::vector<int>& members : topology.groups) hub->groups.emplace_back(members.size());
  std::vector<std::unique_ptr<Transport>> transports(topology.ranks);
  for (int rank = 0; rank < topology.ranks; ++rank) {
    transports[rank] = std::make_unique<LocalTransport>(hub, rank, topology, *devices[rank]);
  }
  return transports;
}

}  // namespace ppl

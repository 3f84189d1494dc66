// Peers meet on the host, and swap a pointer and two events. The receiver's stream waits until the
// bytes are `ready` and copies them; the sender's waits until that is `done`. Hosts run far ahead
// of their streams, so the meeting costs the devices nothing.

#include "runtime/local_transport.h"

#include <condition_variable>
#include <mutex>

#include "runtime/barrier.h"

namespace ppl {
namespace {

// What one rank offers to the others.
struct Port {
  static constexpr int nobody = -1;

  std::unique_ptr<Event> ready;
  std::unique_ptr<Event> done;
  const std::byte* bytes = nullptr;

  std::mutex mutex;
  std::condition_variable changed;
  int offered_to = nobody;
};

struct Hub {
  explicit Hub(size_t ranks) : ports(ranks), barrier(ranks) {}

  std::vector<Port> ports;
  Barrier barrier;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(std::shared_ptr<Hub> hub, int rank) : hub_(std::move(hub)), rank_(rank) {}

  void send(Stream& stream, int peer, const std::byte* from, int64_t /*bytes*/) override {
    Port& own = offer(stream, from);
    {
      std::unique_lock lock(own.mutex);
      own.offered_to = peer;
      own.changed.notify_all();
      own.changed.wait(lock, [&] { return own.offered_to == Port::nobody; });
    }
    stream.wait(*own.done);
  }

  void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) override {
    Port& sender = hub_->ports[peer];
    std::unique_lock lock(sender.mutex);
    sender.changed.wait(lock, [&] { return sender.offered_to == rank_; });
    stream.wait(*sender.ready);
    stream.copy(to, sender.bytes, bytes);
    stream.record(*sender.done);
    sender.offered_to = Port::nobody;
    sender.changed.notify_all();
  }

  void all_gather(Stream& stream, const std::byte* from, std::byte* to, int64_t bytes) override {
    Port& own = offer(stream, from);
    hub_->barrier.arrive_and_wait();
    for (const Port& port : hub_->ports) {
      stream.wait(*port.ready);
      stream.copy(to, port.bytes, bytes);
      to += bytes;
    }
    stream.record(*own.done);
    hub_->barrier.arrive_and_wait();
    for (const Port& port : hub_->ports) stream.wait(*port.done);
    // Nobody records `done` again before everybody has waited for this record of it.
    hub_->barrier.arrive_and_wait();
  }

 private:
  Port& offer(Stream& stream, const std::byte* bytes) {
    Port& own = hub_->ports[rank_];
    own.bytes = bytes;
    stream.record(*own.ready);
    return own;
  }

  std::shared_ptr<Hub> hub_;
  int rank_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> connect_locally(
    std::span<const std::unique_ptr<Device>> devices) {
  const auto hub = std::make_shared<Hub>(devices.size());
  std::vector<std::unique_ptr<Transport>> transports;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    hub->ports[rank].ready = devices[rank]->make_event();
    hub->ports[rank].done = devices[rank]->make_event();
    transports.push_back(std::make_unique<LocalTransport>(hub, rank));
  }
  return transports;
}

}  // namespace ppl

#include "runtime/links/mpi/links.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>

#include "runtime/devices/cpu/device.h"
#include "runtime/devices/cpu/sum.h"
#include "runtime/links/ordered_transport.h"
#include "support/error.h"

namespace ppl {
namespace {

constexpr int message_tag = 0;
constexpr int route_tag = 1;
constexpr int first_group_tag = 2;

class MpiMailbox final : public Mailbox {
 public:
  explicit MpiMailbox(const Mpi& mpi) : mpi_(mpi) {}

  void send(int peer, std::string_view message) override {
    const int64_t size = std::ssize(message);
    put(peer, &size, sizeof size);
    put(peer, message.data(), size);
  }

  std::string receive(int peer) override {
    int64_t size = 0;
    get(peer, &size, sizeof size);
    std::string message(size, '\0');
    get(peer, message.data(), size);
    return message;
  }

 private:
  void put(int peer, const void* from, int64_t bytes) const {
    mpi_.wait(mpi_.start_send(peer, message_tag, static_cast<const std::byte*>(from), bytes));
  }

  void get(int peer, void* to, int64_t bytes) const {
    mpi_.wait(mpi_.start_receive(peer, message_tag, static_cast<std::byte*>(to), bytes));
  }

  const Mpi& mpi_;
};

// Each stream's own thread makes the calls, when the stream gets to them. MPI's collectives add in
// an order of their own, so these are made of sends and receives.
class MpiTransport final : public OrderedTransport {
 public:
  MpiTransport(const Mpi& mpi, Device& device, int rank, const Topology& topology)
      : OrderedTransport(device, rank, topology), mpi_(mpi), requests_(topology.groups.size()) {
    for (int group = 0; group < std::ssize(requests_); ++group) {
      if (index_in(group)) requests_[group].reserve(2 * members(group).size());
    }
  }

  void send(Stream& stream, int peer, const std::byte* from, int64_t bytes) override {
    run_on(stream, [=, this] {
      for (int64_t first = 0; first < bytes; first += Mpi::max_bytes) {
        mpi_.wait(mpi_.start_send(peer, route_tag, from + first,
                                  std::min(bytes - first, Mpi::max_bytes)));
      }
    });
  }

  void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) override {
    run_on(stream, [=, this] {
      for (int64_t first = 0; first < bytes; first += Mpi::max_bytes) {
        mpi_.wait(mpi_.start_receive(peer, route_tag, to + first,
                                     std::min(bytes - first, Mpi::max_bytes)));
      }
    });
  }

  void check() override {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void gather(Stream& stream, const Parts& parts, const std::byte* part,
              std::byte* whole) override {
    run_on(stream, [=, this] {
      std::byte* own = whole + parts.offset(parts.own);
      if (own != part) std::memcpy(own, part, parts.bytes(parts.own));
      for (int64_t first = 0; first < parts.most_bytes(); first += Mpi::max_bytes) {
        for (int i = 0; i < parts.members; ++i) {
          if (i == parts.own) continue;
          start_send(parts, i, own + first, parts.bytes(parts.own, first, Mpi::max_bytes));
          start_receive(parts, i, whole + parts.offset(i) + first,
                        parts.bytes(i, first, Mpi::max_bytes));
        }
        wait_for_all(parts);
      }
    });
  }

  void sum(Stream& stream, const Parts& parts, const std::byte* whole, std::byte* part) override {
    run_on(stream, [=, this] {
      std::byte* terms = scratch(parts.group);
      const int64_t piece = parts.piece_bytes();
      for (int64_t first = 0; first < parts.most_bytes(); first += piece) {
        const int64_t bytes = parts.bytes(parts.own, first, piece);
        for (int i = 0; i < parts.members; ++i) {
          if (i == parts.own) continue;
          start_receive(parts, i, terms + i * bytes, bytes);
          start_send(parts, i, whole + parts.offset(i) + first, parts.bytes(i, first, piece));
        }
        std::memcpy(terms + parts.own * bytes, whole + parts.offset(parts.own) + first, bytes);
        wait_for_all(parts);
        sum_on_host(part + first, terms, parts.members, bytes / size_of(parts.dtype), parts.dtype);
      }
    });
  }

  // The members go through the experts together, so each has at most two messages to each other.
  void swap_pieces(Stream& stream, int group, const AllToAll& call) override {
    run_on(stream, [=, this] {
      const Parts parts{group, static_cast<int>(members(group).size()), index_in(group).value()};
      for (int64_t piece = 0; piece < call.pieces(); ++piece) {
        const auto [own, bytes] = call.received(parts.own, piece);
        std::memcpy(own, call.sent(parts.own, piece).first, bytes);
        for (int64_t first = 0; start_pieces(parts, call, piece, first); first += Mpi::max_bytes)
          wait_for_all(parts);
      }
    });
  }

  // From their byte `first` on. Returns whether any reaches that far.
  bool start_pieces(const Parts& parts, const AllToAll& call, int64_t piece, int64_t first) {
    const auto rest = [&](int64_t bytes) {
      return std::clamp<int64_t>(bytes - first, 0, Mpi::max_bytes);
    };
    for (int i = 0; i < parts.members; ++i) {
      if (i == parts.own) continue;
      const AllToAll::Piece in = call.received(i, piece);
      const AllToAll::Piece out = call.sent(i, piece);
      start_receive(parts, i, in.first + first, rest(in.bytes));
      start_send(parts, i, out.first + first, rest(out.bytes));
    }
    return !requests_[parts.group].empty();
  }

  void start_send(const Parts& parts, int member, const std::byte* from, int64_t bytes) {
    if (bytes == 0) return;
    requests_[parts.group].push_back(
        mpi_.start_send(members(parts.group)[member], first_group_tag + parts.group, from, bytes));
  }

  void start_receive(const Parts& parts, int member, std::byte* to, int64_t bytes) {
    if (bytes == 0) return;
    requests_[parts.group].push_back(
        mpi_.start_receive(members(parts.group)[member], first_group_tag + parts.group, to, bytes));
  }

  void wait_for_all(const Parts& parts) {
    std::vector<MpiRequest>& requests = requests_[parts.group];
    for (const MpiRequest request : requests) mpi_.wait(request);
    requests.clear();
  }

  // A stream whose transfer fails stays at it, as it would on a GPU. Nothing then computes with
  // bytes that never came, and the watchdog, which check() alerts, can name the transfer.
  template <typename Work>
  void run_on(Stream& stream, Work work) {
    enqueue(stream, HostTask([this, work] {
              try {
                work();
              } catch (const RunError&) {
                keep(std::current_exception());
                for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
              }
            }));
  }

  void keep(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = failure;
  }

  const Mpi& mpi_;
  std::vector<std::vector<MpiRequest>> requests_;  // Under way in each group.
  std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace

std::unique_ptr<Mailbox> make_mpi_mailbox(const Mpi& mpi) {
  return std::make_unique<MpiMailbox>(mpi);
}

std::unique_ptr<Transport> connect_mpi(const Mpi& mpi, Device& device, int rank,
                                       const Topology& topology) {
  return std::make_unique<MpiTransport>(mpi, device, rank, topology);
}

}  // namespace ppl

// A communicator runs its calls in order, even across streams, and a send may hold its stream until
// it is received. So each route and each group has a communicator of its own: a transfer that
// waits for a peer then holds up no other.

#include <algorithm>
#include <map>
#include <thread>

#include "runtime/devices/cuda/communicators.h"
#include "runtime/devices/cuda/device.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/cuda/splits.h"
#include "runtime/devices/cuda/stream.h"
#include "support/barrier.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

// A transfer keeps its blocks while it waits for the peer, beside the compute that it overlaps.
// Two routes fit in the SMs that products leave spare.
constexpr int blocks_per_route = 2;
// Every block has buffers, which come out of the reserve and do nothing for a small message.
constexpr int blocks_per_light_group = 1;

// A route's two ends, as ranks of its communicator.
constexpr int sender = 0;
constexpr int receiver = 1;

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::i32: break;
  }
  return ncclInt32;
}

cudaStream_t handle_of(Stream& stream) { return static_cast<CudaStream&>(stream).handle(); }

std::string describe_others(const std::vector<int>& members, int place) {
  if (members.size() == 2) return fmt::format("with rank {}", members[1 - place]);
  return fmt::format("among {} ranks from {} to {}", members.size(), members.front(),
                     members.back());
}

// NCCL has no status for it, and its proxy thread's failures may arrive as other errors.
bool lacks_memory(std::string_view error) {
  for (const char* sign : {"out of memory", "CUDA calloc", "CUDA malloc"}) {
    if (error.find(sign) != std::string_view::npos) return true;
  }
  constexpr size_t next_to_nothing = size_t{256} << 20;
  size_t free = 0;
  size_t total = 0;
  return cudaMemGetInfo(&free, &total) == cudaSuccess && free < next_to_nothing;
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(CudaDevice& device, const Topology& topology)
      : topology_(topology),
        scratch_(device.allocate(size_of(DType::f32) * topology.ranks)),
        warmed_(device.make_event()),
        warming_(device.make_stream(Purpose::communication)),
        communicators_(device.caller()) {}

  // All ranks go through the splits in one order, and each has at most one link in a split.
  void connect(std::span<const std::byte> id, int rank, Barrier& threads) {
    groups_[0] = communicators_.join(id, topology_.ranks, rank, traits_of({0, rank}));
    std::vector<Share> shares = plan_splits(topology_, rank);
    for (const Share& share : shares) split(share);
    // Last, so that no rank begins a step while another is still connecting.
    shares.push_back({0, rank});
    for (const Share& share : shares) {
      // An allocation may wait for any kernel of the process. So no thread runs ahead, to launch
      // one that spins until a thread that is still allocating joins it.
      threads.arrive_and_wait();
      warm_up(share);
    }
  }

  void send(Stream& stream, int peer, const std::byte* from, int64_t bytes) override {
    ncclComm_t route = routes_to_.at(peer);
    communicators_.issue(route, "ncclSend", [&] {
      return nccl().ncclSend(from, bytes, ncclUint8, receiver, route, handle_of(stream));
    });
  }

  void receive(Stream& stream, int peer, std::byte* to, int64_t bytes) override {
    ncclComm_t route = routes_from_.at(peer);
    communicators_.issue(route, "ncclRecv", [&] {
      return nccl().ncclRecv(to, bytes, ncclUint8, sender, route, handle_of(stream));
    });
  }

  void collective(Collective::Kind kind, Stream& stream, int group, const std::byte* from,
                  std::byte* to, int64_t count, DType dtype) override {
    const Operands tensor{from, to, count};
    coalesced(kind, stream, group, {&tensor, 1}, dtype);
  }

  // NCCL makes one kernel of a group of calls.
  void coalesced(Collective::Kind kind, Stream& stream, int group,
                 std::span<const Operands> tensors, DType dtype) override {
    ncclComm_t members = groups_.at(group);
    const auto issue = [&](const char* name, auto call, auto... operation) {
      communicators_.issue(members, name, [&] {
        ncclResult_t status = nccl().ncclGroupStart();
        for (const auto& [from, to, count] : tensors) {
          if (status != ncclSuccess) break;
          status = call(from, to, count, type_of(dtype), operation..., members, handle_of(stream));
        }
        const ncclResult_t ending = nccl().ncclGroupEnd();
        return status == ncclSuccess ? ending : status;
      });
    };
    switch (kind) {
      case Collective::Kind::all_gather: return issue("ncclAllGather", nccl().ncclAllGather);
      case Collective::Kind::reduce_scatter:
        return issue("ncclReduceScatter", nccl().ncclReduceScatter, ncclSum);
      case Collective::Kind::all_reduce:
        return issue("ncclAllReduce", nccl().ncclAllReduce, ncclSum);
    }
  }

  void check() override { communicators_.check(); }
  void abort() override { communicators_.abort(); }

 private:
  bool is_route(const Share& share) const { return share.link >= std::ssize(topology_.groups); }

  int peer_of(const Share& share) const {
    const auto [from, to] = topology_.routes[share.link - topology_.groups.size()];
    return share.place == sender ? to : from;
  }

  Communicators::Traits traits_of(const Share& share) const {
    if (share.link == Share::none) return {};
    if (is_route(share)) {
      return {blocks_per_route,
              fmt::format("{} rank {}", share.place == sender ? "to" : "from", peer_of(share))};
    }
    const bool light = std::ranges::binary_search(topology_.light_groups, share.link);
    return {light ? blocks_per_light_group : NCCL_CONFIG_UNDEF_INT,
            describe_others(topology_.groups[share.link], share.place)};
  }

  void split(const Share& share) {
    const int color = share.link == Share::none ? NCCL_SPLIT_NOCOLOR : share.link;
    ncclComm_t made = communicators_.split(groups_[0], color, share.place, traits_of(share));
    if (is_route(share)) {
      (share.place == sender ? routes_to_ : routes_from_)[peer_of(share)] = made;
    } else if (made) {
      groups_[share.link] = made;
    }
  }

  // The first call of each kind connects peers and allocates, which must not happen in a step.
  void warm_up(const Share& share) {
    if (share.link == Share::none) return;
    std::byte* all = scratch_->base();
    std::byte* own = all + size_of(DType::f32) * share.place;
    if (!is_route(share)) {
      using enum Collective::Kind;
      collective(all_gather, *warming_, share.link, own, all, 1, DType::f32);
      await_warming();
      collective(reduce_scatter, *warming_, share.link, all, own, 1, DType::f32);
      await_warming();
      collective(all_reduce, *warming_, share.link, all, all, 1, DType::f32);
    } else if (share.place == sender) {
      send(*warming_, peer_of(share), all, 1);
    } else {
      receive(*warming_, peer_of(share), all, 1);
    }
    await_warming();
  }

  // A blocking wait would miss a peer's failure, and nobody else can check() yet.
  void await_warming() {
    warming_->record(*warmed_);
    for (int polls = 0; !warmed_->reached(); ++polls) {
      check();
      Communicators::pause(polls);
    }
  }

  Topology topology_;
  // Kept to the end, since freeing them could wait for another rank's first step.
  std::unique_ptr<Arena> scratch_;
  std::unique_ptr<Event> warmed_;
  std::unique_ptr<Stream> warming_;

  Communicators communicators_;
  std::map<int, ncclComm_t> groups_;
  std::map<int, ncclComm_t> routes_to_;
  std::map<int, ncclComm_t> routes_from_;
};

}  // namespace
}  // namespace ppl::cuda

std::unique_ptr<ppl::Transport> ppl::connect_nccl(Device& device, std::span<const std::byte> id,
                                                  int rank, const Topology& topology,
                                                  Barrier& threads) {
  auto transport =
      std::make_unique<cuda::NcclTransport>(dynamic_cast<cuda::CudaDevice&>(device), topology);
  try {
    transport->connect(id, rank, threads);
  } catch (const std::exception& error) {
    const bool full = cuda::lacks_memory(error.what());
    // Destroying or aborting it may wait for the peers, and the failure must be reported first.
    std::thread([failed = transport.release()] { failed->abort(); }).detach();
    if (!full) throw;
    throw RunError("{}; the GPU has no room left for NCCL's buffers, so lower `cluster.memory`",
                   error.what());
  }
  return transport;
}

// A communicator runs its calls in order, even across streams, and a send may hold its stream until
// it is received. So each route and each group has a communicator of its own: a transfer that
// waits for a peer then holds up no other.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <map>
#include <thread>

#include "kernels/notices.h"
#include "runtime/devices/cuda/communicators.h"
#include "runtime/devices/cuda/device.h"
#include "runtime/devices/cuda/environment.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/cuda/splits.h"
#include "runtime/devices/cuda/stream.h"
#include "runtime/plan/nccl_budget.h"
#include "support/barrier.h"
#include "support/diagnostic.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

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

// 0 if the GPU can't tell.
int64_t free_bytes(const Caller& caller) {
  size_t free = 0;
  size_t total = 0;
  if (cudaSetDevice(caller.ordinal()) != cudaSuccess) return 0;
  return cudaMemGetInfo(&free, &total) == cudaSuccess ? static_cast<int64_t>(free) : 0;
}

// NCCL has no status for a lack of memory, and uses these words for any resource.
bool speaks_of_memory(std::string_view error) {
  for (const char* sign : {"out of memory", "CUDA calloc", "CUDA malloc"}) {
    if (error.find(sign) != std::string_view::npos) return true;
  }
  return false;
}

// What to add to the error of a failure to connect. The bytes are those free before and after.
std::string advise(std::string_view error, int64_t needed, int64_t before, int64_t after) {
  constexpr int64_t mib = int64_t{1} << 20;
  // The failures of NCCL's proxy thread may arrive as other errors.
  const bool full = before > 0 && after < 256 * mib;
  if (!full && !speaks_of_memory(error)) return "";
  if (nccl_tunes_itself()) {
    constexpr int64_t ample = 8192 * mib;
    return fmt::format(
        "; the GPU had {} MiB left, so {}set NCCL_NVLS_ENABLE=0, which needs none of "
        "an NVSwitch's few multicast objects",
        before / mib, before < ample ? "lower `cluster.memory`, or " : "");
  }
  if (before < needed) {
    return fmt::format(
        "; NCCL takes up to {} MiB, and the GPU had {} MiB left, so lower `cluster.memory` by {} "
        "MiB",
        needed / mib, before / mib, needed / mib - before / mib);
  }
  // A communicator that fails gives its buffers back, so the GPU need not seem full.
  if (full || before < 4 * needed) {
    return fmt::format(
        "; NCCL may need more than the {} MiB left on the GPU, so lower `cluster.memory`",
        before / mib);
  }
  return fmt::format(
      "; the GPU had {} MiB left, so what ran out is the host's pinned or shared memory: see "
      "`ulimit -l` and /dev/shm",
      before / mib);
}

void give_notices(const Topology& topology) {
  if (const auto& replaced = replaced_variables(); !replaced.empty()) {
    give_notice(fmt::format(
        "note: ppl sets aside {}, since the plan and the same bits rely on its own values{}\n",
        fmt::join(replaced, ", "),
        nccl_tunes_itself() ? "" : "; PPL_NCCL_TUNING=1 with `deterministic = false` tunes NCCL"));
  }
  const bool several = topology.groups.size() + topology.routes.size() > 1;
  if (const std::string reason = nccl().why_serial(); several && !reason.empty()) {
    give_notice(fmt::format(
        "warning: steps may take twice the planned time, since no two messages or collectives of a "
        "GPU can overlap: {}\n",
        reason));
  }
}

// The least all-to-all that connects each member to each.
struct ByteForEach {
  std::byte* from;
  std::byte* to;

  static int64_t pieces() { return 1; }
  AllToAll::Piece sent(int member, int64_t /*piece*/) const { return {from + member, 1}; }
  AllToAll::Piece received(int member, int64_t /*piece*/) const { return {to + member, 1}; }
};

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
    rank_ = rank;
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
      case Collective::Kind::to_experts:
      case Collective::Kind::from_experts: throw InternalError("an all-to-all lacks its routing");
    }
  }

  void all_to_all(Stream& stream, int group, const AllToAll& call) override {
    swap_pieces(stream, group, call);
  }

  void check() override { communicators_.check(); }
  void abort() override { communicators_.abort(); }

 private:
  // NCCL has no all-to-all of unequal parts, but runs a group of sends and receives as one.
  void swap_pieces(Stream& stream, int group, const auto& call) {
    ncclComm_t members = groups_.at(group);
    const std::vector<int>& ranks = topology_.groups[group];
    const int64_t size = std::ssize(ranks);
    const auto own = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
    for (int64_t piece = 0; piece < call.pieces(); ++piece) {
      if (const auto [to, bytes] = call.received(own, piece); bytes > 0)
        stream.copy(to, call.sent(own, piece).first, bytes);
    }
    communicators_.issue(members, "ncclSend and ncclRecv", [&] {
      ncclResult_t status = nccl().ncclGroupStart();
      for (int64_t i = 0; i < size * call.pieces() && status == ncclSuccess; ++i) {
        const auto peer = static_cast<int>(i % size);
        if (peer == own) continue;
        if (const auto [from, bytes] = call.sent(peer, i / size); bytes > 0)
          status = nccl().ncclSend(from, bytes, ncclUint8, peer, members, handle_of(stream));
        const auto [to, bytes] = call.received(peer, i / size);
        if (bytes > 0 && status == ncclSuccess)
          status = nccl().ncclRecv(to, bytes, ncclUint8, peer, members, handle_of(stream));
      }
      const ncclResult_t ending = nccl().ncclGroupEnd();
      return status == ncclSuccess ? ending : status;
    });
  }

  bool is_route(const Share& share) const { return share.link >= std::ssize(topology_.groups); }

  int peer_of(const Share& share) const {
    const auto [from, to] = topology_.routes[share.link - topology_.groups.size()];
    return share.place == sender ? to : from;
  }

  Communicators::Traits traits_of(const Share& share) const {
    if (share.link == Share::none) return {};
    if (is_route(share)) {
      return {nccl_budget::route_blocks,
              fmt::format("{} rank {}", share.place == sender ? "to" : "from", peer_of(share))};
    }
    const int blocks = topology_.blocks.at(share.link);
    const bool tuned = blocks != nccl_budget::light_blocks && nccl_tunes_itself();
    return {tuned ? NCCL_CONFIG_UNDEF_INT : blocks,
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
      if (topology_.with_all_to_all.contains(share.link)) {
        await_warming();
        swap_pieces(*warming_, share.link, ByteForEach{all, all + topology_.ranks});
      }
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
    while (!warmed_->reached()) {
      check();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  Topology topology_;
  int rank_ = 0;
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
  auto& gpu = dynamic_cast<cuda::CudaDevice&>(device);
  auto transport = std::make_unique<cuda::NcclTransport>(gpu, topology);
  if (rank == 0) cuda::give_notices(topology);
  const int64_t before = cuda::free_bytes(gpu.caller());
  try {
    transport->connect(id, rank, threads);
  } catch (const std::exception& error) {
    const std::string advice =
        cuda::advise(error.what(), topology.nccl_bytes, before, cuda::free_bytes(gpu.caller()));
    // Destroying or aborting it may wait for the peers, and the failure must be reported first.
    std::thread([failed = transport.release()] { failed->abort(); }).detach();
    throw RunError("{}{}", error.what(), advice);
  }
  return transport;
}

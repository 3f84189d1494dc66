#include "runtime/devices/cuda/communicators.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string_view>
#include <thread>
#include <utility>

#include "runtime/devices/cuda/gpus.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

static_assert(sizeof(ncclUniqueId) == nccl_id_bytes);

// Before this, a GPU's communicators could start their kernels in any order, and deadlock.
constexpr int oldest_version = NCCL_VERSION(2, 26, 0);

const Nccl& open_nccl() {
  try {
    int version = 0;
    if (nccl().ncclGetVersion(&version) == ncclSuccess && version >= oldest_version) return nccl();
    throw RunError("NCCL is release {}.{}, and ppl needs 2.26", version / 10000,
                   version / 100 % 100);
  } catch (const MissingLibrary& error) {
    throw RunError("ranks on several GPUs need NCCL: {}", error.what());
  }
}

void require_success(ncclResult_t status, std::string_view name) {
  if (status == ncclSuccess) return;
  const std::string_view detail = nccl().ncclGetLastError(nullptr);
  throw RunError("{} failed: {}{}{}", name, nccl().ncclGetErrorString(status),
                 detail.empty() ? "" : ": ", detail);
}

ncclConfig_t non_blocking(int max_blocks) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.maxCTAs = max_blocks;
  config.splitShare = 0;  // Communicators that share resources run their calls one by one.
  return config;
}

}  // namespace

Communicators::Communicators(const Caller& caller)
    : caller_(caller), ordinal_(caller.ordinal()), nccl_(open_nccl()) {}

// A peer on this machine may wait for this rank to let go of a communicator, hence the one order.
Communicators::~Communicators() {
  for (; !aborted_ && !all_.empty(); all_.pop_back()) {
    if (!all_.back().handle) continue;
    caller_.release(
        [&] { require_success(nccl_.ncclCommDestroy(all_.back().handle), "ncclCommDestroy"); });
  }
}

ncclComm_t Communicators::join(std::span<const std::byte> id, int ranks, int rank,
                               const Traits& traits) {
  ncclUniqueId unique{};
  if (id.size() != sizeof unique) throw RunError("NCCL's id has {} bytes, not 128", id.size());
  std::memcpy(&unique, id.data(), sizeof unique);
  ncclConfig_t config = non_blocking(traits.max_blocks);
  ncclComm_t& joined = all_.emplace_back(Entry{.peers = traits.peers}).handle;
  issue(joined, "ncclCommInitRankConfig",
        [&] { return nccl_.ncclCommInitRankConfig(&joined, ranks, unique, rank, &config); });
  return joined;
}

ncclComm_t Communicators::split(ncclComm_t parent, int color, int key, const Traits& traits) {
  ncclConfig_t config = non_blocking(traits.max_blocks);
  ncclComm_t& child = all_.emplace_back(Entry{.peers = traits.peers}).handle;
  issue(parent, "ncclCommSplit", [&] {
    // It returns success at once, and only the parent's status tells when the child exists.
    const ncclResult_t status = nccl_.ncclCommSplit(parent, color, key, &child, &config);
    return status == ncclSuccess ? ncclInProgress : status;
  });
  if (child) issue(child, "ncclCommSplit", [&] { return status_of(child); });
  return child;
}

void Communicators::finish(const ncclComm_t& communicator, const char* name, ncclResult_t status) {
  for (int polls = 0; status == ncclInProgress; ++polls) {
    pause(polls);
    status = with_lock([&] { return status_of(communicator); });
  }
  if (status == ncclSuccess) return;
  const Entry& entry = *std::ranges::find(all_, communicator, &Entry::handle);
  require_success(status, fmt::format("{} {}", name, entry.peers));
}

void Communicators::check() {
  caller_.run([&] {
    with_lock([&] {
      // The world's comes last, since it says the least about who has failed.
      for (auto entry = all_.rbegin(); entry != all_.rend(); ++entry) {
        const ncclResult_t status = entry->handle ? status_of(entry->handle) : ncclSuccess;
        if (status == ncclSuccess || status == ncclInProgress) continue;
        require_success(status, "NCCL's link " + entry->peers);
      }
      return ncclSuccess;
    });
  });
}

// An abort frees memory, which waits for the kernels of the other communicators. In a group, all
// of those are told to stop first.
void Communicators::abort() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(aborted_, true)) return;
  }
  // A failure has been reported already, and more of them would only hide it. Each call is made
  // whatever became of the last, since any one may be what frees the GPU.
  static_cast<void>(cudaSetDevice(ordinal_));
  nccl_.ncclGroupStart();
  for (const Entry& entry : all_) {
    if (entry.handle) nccl_.ncclCommAbort(entry.handle);
  }
  nccl_.ncclGroupEnd();
}

void Communicators::pause(int polls) {
  constexpr int eager_polls = 1000;
  if (polls < eager_polls) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
}

ncclResult_t Communicators::status_of(ncclComm_t communicator) const {
  ncclResult_t status = ncclSuccess;
  const ncclResult_t asking = nccl_.ncclCommGetAsyncError(communicator, &status);
  return asking == ncclSuccess ? status : asking;
}

}  // namespace ppl::cuda

std::vector<std::byte> ppl::make_nccl_id() {
  ncclUniqueId id{};
  cuda::require_success(cuda::open_nccl().ncclGetUniqueId(&id), "ncclGetUniqueId");
  const std::span bytes = std::as_bytes(std::span(id.internal));
  return {bytes.begin(), bytes.end()};
}

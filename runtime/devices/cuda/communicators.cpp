#include "runtime/devices/cuda/communicators.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

#include "runtime/devices/cuda/gpus.h"
#include "support/error.h"

namespace ppl::cuda {
namespace {

static_assert(sizeof(ncclUniqueId) == nccl_id_bytes);

const Nccl& open_nccl() {
  try {
    return nccl();
  } catch (const MissingLibrary& error) {
    throw RunError("ranks on several GPUs need NCCL: {}", error.what());
  }
}

RunError failure_of(ncclResult_t status, std::string_view name) {
  const std::string_view detail = nccl().ncclGetLastError(nullptr);
  return RunError("{} failed: {}{}{}", name, nccl().ncclGetErrorString(status),
                  detail.empty() ? "" : ": ", detail);
}

void require_success(ncclResult_t status, std::string_view name) {
  if (status != ncclSuccess) throw failure_of(status, name);
}

ncclConfig_t config_with(int max_blocks) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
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
    caller_.release(
        [&] { require_success(nccl_.ncclCommDestroy(all_.back().handle), "ncclCommDestroy"); });
  }
}

ncclComm_t Communicators::join(std::span<const std::byte> id, int ranks, int rank,
                               const Traits& traits) {
  ncclUniqueId unique{};
  if (id.size() != sizeof unique) throw RunError("NCCL's id has {} bytes, not 128", id.size());
  std::memcpy(&unique, id.data(), sizeof unique);
  ncclConfig_t config = config_with(traits.max_blocks);
  ncclComm_t joined = nullptr;
  run([&] {
    const ncclResult_t status = nccl_.ncclCommInitRankConfig(&joined, ranks, unique, rank, &config);
    if (status != ncclSuccess) fail(status, "ncclCommInitRankConfig", traits.peers);
  });
  all_.push_back({joined, traits.peers});
  return joined;
}

ncclComm_t Communicators::split(ncclComm_t parent, int color, int key, const Traits& traits) {
  ncclConfig_t config = config_with(traits.max_blocks);
  ncclComm_t child = nullptr;
  issue(parent, "ncclCommSplit",
        [&] { return nccl_.ncclCommSplit(parent, color, key, &child, &config); });
  if (child) all_.push_back({child, traits.peers});
  return child;
}

void Communicators::check() {
  run([&] {
    // The world's comes last, since it says the least about who has failed.
    for (auto entry = all_.rbegin(); entry != all_.rend(); ++entry) {
      ncclResult_t status = ncclSuccess;
      const ncclResult_t asking = nccl_.ncclCommGetAsyncError(entry->handle, &status);
      if (asking != ncclSuccess) status = asking;
      if (status != ncclSuccess) fail(status, "NCCL's link", entry->peers);
    }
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
  for (const Entry& entry : all_) nccl_.ncclCommAbort(entry.handle);
  nccl_.ncclGroupEnd();
}

const std::string& Communicators::peers_of(ncclComm_t communicator) const {
  return std::ranges::find(all_, communicator, &Entry::handle)->peers;
}

void Communicators::fail(ncclResult_t status, const char* name, const std::string& peers) {
  throw failure_of(status, fmt::format("{} {}", name, peers));
}

}  // namespace ppl::cuda

std::vector<std::byte> ppl::make_nccl_id() {
  ncclUniqueId id{};
  cuda::require_success(cuda::open_nccl().ncclGetUniqueId(&id), "ncclGetUniqueId");
  const std::span bytes = std::as_bytes(std::span(id.internal));
  return {bytes.begin(), bytes.end()};
}

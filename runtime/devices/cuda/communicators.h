#pragma once

#include <deque>
#include <mutex>
#include <span>
#include <string>

#include "kernels/cuda/libraries.h"
#include "runtime/devices/cuda/caller.h"

namespace ppl::cuda {

// One rank's NCCL communicators. They are all non-blocking, since no other kind can be aborted
// safely. So any call may return before it has taken effect, and the calls here wait until it has.
//
// One thread drives them, while others may check() and abort(). All of NCCL's calls are made under
// one lock, since even its query for errors changes a communicator.
class Communicators {
 public:
  explicit Communicators(const Caller& caller);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators();

  struct Traits {
    int max_blocks = NCCL_CONFIG_UNDEF_INT;  // Each is a channel too, with buffers of its own.
    std::string peers;                       // For errors: "from rank 1".
  };

  // The communicator of all the ranks.
  ncclComm_t join(std::span<const std::byte> id, int ranks, int rank, const Traits& traits);

  // All of the parent's ranks split it together. Null for NCCL_SPLIT_NOCOLOR.
  ncclComm_t split(ncclComm_t parent, int color, int key, const Traits& traits);

  // Makes the call that `name` names. When this returns, its work is on its stream.
  template <typename Call>
  void issue(const ncclComm_t& communicator, const char* name, const Call& call) {
    caller_.run([&] { finish(communicator, name, with_lock(call)); });
  }

  void check();
  void abort();

  // Between two polls: short while the answer may be near, and then long enough to free the core.
  static void pause(int polls);

 private:
  struct Entry {
    ncclComm_t handle = nullptr;
    std::string peers;
  };

  template <typename Call>
  ncclResult_t with_lock(const Call& call) {
    const std::lock_guard lock(mutex_);
    if (aborted_) throw std::runtime_error("NCCL was aborted");
    return call();
  }

  ncclResult_t status_of(ncclComm_t communicator) const;
  void finish(const ncclComm_t& communicator, const char* name, ncclResult_t status);

  const Caller& caller_;
  const int ordinal_;  // For an abort that outlives the caller.
  const Nccl& nccl_;
  std::mutex mutex_;
  // Oldest first, which is one order on all ranks. NCCL fills an entry in from its own thread.
  std::deque<Entry> all_;
  bool aborted_ = false;
};

}  // namespace ppl::cuda

#pragma once

#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/libraries.h"
#include "runtime/devices/cuda/caller.h"

namespace ppl::cuda {

// One rank's NCCL communicators. They are all blocking, since the other kind starts a thread for
// every call. Once a communicator is connected, a call only enqueues, and waits for no peer.
//
// One thread drives them, and once all are made, others may check() and abort(). A blocking
// communicator can't be aborted safely during a call, so an abort waits for the call to return.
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
  void issue(ncclComm_t communicator, const char* name, const Call& call) {
    run([&] {
      const ncclResult_t status = call();
      if (status != ncclSuccess) fail(status, name, peers_of(communicator));
    });
  }

  void check();
  void abort();

 private:
  struct Entry {
    ncclComm_t handle = nullptr;
    std::string peers;
  };

  template <typename Calls>
  void run(const Calls& calls) {
    caller_.run([&] {
      const std::shared_lock lock(mutex_);
      if (aborted_) throw std::runtime_error("NCCL was aborted");
      calls();
    });
  }

  const std::string& peers_of(ncclComm_t communicator) const;
  [[noreturn]] static void fail(ncclResult_t status, const char* name, const std::string& peers);

  const Caller& caller_;
  const int ordinal_;  // For an abort that outlives the caller.
  const Nccl& nccl_;
  std::shared_mutex mutex_;  // Calls share it, and an abort takes it alone.
  std::vector<Entry> all_;   // Oldest first, which is one order on all ranks.
  bool aborted_ = false;
};

}  // namespace ppl::cuda

#pragma once

// The way in to NVIDIA's GPUs. It names none of CUDA's types, and a build without the toolkit
// implements it too, as a machine that has no GPU.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/links/transport.h"

namespace ppl {

class Barrier;

struct Gpus {
  int count = 0;
  std::string name;
  int64_t memory_bytes = 0;      // For arenas and NCCL on the smallest, after the context's.
  std::vector<std::string> ids;  // Each one's UUID, which is the same in every process.
  std::string missing;           // Why the count is 0.
  bool unusable = false;         // The count is 0, though the driver shows that there are some.
};

// Sets CUDA's and NCCL's variables as ppl needs them. Changing the environment is safe only while
// the process has one thread, so a process that will have more calls this first.
void set_gpu_environment();

// PPL_NCCL_TUNING=1: NCCL and the site's variables choose the algorithms, and so the order of sums.
// Throws RunError unless it is that, 0 or empty.
bool nccl_tunes_itself();

// Never throws, and takes no memory on any GPU. GPUs that ppl can't train on count as none.
// It comes before all the rest, and sets the environment if nobody has.
Gpus find_gpus();

// One rank's device, on one of the GPUs that find_gpus() counts. Several ranks may share a GPU.
std::unique_ptr<Device> make_cuda_device(int ordinal);

// Lets the first `count` GPUs copy to each other without the host, where the hardware can.
void enable_peer_access(int count);

inline constexpr size_t nccl_id_bytes = 128;

// Where one run's ranks meet. The process that makes it must live until they are connected.
std::vector<std::byte> make_nccl_id();

// Every rank calls it at once, each from a thread and on a GPU of its own, with a device from
// make_cuda_device() that has already run all its routines. This process's ranks share `threads`.
std::unique_ptr<Transport> connect_nccl(Device& device, std::span<const std::byte> id, int rank,
                                        const Topology& topology, Barrier& threads);

}  // namespace ppl

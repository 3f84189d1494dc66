// gpus.h for a build without the CUDA toolkit.

#include "runtime/devices/cuda/gpus.h"
#include "support/error.h"

namespace ppl {
namespace {

constexpr const char* reason = "this ppl was built without the CUDA toolkit";

}  // namespace

void set_gpu_environment() {}

bool nccl_tunes_itself() { return false; }

Gpus find_gpus() { return {.missing = reason}; }

std::unique_ptr<Device> make_cuda_device(int /*ordinal*/) { throw RunError("{}", reason); }

void enable_peer_access(int /*count*/) { throw RunError("{}", reason); }

std::vector<std::byte> make_nccl_id() { throw RunError("{}", reason); }

std::unique_ptr<Transport> connect_nccl(Device& /*device*/, std::span<const std::byte> /*id*/,
                                        int /*rank*/, const Topology& /*topology*/,
                                        Barrier& /*threads*/) {
  throw RunError("{}", reason);
}

}  // namespace ppl

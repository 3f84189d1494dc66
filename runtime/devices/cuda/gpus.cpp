#include "runtime/devices/cuda/gpus.h"

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "kernels/cuda/check.h"
#include "kernels/cuda/libraries.h"
#include "runtime/devices/cuda/caller.h"
#include "support/error.h"

namespace ppl {
namespace {

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    throw RunError("NVIDIA's driver finds no GPU{}",
                   std::getenv("CUDA_VISIBLE_DEVICES") ? " in CUDA_VISIBLE_DEVICES" : "");
  }
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    throw RunError("NVIDIA's driver (libcuda.so.1) is not installed");
  }
  if (status == cudaErrorInsufficientDriver) {
    throw RunError("NVIDIA's driver is for CUDA {}.{}, and this ppl needs one for CUDA {}",
                   driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  throw RunError("NVIDIA's driver can't start: {}", cudaGetErrorString(status));
}

// What is free can't be learned without a context, and would make plans differ from run to run.
// The reserve is for the context, the libraries' code and NCCL's buffers.
int64_t usable_bytes(const cudaDeviceProp& properties) {
  const auto total = static_cast<int64_t>(properties.totalGlobalMem);
  return total - std::min(total / 8, int64_t{4} << 30);
}

std::string id_of(const cudaDeviceProp& properties) {
  std::string id;
  for (const char byte : properties.uuid.bytes) id += fmt::format("{:02x}", uint8_t(byte));
  return id;
}

Gpus survey() {
  set_gpu_environment();
  Gpus gpus{.count = count_gpus()};
  for (int ordinal = 0; ordinal < gpus.count; ++ordinal) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    if (properties.major < 8) {
      throw RunError(
          "GPU {} ({}) has compute capability {}.{}, and ppl needs 8.0; CUDA_VISIBLE_DEVICES "
          "can hide it",
          ordinal, properties.name, properties.major, properties.minor);
    }
    if (ordinal == 0 || usable_bytes(properties) < gpus.memory_bytes) {
      gpus.name = properties.name;
      gpus.memory_bytes = usable_bytes(properties);
    }
    gpus.ids.push_back(id_of(properties));
  }
  cuda::cublaslt();
  return gpus;
}

// From the current GPU. Without access a copy still works, through the host.
void reach(int ordinal, int peer) {
  int possible = 0;
  cuda::check(cudaDeviceCanAccessPeer(&possible, ordinal, peer), "cudaDeviceCanAccessPeer");
  if (possible == 0) return;
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
  if (status == cudaErrorPeerAccessAlreadyEnabled || status == cudaErrorTooManyPeers) {
    static_cast<void>(cudaGetLastError());  // Or the check of the next launch would find it.
  } else {
    cuda::check(status, "cudaDeviceEnablePeerAccess");
  }
}

}  // namespace

// The driver and NCCL read each of these once, as they start. The user's own values stay.
void set_gpu_environment() {
  // Streams that share a hardware queue hold each other up, and there are 8 queues by default.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // Kernels of different communicators start in the order of the calls, which the plan has
  // verified.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // NCCL picks an algorithm by the message's size, and would connect it in the middle of a step.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

Gpus find_gpus() {
  static const Gpus gpus = [] {
    try {
      return survey();
    } catch (const std::exception& error) {
      return Gpus{.missing = error.what()};
    }
  }();
  return gpus;
}

void enable_peer_access(int count) {
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cuda::Caller(ordinal).run([&] {
      for (int peer = 0; peer < count; ++peer) {
        if (peer != ordinal) reach(ordinal, peer);
      }
    });
  }
}

}  // namespace ppl

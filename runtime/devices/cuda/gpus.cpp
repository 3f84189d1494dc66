#include "runtime/devices/cuda/gpus.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <cstdlib>
#include <exception>

#include "kernels/cuda/check.h"
#include "kernels/cuda/libraries.h"
#include "runtime/devices/cuda/caller.h"
#include "runtime/plan/nccl_budget.h"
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
    throw RunError(
        "NVIDIA's driver is for CUDA {}.{}, and this ppl was built for CUDA {}; update the driver, "
        "or build ppl with a toolkit of the driver's major version, from 12 on",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  throw RunError("NVIDIA's driver can't start: {}", cudaGetErrorString(status));
}

// What is free can't be learned without a context, and would make plans differ from run to run.
int64_t usable_bytes(const cudaDeviceProp& properties) {
  return static_cast<int64_t>(properties.totalGlobalMem) - nccl_budget::context_bytes;
}

std::string id_of(const cudaDeviceProp& properties) {
  std::string id;
  for (const char byte : properties.uuid.bytes) id += fmt::format("{:02x}", uint8_t(byte));
  return id;
}

// A machine without GPUs may have the driver's library, or the toolkit's stub of it.
bool driver_shows_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count > 0;
  int driver = 0;
  return status != cudaErrorNoDevice && status != cudaErrorStubLibrary &&
         cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0;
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

Gpus find_gpus() {
  static const Gpus gpus = [] {
    try {
      return survey();
    } catch (const std::exception& error) {
      return Gpus{.missing = error.what(), .unusable = driver_shows_gpus()};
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

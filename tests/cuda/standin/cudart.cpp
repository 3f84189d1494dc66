// The CUDA runtime's calls that ppl may use. One that it must not, such as cudaMemcpy, fails to
// link.

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/machine.h"

using namespace ppl::standin;

struct CUevent_st {
  int gpu = 0;
  bool timed = false;
  Point point;
  Clock clock;
  std::shared_ptr<std::chrono::steady_clock::time_point> stamp;  // Of a timed event's last record.
};

namespace {

constexpr int greatest_priority = -5;

// A call that fails leaves its error here, where the check of a later launch would find it.
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t answer(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

cudaError_t answer(const Machine::Lock& machine) { return answer(machine->status(current_gpu())); }

cudaError_t allocate(const char* call, int place, void** address, size_t bytes) {
  const Machine::Lock machine;
  machine->may_wait_for_gpu(call);
  *address = bytes == 0 ? nullptr : machine->memory.allocate(place, static_cast<int64_t>(bytes));
  return *address || bytes == 0 ? answer(machine) : answer(cudaErrorMemoryAllocation);
}

cudaError_t release(const char* call, int place, void* address) {
  const Machine::Lock machine;
  machine->may_wait_for_gpu(call);
  if (!address) return answer(machine);
  if (machine->memory.place_of(writes(address, 1), call) != place) {
    violation(fmt::format("{} gets memory of another GPU, or of another kind", call));
  }
  machine->release(address);
  return answer(machine);
}

// GPU 2 has no direct link to any other.
bool are_linked(int gpu, int peer) { return gpu != peer && gpu != 2 && peer != 2; }

bool has_access(const Machine::Lock& machine, int gpu, int peer) {
  return (machine->gpus[gpu].peers >> peer & 1) != 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are NVIDIA's.

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorInsufficientDriver: return "the driver is too old for this runtime";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorStreamCaptureInvalidated: return "the capture is invalid";
    default: return "a status that the stand-in never returns as an error";
  }
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  const Fault fault = settings().fault;
  *version = fault == Fault::driver ? 0 : fault == Fault::old_driver ? 11080 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().fault == Fault::driver || settings().fault == Fault::old_driver) {
    return answer(cudaErrorInsufficientDriver);
  }
  if (settings().gpus == 0) return answer(cudaErrorNoDevice);
  *count = settings().gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (gpu < 0 || gpu >= settings().gpus) return answer(cudaErrorInvalidDevice);
  const bool old = settings().fault == Fault::old_gpu && gpu == faulty_gpu;
  *properties = {};
  std::strcpy(properties->name, "Stand-in GPU");
  properties->uuid.bytes[0] = static_cast<char>(gpu);
  properties->totalGlobalMem = Memory::bytes_per_place;
  properties->multiProcessorCount = 132;
  properties->major = old ? 7 : 9;
  properties->minor = old ? 5 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  const bool counts = attribute == cudaDevAttrMultiProcessorCount;
  const bool minor = attribute == cudaDevAttrComputeCapabilityMinor;
  if (!counts && !minor && attribute != cudaDevAttrComputeCapabilityMajor)
    violation("the stand-in lacks an attribute");
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, gpu);
  *value = counts ? properties.multiProcessorCount : minor ? properties.minor : properties.major;
  return status;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= settings().gpus) return answer(cudaErrorInvalidDevice);
  static const int first = gpu;
  if (gpu != first && !settings().folder.empty()) {
    violation("a process that is one rank takes memory for a context on a second GPU");
  }
  Host::current().gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  const Machine::Lock machine;
  machine->gpus[current_gpu()].yields = flags == cudaDeviceScheduleYield;
  return answer(machine);
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int gpu, int peer) {
  *possible = static_cast<int>(are_linked(gpu, peer));
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  const Machine::Lock machine;
  machine->may_wait_for_gpu("cudaDeviceEnablePeerAccess");
  if (!are_linked(current_gpu(), peer)) return answer(cudaErrorInvalidDevice);
  if (has_access(machine, current_gpu(), peer)) return answer(cudaErrorPeerAccessAlreadyEnabled);
  machine->gpus[current_gpu()].peers |= uint64_t{1} << peer;
  return answer(machine);
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu();
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  const Machine::Lock machine;
  machine->may_wait_for_gpu("cudaFuncGetAttributes");
  machine->gpus[current_gpu()].kernels_loaded = true;
  *attributes = {};
  return answer(machine);
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate("cudaMalloc", current_gpu(), address, bytes);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return allocate("cudaMallocHost", Memory::pinned, address, bytes);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return allocate("cudaHostAlloc", Memory::pinned, address, bytes);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Machine::Lock machine;
  *free = machine->memory.free_bytes(current_gpu());
  *total = Memory::bytes_per_place;
  return answer(machine);
}

cudaError_t cudaFree(void* address) { return release("cudaFree", current_gpu(), address); }

cudaError_t cudaFreeHost(void* address) { return release("cudaFreeHost", Memory::pinned, address); }

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  enqueue(stream, "cudaMemsetAsync", {writes(to, static_cast<int64_t>(bytes))},
          [=] { std::memset(to, value, bytes); });
  return answer(Machine::Lock());
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  const Machine::Lock machine;
  const std::string name = "cudaMemcpyAsync";
  Stream& stream = machine->stream(handle, name);
  const auto size = static_cast<int64_t>(bytes);
  const std::array accesses{reads(from, size), writes(to, size)};
  const bool upload = machine->memory.place_of(accesses[0], name) == Memory::pinned;
  const bool download = machine->memory.place_of(accesses[1], name) == Memory::pinned;
  if (upload && download) violation(name + " from the host to the host blocks the host");
  if ((upload || download) && stream.capture) violation(name + " to or from the host is captured");
  const cudaMemcpyKind actual = upload     ? cudaMemcpyHostToDevice
                                : download ? cudaMemcpyDeviceToHost
                                           : cudaMemcpyDeviceToDevice;
  if (kind != cudaMemcpyDefault && kind != actual) violation(name + " has the wrong direction");
  if (std::abs(static_cast<const char*>(from) - static_cast<char*>(to)) < size) {
    violation(name + " has two sides that overlap");
  }
  const int source = machine->memory.place_of(accesses[0], name);
  if (!upload && are_linked(stream.gpu, source) && !has_access(machine, stream.gpu, source)) {
    violation(name + " goes through the host, for want of peer access");
  }

  if (download) machine->memory.expect_download(to, size);
  machine->enqueue_copy(stream, {name, [=] { std::memcpy(to, from, bytes); }}, accesses);
  if (upload || download)
    machine->memory.watch_copy(upload ? from : to, size, upload, stream.end());
  return answer(machine);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = greatest_priority;
  return answer(Machine::Lock());
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  if (flags != cudaStreamNonBlocking) violation("a stream is made that waits for stream 0");
  if (priority > 0 || priority < greatest_priority) violation("a priority is out of range");
  const Machine::Lock machine;
  machine->may_wait_for_gpu("cudaStreamCreate");
  *stream = machine->create_stream(priority);
  return answer(machine);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Machine::Lock machine;
  machine->destroy_stream(machine->live_stream(stream, "cudaStreamDestroy"));
  return answer(machine);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Machine::Lock machine;
  const Stream& stream = machine->live_stream(handle, "cudaStreamSynchronize");
  machine->wait(stream.end(), Clock(stream.clock));
  return answer(machine);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const Machine::Lock machine;
  Stream& stream = machine->live_stream(handle, "cudaStreamWaitEvent");
  stream.clock.join(event->clock);
  machine->enqueue(stream, {.name = "cudaStreamWaitEvent", .after = event->point}, {});
  return answer(machine);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  enqueue(stream, "cudaLaunchHostFunc", {}, [=] { function(data); });
  return answer(Machine::Lock());
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  Host::current().allocated("cudaEventCreate");
  *event = new CUevent_st{current_gpu(), (flags & cudaEventDisableTiming) == 0};
  return answer(Machine::Lock());
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return answer(Machine::Lock());
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Machine::Lock machine;
  Stream& stream = machine->live_stream(handle, "cudaEventRecord");
  if (event->gpu != stream.gpu) {
    violation(fmt::format("an event of GPU {} is recorded on GPU {}", event->gpu, stream.gpu));
  }
  if (event->timed) {
    using Time = std::chrono::steady_clock;
    const auto stamp = event->stamp = std::make_shared<Time::time_point>(Time::now());
    if (!stream.queue.empty()) {
      machine->enqueue(stream, {"cudaEventRecord", [stamp] { *stamp = Time::now(); }}, {});
    }
  }
  event->point = stream.end();
  event->clock = stream.clock;
  return answer(machine);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Machine::Lock machine;
  const bool reached = machine->poll(event->point, event->clock);
  const cudaError_t status = answer(machine);
  return status == cudaSuccess && !reached ? cudaErrorNotReady : status;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Machine::Lock machine;
  if (!start->timed || !end->timed) violation("an event is timed that was made without timing");
  if (!start->stamp || !end->stamp) violation("an event is timed that was never recorded");
  if (!machine->known_to_hosts(end->point)) violation("an event is timed before it is reached");
  *milliseconds = std::chrono::duration<float, std::milli>(*end->stamp - *start->stamp).count();
  return answer(machine);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

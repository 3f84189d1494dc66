// The real libraries accept what ppl asks of them, as far as they can tell without a device. cuDNN
// compiles attention for a GPU that is only described to it, within the workspace that the planner
// sets aside. Nothing runs.

#include <dlfcn.h>

#include <fmt/format.h>
#include <set>
#include <tuple>

#include "kernels/cuda/products/attention_tiles.h"
#include "kernels/cuda/products/cudnn_attention.h"
#include "kernels/cuda/products/matmul.h"
#include "tests/catch.h"
#include "tests/cuda/products/cases.h"

namespace ppl::cuda::products {
namespace {

using testing::Layer;

struct Gpu {
  const char* name;
  int capability;
  int multiprocessors;
  int shared_bytes;
  int l2_bytes;
};

constexpr Gpu a100{"A100", 80, 108, 166912, 40 << 20};
constexpr Gpu h100{"H100", 90, 132, 232448, 50 << 20};
constexpr Gpu b200{"B200", 100, 148, 232448, 126 << 20};
constexpr Gpu rtx5090{"RTX 5090", 120, 170, 101376, 96 << 20};

// cuDNN wants every one of these keys. The last three came after 9.19, which ignores them.
std::string describe(const Gpu& gpu) {
  return fmt::format(
      R"({{"deviceName": "{0}", "deviceVer": {1}, "multiProcessorCount": {2},
           "maxSharedMemoryPerBlockOptin": {3}, "l2CacheSize": {4},
           "cudaDeviceId": 0, "driverVer": 13000, "isTccDriver": 0, "pciDeviceId": 0,
           "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
           "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "warpSize": 32,
           "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxSharedMemoryPerBlock": 49152,
           "reservedSharedMemoryPerBlock": 1024, "totalGlobalMem": 85000000000,
           "memClockRateKHz": 2619000, "smClockRateKHz": 1980000, "supportCoopLaunch": 1,
           "smCountOrigin": 0, "oversizedSharedMemoryPerBlock": 0, "memoryBusWidth": 5120}})",
      gpu.name, 10 * gpu.capability, gpu.multiprocessors, gpu.shared_bytes, gpu.l2_bytes);
}

// A real handle takes a device. This one is a descriptor of the GPU's properties.
template <const Gpu& gpu>
cudnnStatus_t create_handle(cudnnHandle_t* handle) {
  const std::string text = describe(gpu);
  cudnnBackendDescriptor_t properties = nullptr;
  REQUIRE(cudnn().cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties) ==
          CUDNN_STATUS_SUCCESS);
  REQUIRE(cudnn().cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                           CUDNN_TYPE_CHAR, std::ssize(text),
                                           text.c_str()) == CUDNN_STATUS_SUCCESS);
  *handle = static_cast<cudnnHandle_t>(properties);
  return cudnn().cudnnBackendFinalize(properties);
}

// Gives the properties to the descriptors that would have found them through the handle.
cudnnStatus_t set_attribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  static cudnnBackendDescriptor_t properties = nullptr;
  const auto set = cudnn().cudnnBackendSetAttribute;
  const auto give_properties = [&](cudnnBackendAttributeName_t as) {
    return set(descriptor, as, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&properties));
  };
  if (type == CUDNN_TYPE_HANDLE) {
    properties = *static_cast<const cudnnHandle_t*>(values);
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    return give_properties(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  }
  if (name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH) {
    REQUIRE(give_properties(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP) == CUDNN_STATUS_SUCCESS);
  }
  if (name == CUDNN_ATTR_ENGINE_OPERATION_GRAPH) {
    REQUIRE(give_properties(CUDNN_ATTR_ENGINE_DEVICEPROP) == CUDNN_STATUS_SUCCESS);
  }
  return set(descriptor, name, type, count, values);
}

// What each engine that compiled has asked for.
std::vector<int64_t> wanted_bytes;

cudnnStatus_t get_attribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                            void* values) {
  const auto status = cudnn().cudnnBackendGetAttribute(descriptor, name, type, room, count, values);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    wanted_bytes.push_back(*static_cast<int64_t*>(values));
  }
  return status;
}

template <const Gpu& gpu>
Cudnn without_device() {
  REQUIRE(dlopen(PPL_FAKE_DRIVER, RTLD_NOW) != nullptr);
  Cudnn library = cudnn();
  library.cudnnCreate = create_handle<gpu>;
  library.cudnnDestroy = [](cudnnHandle_t handle) {
    return cudnn().cudnnBackendDestroyDescriptor(handle);
  };
  library.cudnnBackendSetAttribute = set_attribute;
  library.cudnnBackendGetAttribute = get_attribute;
  // The variant pack is real, and only the launch is left out.
  library.cudnnSetStream = [](auto...) { return CUDNN_STATUS_SUCCESS; };
  library.cudnnBackendExecute = [](auto...) { return CUDNN_STATUS_SUCCESS; };
  return library;
}

const std::vector alignments(max_operands, 16);

// Nothing reads through these addresses.
void pretend_to_launch(const Routine& routine) {
  alignas(256) std::byte memory{};
  const std::vector operands(max_operands, &memory);
  routine({operands, &memory});
}

// One of each shape that cuDNN is given.
std::vector<AttentionProblem> calls_for(const AttentionProblem& problem, int capability) {
  if (suits_cudnn(problem, capability, {})) return {problem};
  if (!suits_tiles(problem, capability, {})) return {};
  const AttentionTiles tiles(problem, {});
  std::vector<AttentionProblem> calls;
  std::set<std::tuple<int64_t, int64_t, bool>> shapes;
  tiles.for_each(problem.by.queries.over.size - 1, [&](const AttentionTile& tile) {
    if (shapes.emplace(tile.queries.size, tile.keys.size, tile.causal).second)
      calls.push_back(tiles.problem_of(tile));
  });
  return calls;
}

template <const Gpu& gpu>
void check_accepted(const Layer& layer) {
  const Cudnn library = without_device<gpu>();
  for (const Kernel& kernel : testing::kernels_of(layer)) {
    const AttentionProblem problem(kernel);
    CAPTURE(gpu.name, layer.batch, layer.seq, layer.heads, layer.kv_heads, layer.d, layer.by.causal,
            problem.backward, problem.deterministic);
    for (const AttentionProblem& call : calls_for(problem, gpu.capability)) {
      CAPTURE(call.seq, call.keys, call.by.causal);
      CudnnAttention attention(library, gpu.capability);
      wanted_bytes.clear();
      CHECK_NOTHROW(pretend_to_launch(attention.prepare(call, alignments, {})));
      // The best engine fits, and not merely some slower one.
      REQUIRE(!wanted_bytes.empty());
      CHECK(wanted_bytes.front() <= CudnnSizes(call, {}).scratch_bytes);
    }
  }
}

void check_accepted_by_all(const Layer& layer) {
  REQUIRE(!calls_for(AttentionProblem(testing::kernels_of(layer)[0]), hopper).empty());
  check_accepted<a100>(layer);
  check_accepted<h100>(layer);
  check_accepted<b200>(layer);
  check_accepted<rtx5090>(layer);
}

TEST_CASE("cuDNN compiles the attention of a 1B Llama, from Ampere to Blackwell") {
  check_accepted_by_all(
      {.batch = 2, .seq = 4096, .heads = 32, .kv_heads = 8, .d = 64, .fused_qkv = true});
}

// It takes minutes, and so runs only when its tag is given.
TEST_CASE("cuDNN compiles other attentions", "[.sweep]") {
  for (const Layer& layer : std::initializer_list<Layer>{{1, 128, 1, 1, 8},
                                                         {2, 128, 4, 2, 16, true},
                                                         {3, 256, 4, 1, 40, true, {1, false}},
                                                         {64, 1024, 12, 12, 64, true},
                                                         {2, 384, 6, 6, 80, false, {1, false}},
                                                         {4, 2048, 28, 4, 96},
                                                         {1, 8192, 32, 8, 128},
                                                         {1, 8192, 16, 1, 128},
                                                         {1, 32768, 4, 4, 128},
                                                         {1, 131'072, 32, 8, 128, true},
                                                         {2, 1024, 8, 4, 192},
                                                         {2, 1024, 8, 4, 256}}) {
    check_accepted_by_all(layer);
  }
}

TEST_CASE("cuDNN compiles latent attention", "[.sweep]") {
  check_accepted_by_all(
      {.batch = 1, .seq = 4096, .heads = 128, .kv_heads = 128, .d = 192, .value_size = 128});
}

TEST_CASE("cuDNN compiles the tiles of context parallelism", "[.sweep]") {
  check_accepted_by_all({1, 4096, 8, 1, 128, false, {.queries = {{8, 1}, 512, 4096}}});
  check_accepted_by_all({1, 1280, 4, 4, 64, false, {.queries = {{3, 1}, 640, 1920}}});
}

TEST_CASE("cuBLASLt takes ppl's descriptors") {
  // Only the calls that need a handle are left out, since a handle takes a driver.
  CublasLt library = cublaslt();
  library.cublasLtCreate = [](cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; };
  library.cublasLtMatmul = [](auto...) { return CUBLAS_STATUS_SUCCESS; };
  library.cublasLtMatmulAlgoGetHeuristic = [](auto, auto, auto, auto, auto, auto, auto, auto, auto,
                                              int* found) {
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
  };
  Blas blas(library);
  for (const auto cases : {testing::batched_matmul_cases, testing::epilogue_cases}) {
    for (const testing::Case& test : cases()) {
      INFO(test.name);
      CHECK_NOTHROW(pretend_to_launch(prepare_matmul(blas, test.kernel, alignments, {}, {})));
    }
  }
}

}  // namespace
}  // namespace ppl::cuda::products

// cuDNN's calls that ppl may use. A descriptor is a bag of attributes, and a plan is the graph that
// its descriptors spell. Whether the real library accepts them is real_libraries_test.cpp's
// question.

#include "tests/cuda/products/standin/cudnn.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "tests/cuda/products/standin/graphs.h"
#include "tests/cuda/standin/standin.h"

using namespace ppl::standin;

struct cudnnContext {
  int gpu = current_gpu();
  cudaStream_t stream = nullptr;
};

namespace {

using Name = cudnnBackendAttributeName_t;

void require(bool holds, const char* rule) {
  if (!holds) violation(fmt::format("cuDNN: {}", rule));
}

struct Plan {
  Graph graph;
  std::vector<int64_t> ids;  // Of each value.
  Fusion fusion;
  int gpu = current_gpu();
  int launches = 0;
};

struct Descriptor;
using Shared = std::shared_ptr<Descriptor>;

struct Descriptor {
  template <class T>
  std::vector<T> list(Name name) const {
    require(numbers.contains(name), "a descriptor lacks an attribute");
    const std::vector<std::byte>& bytes = numbers.at(name);
    require(!bytes.empty() && bytes.size() % sizeof(T) == 0, "an attribute has the wrong type");
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }

  template <class T>
  T get(Name name) const {
    return list<T>(name)[0];
  }

  bool flag(Name name) const { return numbers.contains(name) && get<char>(name) != 0; }

  const Descriptor& part(Name name) const {
    require(parts.contains(name), "a descriptor lacks an attribute");
    return *parts.at(name).at(0);
  }

  cudnnBackendDescriptorType_t type;
  bool is_final = false;
  std::map<Name, std::vector<std::byte>> numbers;
  std::map<Name, std::vector<Shared>> parts;
  int engine = 0;              // Of an engine's configuration: its place among the suggestions.
  std::shared_ptr<Plan> plan;  // Of a graph, and of all that is made from one.
};

Shared& open(cudnnBackendDescriptor_t descriptor) { return *static_cast<Shared*>(descriptor); }

size_t width_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    case CUDNN_TYPE_DATA_TYPE:
    case CUDNN_TYPE_HEUR_MODE:
    case CUDNN_TYPE_KNOB_TYPE:
    case CUDNN_TYPE_POINTWISE_MODE:
    case CUDNN_TYPE_REDUCTION_OPERATOR_TYPE: return 4;
    default: violation("cuDNN: the stand-in lacks a type of attribute");
  }
}

Graph::Axes axes_of(const Descriptor& tensor, Name name) {
  const auto axes = tensor.list<int64_t>(name);
  require(axes.size() == 4, "a tensor does not have four axes");
  return {axes[0], axes[1], axes[2], axes[3]};
}

// The index of a tensor among the plan's values, which it joins if it is new.
int value_of(const Descriptor& tensor, Plan& plan) {
  const Graph::Value value{tensor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                           axes_of(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS),
                           axes_of(tensor, CUDNN_ATTR_TENSOR_STRIDES),
                           tensor.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL)    ? Graph::Storage::none
                           : tensor.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE) ? Graph::Storage::host
                                                                        : Graph::Storage::device};
  require(tensor.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 16, "an alignment is not 16");
  const auto id = tensor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  const auto index = std::ranges::find(plan.ids, id) - plan.ids.begin();
  if (index == std::ssize(plan.ids)) {
    plan.ids.push_back(id);
    plan.graph.values.push_back(value);
  }
  require(plan.graph.values[index] == value, "two tensors have one id");
  return static_cast<int>(index);
}

Graph::Op op_of(const Descriptor& operation, Plan& plan) {
  const auto value = [&](Name name) { return value_of(operation.part(name), plan); };
  const auto require_fp32 = [](const Descriptor& how, Name name) {
    require(how.get<cudnnDataType_t>(name) == CUDNN_DATA_FLOAT, "a sum is not in fp32");
  };
  switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      require_fp32(operation.part(CUDNN_ATTR_OPERATION_MATMUL_DESC), CUDNN_ATTR_MATMUL_COMP_TYPE);
      return {Graph::Kind::matmul,
              {value(CUDNN_ATTR_OPERATION_MATMUL_ADESC), value(CUDNN_ATTR_OPERATION_MATMUL_BDESC)},
              value(CUDNN_ATTR_OPERATION_MATMUL_CDESC)};
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: {
      const Descriptor& how = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
      require_fp32(how, CUDNN_ATTR_REDUCTION_COMP_TYPE);
      return {Graph::Kind::reduction,
              {value(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)},
              value(CUDNN_ATTR_OPERATION_REDUCTION_YDESC),
              how.get<int>(CUDNN_ATTR_REDUCTION_OPERATOR)};
    }
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return {Graph::Kind::reshape,
              {value(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)},
              value(CUDNN_ATTR_OPERATION_RESHAPE_YDESC)};
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: break;
    default: violation("cuDNN: an op is not one that causal attention can be made of");
  }
  const Descriptor& how = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  Graph::Op op{Graph::Kind::pointwise,
               {},
               value(CUDNN_ATTR_OPERATION_POINTWISE_YDESC),
               how.get<int>(CUDNN_ATTR_POINTWISE_MODE)};
  for (const Name name :
       {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
        CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
    if (operation.parts.contains(name)) op.inputs.push_back(value(name));
  }
  if (op.mode == CUDNN_POINTWISE_GEN_INDEX) op.axis = how.get<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
  if (op.mode != CUDNN_POINTWISE_CMP_GE) require_fp32(how, CUDNN_ATTR_POINTWISE_MATH_PREC);
  return op;
}

void require_current(cudnnHandle_t handle) {
  require(handle->gpu == current_gpu(), "a handle is used on another GPU than it was made on");
}

std::shared_ptr<Plan> plan_of(const Descriptor& graph) {
  require_current(graph.get<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
  auto plan = std::make_shared<Plan>();
  for (const Shared& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    plan->graph.ops.push_back(op_of(*operation, *plan));
  }
  plan->fusion = fuse(plan->graph);
  plan->fusion.workspace_bytes += cudnn_release().extra_workspace_bytes;
  return plan;
}

bool needs_own_engine(const Plan& plan) {
  return cudnn_release().capability / 10 == 10 && plan.fusion.keeps_score_gradients;
}

// The one engine that must be asked for by number, as cudnn-frontend does.
bool has_engine(const Descriptor& configuration, const Plan& plan) {
  using Knobs = std::map<cudnnBackendKnobType_t, int64_t>;
  Knobs knobs;
  for (const Shared& knob : configuration.parts.at(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES)) {
    knobs[knob->get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        knob->get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  const CudnnRelease& release = cudnn_release();
  const Knobs older{{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}};
  const Knobs newer{{CUDNN_KNOB_TYPE_KERNEL_CFG, 2}, {CUDNN_KNOB_TYPE_STAGES, 2},
                    {CUDNN_KNOB_TYPE_TILE_M, 3},     {CUDNN_KNOB_TYPE_TILE_N, 2},
                    {CUDNN_KNOB_TYPE_STREAM_K, 0},   {CUDNN_KNOB_TYPE_TILE_CGA_M, 0}};
  const Descriptor& engine = configuration.part(CUDNN_ATTR_ENGINECFG_ENGINE);
  require(release.version >= 91800, "before 9.18, no gradient on Blackwell is deterministic");
  return needs_own_engine(plan) && knobs == (release.version < 92300 ? older : newer) &&
         engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == (release.capability > 103 ? 17 : 5);
}

// The address of each of the plan's values.
std::vector<void*> addresses_of(const Plan& plan, const Descriptor& pack) {
  const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == pointers.size(), "the ids and the addresses differ in number");
  std::vector<void*> addresses(plan.ids.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const auto found = std::ranges::find(ids, plan.ids[i]);
    if (found != ids.end()) addresses[i] = pointers[found - ids.begin()];
    require((addresses[i] == nullptr) == (plan.graph.values[i].storage == Graph::Storage::none),
            "the values with addresses are not those with storage");
  }
  return addresses;
}

}  // namespace

CudnnRelease& ppl::standin::cudnn_release() {
  thread_local CudnnRelease release;
  return release;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are NVIDIA's.

size_t cudnnGetVersion() { return cudnn_release().version; }

size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = CUDART_VERSION / 1000;
  *minor = 0;
  return 0;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  return status == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED
             ? "CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED"
             : "a status that the stand-in never returns as an error";
}

void cudnnGetLastErrorString(char* message, size_t /*size*/) { message[0] = '\0'; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  may_wait_for_gpu("cudnnCreate");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  may_wait_for_gpu("cudnnDestroy");
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Shared(std::make_shared<Descriptor>(Descriptor{type}));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &open(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& descriptor = *open(handle);
  require(!descriptor.is_final, "a descriptor is changed after it is finalized");
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* bytes = static_cast<const std::byte*>(values);
    descriptor.numbers[name].assign(bytes, bytes + count * width_of(type));
    return CUDNN_STATUS_SUCCESS;
  }
  std::vector<Shared>& parts = descriptor.parts[name] = {};
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(open(static_cast<const cudnnBackendDescriptor_t*>(values)[i]));
    require(parts.back()->is_final, "a descriptor is used before it is finalized");
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = *open(handle);
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    descriptor.plan = plan_of(descriptor);
  } else if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    descriptor.plan = descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).plan;
    require(!needs_own_engine(*descriptor.plan),
            "on Blackwell, the engine suggested for a deterministic gradient is five times slower");
  } else if (descriptor.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
    descriptor.plan =
        descriptor.part(CUDNN_ATTR_ENGINECFG_ENGINE).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).plan;
    if (!has_engine(descriptor, *descriptor.plan)) return CUDNN_STATUS_NOT_SUPPORTED;
    descriptor.engine = 1;
  } else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    may_wait_for_gpu("compiling a plan of cuDNN's");
    require_current(descriptor.get<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    const Descriptor& engine = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    if (engine.engine == 0) return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
    descriptor.plan = engine.plan;
  }
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t room,
                                       int64_t* count, void* values) {
  const Descriptor& descriptor = *open(handle);
  require(descriptor.is_final, "a descriptor is read before it is finalized");
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && room == 1) {
    *count = 1;
    *static_cast<int64_t*>(values) = descriptor.plan->fusion.workspace_bytes;
    return CUDNN_STATUS_SUCCESS;
  }
  require(name == CUDNN_ATTR_ENGINEHEUR_RESULTS, "the stand-in lacks an attribute to read");
  *count = cudnn_release().engines;
  for (int i = 0; i < std::min(room, *count); ++i) {
    Descriptor& engine = *open(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
    engine = {.type = engine.type, .is_final = true, .engine = i, .plan = descriptor.plan};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t compiled,
                                  cudnnBackendDescriptor_t variants) {
  const Descriptor& pack = *open(variants);
  require(open(compiled)->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
              open(compiled)->is_final && pack.is_final,
          "a launch lacks a finalized plan or variant pack");
  const std::shared_ptr<Plan> plan = open(compiled)->plan;
  require_current(handle);
  require(plan->gpu == current_gpu(), "a plan runs on another GPU than it was made for");

  void* workspace = pack.get<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  std::vector accesses{writes(workspace, plan->fusion.workspace_bytes)};
  std::vector<void*> addresses = addresses_of(*plan, pack);
  // Constants are read now, and the rest when the stream gets there.
  const auto constants = std::make_shared<std::vector<float>>(addresses.size());
  for (int i = 0; i < std::ssize(addresses); ++i) {
    const Graph::Value& value = plan->graph.values[i];
    if (value.storage == Graph::Storage::host) {
      addresses[i] = &((*constants)[i] = *static_cast<const float*>(addresses[i]));
    } else if (value.storage == Graph::Storage::device) {
      accesses.push_back({addresses[i], extent_bytes(tensor_of(value)), is_output(plan->graph, i)});
      require(!overlap(accesses.front(), accesses.back()), "the workspace overlaps a tensor");
    }
  }
  for (const Access& access : accesses) {
    require(reinterpret_cast<uintptr_t>(access.address) % 16 == 0, "an address is not aligned");
  }

  const bool reorders = plan->fusion.has_atomics && ++plan->launches % 2 == 0;
  enqueue(handle->stream, "cudnnBackendExecute", accesses,
          [plan, addresses, constants, workspace, reorders] {
            spoil(workspace, plan->fusion.workspace_bytes);
            interpret(plan->graph, addresses, reorders ? Order::descending : Order::ascending);
          });
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

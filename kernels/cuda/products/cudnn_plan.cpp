#include "kernels/cuda/products/cudnn_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "kernels/cuda/products/places.h"

namespace ppl::cuda::products {
namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Kind = CudnnGraph::Kind;
using Storage = CudnnGraph::Storage;

std::string describe(const Cudnn& library, cudnnStatus_t status) {
  std::array<char, 512> text{};
  library.cudnnGetLastErrorString(text.data(), text.size() - 1);
  const std::string_view all = text.data();
  const std::string_view detail = all.substr(0, all.find('\n'));
  const char* name = library.cudnnGetErrorString(status);
  return detail.empty() ? name : fmt::format("{} ({})", name, detail);
}

void check_cudnn(const Cudnn& library, cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuDNN failed at {}: {}", what, describe(library, status)));
}

cudnnHandle_t create_handle(const Cudnn& library) {
  cudnnHandle_t handle = nullptr;
  check_cudnn(library, library.cudnnCreate(&handle), "creating a handle");
  return handle;
}

int64_t id_of(size_t value) { return static_cast<int64_t>(value) + 1; }

constexpr cudnnBackendAttributeType_t type_of(int64_t) { return CUDNN_TYPE_INT64; }
constexpr cudnnBackendAttributeType_t type_of(bool) { return CUDNN_TYPE_BOOLEAN; }
constexpr cudnnBackendAttributeType_t type_of(Descriptor) { return CUDNN_TYPE_BACKEND_DESCRIPTOR; }
constexpr cudnnBackendAttributeType_t type_of(const void*) { return CUDNN_TYPE_VOID_PTR; }
constexpr cudnnBackendAttributeType_t type_of(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
constexpr cudnnBackendAttributeType_t type_of(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
constexpr cudnnBackendAttributeType_t type_of(cudnnBackendHeurMode_t) {
  return CUDNN_TYPE_HEUR_MODE;
}
constexpr cudnnBackendAttributeType_t type_of(cudnnBackendKnobType_t) {
  return CUDNN_TYPE_KNOB_TYPE;
}
constexpr cudnnBackendAttributeType_t type_of(cudnnPointwiseMode_t) {
  return CUDNN_TYPE_POINTWISE_MODE;
}
constexpr cudnnBackendAttributeType_t type_of(cudnnReduceTensorOp_t) {
  return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
}

// Points at its values, and so lives only within the expression that makes a descriptor.
struct Attribute {
  template <class T>
  Attribute(cudnnBackendAttributeName_t name, std::span<const T> values)
      : name(name),
        type(type_of(T{})),
        count(std::ssize(values)),
        values(static_cast<const void*>(values.data())) {}

  template <class T>
  Attribute(cudnnBackendAttributeName_t name, const T& value)
      : Attribute(name, std::span<const T>(&value, 1)) {}

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  const void* values;
};

using Attributes = std::initializer_list<Attribute>;

// Makes descriptors, and owns them.
class Descriptors {
 public:
  explicit Descriptors(const Cudnn& library) : library_(library) {}

  Descriptor create(cudnnBackendDescriptorType_t type, Attributes attributes = {}) {
    Descriptor descriptor = nullptr;
    check_cudnn(library_, library_.cudnnBackendCreateDescriptor(type, &descriptor),
                "creating a descriptor");
    owned_.emplace_back(descriptor, library_.cudnnBackendDestroyDescriptor);
    for (const Attribute& attribute : attributes) set(descriptor, attribute);
    return descriptor;
  }

  void set(Descriptor descriptor, const Attribute& attribute) const {
    const auto [name, type, count, values] = attribute;
    check_cudnn(library_, library_.cudnnBackendSetAttribute(descriptor, name, type, count, values),
                "setting an attribute");
  }

  // This is where cuDNN says no, and some layouts that it can't take it calls bad parameters.
  Descriptor finalize(Descriptor descriptor) const {
    const cudnnStatus_t status = library_.cudnnBackendFinalize(descriptor);
    if (status == CUDNN_STATUS_SUCCESS) return descriptor;
    throw Unsupported("cuDNN answers " + describe(library_, status));
  }

  Descriptor make(cudnnBackendDescriptorType_t type, Attributes attributes) {
    return finalize(create(type, attributes));
  }

  // Fills as much of `values` as it can, and returns how many the attribute has.
  template <class T>
  int64_t get(Descriptor descriptor, cudnnBackendAttributeName_t name, std::span<T> values) const {
    int64_t count = 0;
    check_cudnn(
        library_,
        library_.cudnnBackendGetAttribute(descriptor, name, type_of(T{}), std::ssize(values),
                                          &count, static_cast<void*>(values.data())),
        "reading an attribute");
    return count;
  }

  std::vector<std::shared_ptr<void>> take() { return std::move(owned_); }

 private:
  const Cudnn& library_;
  std::vector<std::shared_ptr<void>> owned_;
};

Descriptor make_tensor(Descriptors& all, const CudnnGraph::Value& value, int64_t id) {
  return all.make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                  {{CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                   {CUDNN_ATTR_TENSOR_DATA_TYPE, value.type},
                   {CUDNN_ATTR_TENSOR_DIMENSIONS, std::span<const int64_t>(value.shape)},
                   {CUDNN_ATTR_TENSOR_STRIDES, std::span<const int64_t>(value.strides)},
                   {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{vector_bytes}},
                   {CUDNN_ATTR_TENSOR_IS_VIRTUAL, value.storage == Storage::none},
                   {CUDNN_ATTR_TENSOR_IS_BY_VALUE, value.storage == Storage::host}});
}

Descriptor make_pointwise(Descriptors& all, const CudnnGraph::Op& op,
                          const std::vector<Descriptor>& tensors) {
  Descriptor function =
      all.create(CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                 {{CUDNN_ATTR_POINTWISE_MODE, static_cast<cudnnPointwiseMode_t>(op.mode)},
                  {CUDNN_ATTR_POINTWISE_MATH_PREC, op.math}});
  if (op.mode == CUDNN_POINTWISE_GEN_INDEX) all.set(function, {CUDNN_ATTR_POINTWISE_AXIS, op.axis});
  Descriptor operation =
      all.create(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                 {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, all.finalize(function)},
                  {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensors[op.output]}});
  constexpr std::array inputs{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (size_t i = 0; i < op.inputs.size(); ++i)
    all.set(operation, {inputs[i], tensors[op.inputs[i]]});
  return all.finalize(operation);
}

Descriptor make_operation(Descriptors& all, const CudnnGraph::Op& op,
                          const std::vector<Descriptor>& tensors) {
  Descriptor x = tensors[op.inputs[0]];
  Descriptor y = tensors[op.output];
  if (op.kind == Kind::matmul) {
    Descriptor product =
        all.make(CUDNN_BACKEND_MATMUL_DESCRIPTOR, {{CUDNN_ATTR_MATMUL_COMP_TYPE, op.math}});
    return all.make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                    {{CUDNN_ATTR_OPERATION_MATMUL_DESC, product},
                     {CUDNN_ATTR_OPERATION_MATMUL_ADESC, x},
                     {CUDNN_ATTR_OPERATION_MATMUL_BDESC, tensors[op.inputs[1]]},
                     {CUDNN_ATTR_OPERATION_MATMUL_CDESC, y}});
  }
  if (op.kind == Kind::reduction) {
    Descriptor reduction =
        all.make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                 {{CUDNN_ATTR_REDUCTION_OPERATOR, static_cast<cudnnReduceTensorOp_t>(op.mode)},
                  {CUDNN_ATTR_REDUCTION_COMP_TYPE, op.math}});
    return all.make(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                    {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction},
                     {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x},
                     {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y}});
  }
  if (op.kind == Kind::reshape) {
    return all.make(
        CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x}, {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y}});
  }
  return make_pointwise(all, op, tensors);
}

Descriptor make_graph(Descriptors& all, const CudnnGraph& graph, cudnnHandle_t handle) {
  std::vector<Descriptor> tensors;
  tensors.reserve(graph.values.size());
  for (const CudnnGraph::Value& value : graph.values) {
    tensors.push_back(make_tensor(all, value, id_of(tensors.size())));
  }
  std::vector<Descriptor> operations;
  operations.reserve(graph.ops.size());
  for (const CudnnGraph::Op& op : graph.ops) operations.push_back(make_operation(all, op, tensors));
  return all.make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                  {{CUDNN_ATTR_OPERATIONGRAPH_OPS, std::span<const Descriptor>(operations)},
                   {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle}});
}

// The best first.
std::vector<Descriptor> suggest_engines(Descriptors& all, Descriptor graph) {
  Descriptor heuristic = all.make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                  {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph},
                                   {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A}});
  std::vector<Descriptor> engines(
      all.get<Descriptor>(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, {}));
  if (engines.empty()) return engines;
  for (Descriptor& engine : engines) engine = all.create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  const size_t found = all.get<Descriptor>(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, engines);
  engines.resize(std::min(found, engines.size()));
  return engines;
}

Descriptor configure(Descriptors& all, Descriptor graph, const CudnnEngine& chosen) {
  Descriptor engine = all.make(
      CUDNN_BACKEND_ENGINE_DESCRIPTOR,
      {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph}, {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, chosen.index}});
  std::vector<Descriptor> knobs;
  for (const auto& [type, value] : chosen.knobs) {
    knobs.push_back(all.make(
        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
        {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, type}, {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value}}));
  }
  return all.make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                  {{CUDNN_ATTR_ENGINECFG_ENGINE, engine},
                   {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, std::span<const Descriptor>(knobs)}});
}

}  // namespace

CudnnHandle::CudnnHandle(const Cudnn& library)
    : library_(library), handle_(create_handle(library), library.cudnnDestroy) {}

CudnnPlan::CudnnPlan(const CudnnHandle& handle, const CudnnGraph& graph,
                     const std::optional<CudnnEngine>& engine, int64_t scratch_bytes)
    : handle_(handle) {
  for (size_t i = 0; i < graph.values.size(); ++i) {
    if (graph.values[i].storage != Storage::none) stored_ids_.push_back(id_of(i));
  }
  Descriptors all(handle.library());
  std::string refusal = "cuDNN has no engine for it on this GPU";
  Descriptor ops = make_graph(all, graph, handle.get());
  for (Descriptor candidate :
       engine ? std::vector{configure(all, ops, *engine)} : suggest_engines(all, ops)) {
    Descriptor plan = all.create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                                 {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle.get()},
                                  {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate}});
    // A suggested engine may still fail to compile, with a status of any kind.
    const cudnnStatus_t status = handle.library().cudnnBackendFinalize(plan);
    if (status != CUDNN_STATUS_SUCCESS) {
      refusal = "cuDNN can't compile it: " + describe(handle.library(), status);
      continue;
    }
    int64_t wanted = 0;
    all.get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, std::span(&wanted, 1));
    if (wanted <= scratch_bytes) {
      descriptors_ = all.take();
      return;
    }
    refusal = fmt::format("cuDNN wants {} bytes of workspace, and the plan has {}", wanted,
                          scratch_bytes);
  }
  throw Unsupported(refusal);
}

void CudnnPlan::execute(std::span<const void* const> addresses, void* scratch,
                        cudaStream_t stream) const {
  const Cudnn& library = handle_.library();
  Descriptors all(library);
  Descriptor pack =
      all.make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
               {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, std::span<const int64_t>(stored_ids_)},
                {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses},
                {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, static_cast<const void*>(scratch)}});
  check_cudnn(library, library.cudnnSetStream(handle_.get(), stream), "choosing a stream");
  check_cudnn(library, library.cudnnBackendExecute(handle_.get(), descriptors_.back().get(), pack),
              "launching a plan");
}

}  // namespace ppl::cuda::products

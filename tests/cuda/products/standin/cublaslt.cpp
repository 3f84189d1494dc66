// cuBLASLt's calls that ppl may use: D = alpha op(A) op(B) + beta C, where element (i, j) of each
// matrix lies at i + j * ld, and two epilogues. Its one algorithm takes all that the preferences
// allow, and needs it.

#include <cublasLt.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numbers>
#include <numeric>

#include "tests/cuda/products/standin/arithmetic.h"
#include "tests/cuda/standin/standin.h"

using namespace ppl;
using namespace ppl::standin;

struct cublasLtContext {
  int gpu = current_gpu();
};

namespace {

constexpr int32_t most_batches = 65535;

void require(bool holds, const char* rule) {
  if (!holds) violation(fmt::format("cuBLASLt: {}", rule));
}

struct Layout {
  DType dtype;
  int64_t rows, columns, ld;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  bool operator==(const Layout&) const = default;

  int64_t matrix_elements() const { return (columns - 1) * ld + rows; }
  int64_t bytes() const {
    return ((batch - 1) * batch_stride + matrix_elements()) * size_of(dtype);
  }

  // Of every column of every matrix.
  bool is_aligned(const void* address, uint32_t alignment) const {
    const int64_t strides = std::gcd(ld, batch > 1 ? batch_stride : 0) * size_of(dtype);
    return (reinterpret_cast<uintptr_t>(address) | strides) % alignment == 0;
  }

  MatrixView view(const void* address, int32_t index, bool transposed) const {
    return {static_cast<const std::byte*>(address) + index * batch_stride * size_of(dtype), dtype,
            transposed ? ld : 1, transposed ? 1 : ld};
  }
};

struct Operation {
  int32_t transa = CUBLAS_OP_N;
  int32_t transb = CUBLAS_OP_N;
  int32_t sm_count = 0;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int64_t aux_ld = 0;

  bool operator==(const Operation&) const = default;
};

// The addresses may change after the algorithm has been chosen.
struct Descriptor {
  Operation operation;
  const void* bias = nullptr;
  const void* aux = nullptr;

  const void* epilogue_input() const {
    return operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? bias : aux;
  }
};

// With the library's defaults.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // Of A, B, C and D.
};

template <class T, class Opaque>
T& open(Opaque* descriptor) {
  return *reinterpret_cast<T*>(descriptor);
}

template <class T, class Opaque>
cublasStatus_t create(Opaque** descriptor, const T& value) {
  *descriptor = reinterpret_cast<Opaque*>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Opaque>
cublasStatus_t destroy(Opaque* descriptor) {
  delete &open<T>(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Problem(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
          const std::array<cublasLtMatrixLayout_t, 4>& layouts)
      : operation(open<Descriptor>(descriptor).operation),
        a(open<Layout>(layouts[0])),
        b(open<Layout>(layouts[1])),
        c(open<Layout>(layouts[2])) {
    require(handle->gpu == current_gpu(), "a handle is used on another GPU than it was made on");
    require(c == open<Layout>(layouts[3]), "C and D have different layouts");
    require(a.dtype == b.dtype, "A and B have different types");
    require(c.dtype == a.dtype || c.dtype == DType::f32, "C is narrower than A and B");
    require((transposes_a() ? a.columns : a.rows) == c.rows &&
                (transposes_b() ? b.rows : b.columns) == c.columns &&
                (transposes_b() ? b.columns : b.rows) == depth(),
            "the shapes of op(A), op(B) and C don't fit");
    for (const Layout& layout : {a, b, c}) {
      require(layout.ld >= layout.rows, "a leading dimension is less than the rows");
      require(layout.batch == c.batch && layout.batch > 0, "the batch counts differ, or are 0");
      require(layout.batch_stride >= 0, "a batch stride is negative");
    }
    require(c.batch == 1 || c.batch_stride >= c.matrix_elements(), "the matrices of D overlap");
  }

  bool operator==(const Problem&) const = default;

  bool transposes_a() const { return operation.transa == CUBLAS_OP_T; }
  bool transposes_b() const { return operation.transb == CUBLAS_OP_T; }
  int64_t depth() const { return transposes_a() ? a.rows : a.columns; }

  bool has_epilogue() const { return operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT; }

  // Of the epilogue's input, which has D's type.
  Layout epilogue_layout() const {
    const bool is_bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
    return {c.dtype, c.rows, has_epilogue() ? c.columns : 1, is_bias ? 0 : operation.aux_ld};
  }

  Operation operation;
  Layout a, b, c;
};

struct Algorithm {
  Problem problem;
  Preference preference;
  uintptr_t epilogue_alignment;

  // Other preferences or shapes may bring another kernel, and so other bits. Nor does anything
  // promise that with a beta, a product has the bits of one without and of an add.
  Order order(float beta) const {
    uint64_t hash = preference.workspace_bytes;
    for (const uint32_t alignment : preference.alignments) {
      hash = (hash + alignment) * 0x9e3779b97f4a7c15;
    }
    hash = (hash + problem.c.rows) * 0x9e3779b97f4a7c15;
    return (hash >> 63 != 0) != (beta != 0) ? Order::descending : Order::ascending;
  }

  // One that splits no sum also takes other counts of columns, which change no alignment, and
  // fewer rows of a transposed A.
  bool suits(Problem other) const {
    if (preference.reduction_schemes != CUBLASLT_REDUCTION_SCHEME_NONE) return other == problem;
    if (other.transposes_a() && other.c.rows < problem.c.rows) {
      other.c.rows = problem.c.rows;
      other.c.ld = problem.c.ld;
    }
    for (const auto layout : {&Problem::a, &Problem::b, &Problem::c})
      (other.*layout).columns = (problem.*layout).columns;
    return other == problem;
  }
};

// A cublasLtMatmulAlgo_t is copied freely and never destroyed, so it holds an index into these.
class Algorithms {
 public:
  static Algorithms& all() {
    static Algorithms& algorithms = *new Algorithms;
    return algorithms;
  }

  cublasLtMatmulAlgo_t add(const Algorithm& algorithm) {
    const std::scoped_lock lock(mutex_);
    algorithms_.push_back(algorithm);
    return {{algorithms_.size()}};
  }

  Algorithm find(const cublasLtMatmulAlgo_t* algo) {
    const std::scoped_lock lock(mutex_);
    require(algo != nullptr && algo->data[0] - 1 < algorithms_.size(),
            "a product has no algorithm from the heuristics");
    return algorithms_[algo->data[0] - 1];
  }

 private:
  std::mutex mutex_;
  std::vector<Algorithm> algorithms_;
};

float gelu_slope(double x) {
  const double factor = std::sqrt(2 / std::numbers::pi);
  const double t = std::tanh(factor * (x + 0.044715 * x * x * x));
  return static_cast<float>((1 + t + x * (1 - t * t) * factor * (1 + 3 * 0.044715 * x * x)) / 2);
}

void compute(const Problem& p, Order order, float alpha, const void* a, const void* b, float beta,
             const void* epilogue_input, void* d) {
  const auto finish = [&, layout = p.epilogue_layout()](float sum, int64_t i, int64_t j) {
    if (!p.has_epilogue()) return sum;
    const float input = load(epilogue_input, layout.dtype, i + j * layout.ld);
    return p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? sum + input : sum * gelu_slope(input);
  };
  for (int32_t index = 0; index < p.c.batch; ++index) {
    const std::vector<float> product =
        multiply(p.c.rows, p.c.columns, p.depth(), p.a.view(a, index, p.transposes_a()),
                 p.b.view(b, index, p.transposes_b()), order);
    for (int64_t j = 0; j < p.c.columns; ++j) {
      for (int64_t i = 0; i < p.c.rows; ++i) {
        const int64_t at = index * p.c.batch_stride + i + j * p.c.ld;
        const float term = alpha * product[i + j * p.c.rows];
        store(d, p.c.dtype, at,
              finish(beta == 0 ? term : term + beta * load(d, p.c.dtype, at), i, j));
      }
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are NVIDIA's.

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "a status that the stand-in never returns as an error";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  may_wait_for_gpu("cublasLtCreate");
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  may_wait_for_gpu("cublasLtDestroy");
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t ld) {
  require(type == CUDA_R_32F || type == CUDA_R_16BF, "a matrix is neither fp32 nor bf16");
  require(rows - 1 < INT32_MAX && columns - 1 < INT32_MAX, "a matrix is empty, or passes 32 bits");
  return create(layout, Layout{type == CUDA_R_32F ? DType::f32 : DType::bf16,
                               static_cast<int64_t>(rows), static_cast<int64_t>(columns), ld});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t descriptor,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  auto& layout = open<Layout>(descriptor);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, value, bytes);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_COLS) return assign(layout.columns, value, bytes);
  require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          "a layout must stay column-major, and may only be batched or get other columns");
  return assign(layout.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "a product is not in full fp32");
  return create(operation, Descriptor{});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  auto& [operation, bias, aux] = open<Descriptor>(descriptor);
  const auto set = [&](auto& field) { return assign(field, value, bytes); };
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.transa);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.transb);
    case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET: return set(operation.sm_count);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation.epilogue);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: return set(operation.aux_ld);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER: return set(aux);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(bias);
    default: violation("cuBLASLt: the stand-in lacks an attribute of products");
  }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Descriptor>(operation);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t descriptor,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  auto& preference = open<Preference>(descriptor);
  const auto set = [&](auto& field) { return assign(field, value, bytes); };
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(preference.workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(preference.reduction_schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return set(preference.alignments[0]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return set(preference.alignments[1]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return set(preference.alignments[2]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return set(preference.alignments[3]);
    default: violation("cuBLASLt: the stand-in lacks an attribute of preferences");
  }
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  may_wait_for_gpu("cublasLtMatmulAlgoGetHeuristic");
  const Problem problem(handle, operation, {a, b, c, d});
  const auto& preference = open<Preference>(wishes);
  require(problem.operation.sm_count == 128 || std::getenv("PPL_CUDA_SPARE_SMS") != nullptr,
          "a product doesn't leave 4 of the 132 SMs to transfers");
  require(requested == 1, "only the first algorithm is the same in every run");
  require((preference.reduction_schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
          "a split sum may be added in bf16, or in any order");
  for (const uint32_t alignment : preference.alignments) {
    require(std::has_single_bit(alignment), "an alignment is not a power of two");
  }
  const uint32_t epilogue = problem.operation.epilogue;
  const auto input = reinterpret_cast<uintptr_t>(open<Descriptor>(operation).epilogue_input());
  if (problem.has_epilogue()) {
    require(epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_DGELU,
            "the stand-in lacks an epilogue");
    require(input != 0, "the heuristics can't tell how the epilogue's input is aligned");
    require(epilogue == CUBLASLT_EPILOGUE_BIAS || problem.operation.aux_ld >= problem.c.rows,
            "the leading dimension of GELU's input is less than the rows");
  }
  *found = problem.c.batch <= most_batches && problem.operation.aux_ld % 8 == 0 ? 1 : 0;
  if (*found == 1) {
    results[0] = {.algo = Algorithms::all().add({problem, preference, input & -input}),
                  .workspaceSize = preference.workspace_bytes,
                  .state = CUBLAS_STATUS_SUCCESS};
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* /*result*/) {
  return Algorithms::all().find(algo).suits({handle, operation, {a, b, c, d}})
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Problem problem(handle, operation, {a_layout, b_layout, c_layout, d_layout});
  const Algorithm algorithm = Algorithms::all().find(algo);
  const auto& [needed_bytes, schemes, alignments] = algorithm.preference;
  const float factor = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  require(algorithm.suits(problem), "an algorithm was chosen for another product");
  require(problem.a.dtype != DType::f32 || alignments[0] < 16 ||
              problem.a.ld * problem.a.columns <= INT32_MAX,
          "in 13.6, an algorithm for an aligned A in fp32 fails if that spans 2^31 elements");
  require(c == d, "C and D are different matrices");
  require(kept == 0 || problem.c.dtype == DType::f32, "a sum accumulates in bf16");
  require(problem.a.is_aligned(a, alignments[0]) && problem.b.is_aligned(b, alignments[1]) &&
              problem.c.is_aligned(c, std::max(alignments[2], alignments[3])),
          "a matrix is less aligned than the heuristics were told");
  require(workspace_bytes >= needed_bytes, "the workspace is less than the heuristics were told");
  require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace is not aligned");

  const auto scratch_bytes = static_cast<int64_t>(workspace_bytes);
  std::vector accesses{reads(a, problem.a.bytes()), reads(b, problem.b.bytes())};
  const void* input = open<Descriptor>(operation).epilogue_input();
  if (problem.has_epilogue()) {
    require(reinterpret_cast<uintptr_t>(input) % algorithm.epilogue_alignment == 0,
            "the epilogue's input is less aligned than the heuristics were told");
    accesses.push_back(reads(input, problem.epilogue_layout().bytes()));
  }
  accesses.insert(accesses.end(), {writes(d, problem.c.bytes()), writes(workspace, scratch_bytes)});
  for (size_t written = accesses.size() - 2; written < accesses.size(); ++written) {
    for (size_t other = 0; other < written; ++other) {
      require(!overlap(accesses[written], accesses[other]), "D or the workspace overlaps a matrix");
    }
  }
  enqueue(stream, "cublasLtMatmul", accesses, [=] {
    spoil(workspace, scratch_bytes);
    compute(problem, algorithm.order(kept), factor, a, b, kept, input, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// cuBLASLt is column-major, and so sees c transposed. It is asked for c^T = b^T a^T: its A is b,
// and its B is a.

#include "kernels/cuda/products/blas.h"

#include <fmt/format.h>

#include <mutex>
#include <numeric>

namespace ppl::cuda::products {
namespace {

void check_blas(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("cuBLASLt failed at {}: {}", what, cublaslt().cublasLtGetStatusName(status)));
}

template <class T>
using Owned = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

template <class T, class... Parameters, class... Arguments>
Owned<T> create(cublasStatus_t (*make)(T**, Parameters...), cublasStatus_t (*destroy)(T*),
                Arguments... arguments) {
  T* object = nullptr;
  check_blas(make(&object, arguments...), "creating a handle or a descriptor");
  return {object, destroy};
}

// Each attribute has its own width, and refuses any other.
template <class Value, class T, class Attribute>
void set(cublasStatus_t (*setter)(T*, Attribute, const void*, size_t), const Owned<T>& object,
         Attribute attribute, Value value) {
  check_blas(setter(object.get(), attribute, &value, sizeof value), "setting an attribute");
}

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return CUDA_R_32F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::i32: break;
  }
  return CUDA_R_32I;
}

Owned<cublasLtMatrixLayoutOpaque_t> layout_of(const CublasLt& lt, const Matrix& matrix,
                                              int64_t rows, int64_t columns, int32_t batch) {
  auto layout = create(lt.cublasLtMatrixLayoutCreate, lt.cublasLtMatrixLayoutDestroy,
                       type_of(matrix.dtype), matrix.by_columns ? rows : columns,
                       matrix.by_columns ? columns : rows, matrix.line_stride);
  if (batch > 1) {
    const auto setter = lt.cublasLtMatrixLayoutSetAttribute;
    set<int32_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set<int64_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

void resize(const CublasLt& lt, const Owned<cublasLtMatrixLayoutOpaque_t>& layout,
            const Matrix& matrix, int64_t rows, int64_t columns) {
  set<uint64_t>(lt.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS,
                matrix.by_columns ? columns : rows);
}

Owned<cublasLtMatmulDescOpaque_t> operation_of(const CublasLt& lt, const Gemm& gemm, int sm_count) {
  auto operation = create(lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy,
                          CUBLAS_COMPUTE_32F, CUDA_R_32F);
  for (const auto& [attribute, matrix] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, gemm.b},
                                          std::pair{CUBLASLT_MATMUL_DESC_TRANSB, gemm.a}}) {
    set<int32_t>(lt.cublasLtMatmulDescSetAttribute, operation, attribute,
                 matrix.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N);
  }
  set<int32_t>(lt.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET,
               sm_count);
  if (gemm.epilogue == kernel::Epilogue::none) return operation;
  const bool is_bias = gemm.epilogue == kernel::Epilogue::bias;
  set<uint32_t>(lt.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                is_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DGELU);
  if (!is_bias) {
    set<int64_t>(lt.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
                 gemm.n);
  }
  return operation;
}

void set_epilogue_input(const CublasLt& lt, const Owned<cublasLtMatmulDescOpaque_t>& operation,
                        kernel::Epilogue epilogue, uintptr_t address) {
  set<uintptr_t>(lt.cublasLtMatmulDescSetAttribute, operation,
                 epilogue == kernel::Epilogue::bias ? CUBLASLT_MATMUL_DESC_BIAS_POINTER
                                                    : CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
                 address);
}

// The product whose columns `gemm` computes some or all of.
Gemm whole_of(Gemm gemm) {
  if (gemm.whole_columns > 0) gemm.n = gemm.c.line_stride = gemm.whole_columns;
  return gemm;
}

// Of every line of every matrix in the batch. It stops at vector_bytes, so that neither the
// algorithm nor the bits depend on where in the arena a plan puts an operand.
int64_t alignment_of(const Matrix& matrix, std::span<const int> alignments) {
  const Place& place = matrix.place;
  const int base = place.operand == Place::workspace ? vector_bytes : alignments[place.operand];
  const int64_t strides = std::gcd(matrix.line_stride, matrix.batch_stride) * size_of(matrix.dtype);
  return std::gcd(std::gcd(place.offset, strides), std::min(base, vector_bytes));
}

int64_t epilogue_alignment(const Gemm& gemm, std::span<const int> alignments) {
  if (gemm.epilogue == kernel::Epilogue::none) return 0;
  return alignment_of({gemm.epilogue_input}, alignments);
}

Owned<cublasLtMatmulPreferenceOpaque_t> preference_of(const CublasLt& lt, const Gemm& gemm,
                                                      int64_t scratch_bytes,
                                                      std::span<const int> alignments) {
  auto preference = create(lt.cublasLtMatmulPreferenceCreate, lt.cublasLtMatmulPreferenceDestroy);
  const auto setter = lt.cublasLtMatmulPreferenceSetAttribute;
  set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, scratch_bytes);
  // The other schemes add the parts of a split sum in c's dtype. Where a sum is split at all, how
  // may follow from the number of columns.
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                gemm.whole_columns > 0 || gemm.resizable ? CUBLASLT_REDUCTION_SCHEME_NONE
                                                         : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto& [attribute, matrix] :
       {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.b},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.a},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.c}}) {
    set<uint32_t>(setter, preference, attribute, alignment_of(matrix, alignments));
  }
  // cuBLAS 13.6 suggests an algorithm that fails if an A in fp32 spans 2^31 elements, unless A is
  // not aligned to 16 bytes (NVIDIA/raft, pull request 3098).
  const int64_t span = gemm.b.line_stride * (gemm.b.by_columns ? gemm.n : gemm.k);
  if (gemm.b.dtype == DType::f32 && span > INT32_MAX) {
    set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, sizeof(float));
  }
  return preference;
}

// All that an algorithm is chosen by.
std::vector<int64_t> key_of(const Gemm& gemm, int64_t scratch_bytes,
                            std::span<const int> alignments) {
  std::vector<int64_t> key{gemm.m,
                           gemm.n,
                           gemm.k,
                           gemm.batch,
                           scratch_bytes,
                           gemm.whole_columns,
                           gemm.resizable,
                           static_cast<int64_t>(gemm.epilogue),
                           epilogue_alignment(gemm, alignments)};
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c}) {
    key.insert(key.end(),
               {static_cast<int64_t>(matrix.dtype), matrix.by_columns, matrix.line_stride,
                matrix.batch_stride, alignment_of(matrix, alignments)});
  }
  return key;
}

}  // namespace

// A range of a product's columns takes the algorithm of the whole, and so has its order of sums.
struct Blas::Algorithm {
  Algorithm(const CublasLt& lt, cublasLtHandle_t handle, int sm_count, const Gemm& gemm,
            int64_t scratch_bytes, std::span<const int> alignments)
      : operation(operation_of(lt, gemm, sm_count)),
        a(layout_of(lt, gemm.a, gemm.m, gemm.k, gemm.batch)),
        b(layout_of(lt, gemm.b, gemm.k, gemm.n, gemm.batch)),
        c(layout_of(lt, gemm.c, gemm.m, gemm.n, gemm.batch)) {
    // The heuristics read only the alignment from this address.
    if (const int64_t alignment = epilogue_alignment(gemm, alignments); alignment > 0)
      set_epilogue_input(lt, operation, gemm.epilogue, alignment);
    const Gemm whole = whole_of(gemm);
    const auto whole_b = layout_of(lt, whole.b, whole.k, whole.n, whole.batch);
    const auto whole_c = layout_of(lt, whole.c, whole.m, whole.n, whole.batch);
    const auto preference = preference_of(lt, whole, scratch_bytes, alignments);
    int found = 0;
    cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        handle, operation.get(), whole_b.get(), a.get(), whole_c.get(), whole_c.get(),
        preference.get(), 1, &choice, &found);
    if (status == CUBLAS_STATUS_SUCCESS) {
      status = found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : choice.state;
    }
    if (status == CUBLAS_STATUS_SUCCESS && whole.n != gemm.n) {
      status = lt.cublasLtMatmulAlgoCheck(handle, operation.get(), b.get(), a.get(), c.get(),
                                          c.get(), &choice.algo, &choice);
    }
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw NoAlgorithm(fmt::format(
        "cuBLASLt has no algorithm for {} [{}, {}] times [{}, {}] into {}, in a batch of {}, with "
        "lines {}, {} and {} elements apart: {}",
        name_of(gemm.a.dtype), gemm.m, gemm.k, gemm.k, gemm.n, name_of(gemm.c.dtype), gemm.batch,
        gemm.a.line_stride, gemm.b.line_stride, gemm.c.line_stride,
        lt.cublasLtGetStatusName(status)));
  }

  Owned<cublasLtMatmulDescOpaque_t> operation;
  Owned<cublasLtMatrixLayoutOpaque_t> a, b, c;
  cublasLtMatmulHeuristicResult_t choice{};
  std::mutex mutex;  // The descriptors hold the sizes, and the address of the epilogue's input.
};

Blas::Blas(const CublasLt& library, int sm_count)
    : library_(library),
      sm_count_(sm_count),
      handle_(create(library.cublasLtCreate, library.cublasLtDestroy)) {}

Blas::~Blas() = default;

Blas::Algorithm& Blas::find_algorithm(const Gemm& gemm, const BlasScratch& scratch,
                                      std::span<const int> alignments) {
  std::unique_ptr<Algorithm>& known = algorithms_[key_of(gemm, scratch.bytes, alignments)];
  if (!known) {
    known = std::make_unique<Algorithm>(library_, handle_.get(), sm_count_, gemm, scratch.bytes,
                                        alignments);
  }
  return *known;
}

void Blas::multiply(Algorithm& algorithm, const Gemm& gemm, const BlasScratch& scratch,
                    const Launch& launch) const {
  const float alpha = 1;
  const float beta = gemm.accumulate ? 1 : 0;
  std::byte* c = address(gemm.c.place, launch);
  const std::scoped_lock lock(algorithm.mutex);
  if (gemm.epilogue != kernel::Epilogue::none) {
    set_epilogue_input(library_, algorithm.operation, gemm.epilogue,
                       reinterpret_cast<uintptr_t>(address(gemm.epilogue_input, launch)));
  }
  if (gemm.resizable) {
    resize(library_, algorithm.a, gemm.a, gemm.m, gemm.k);
    resize(library_, algorithm.b, gemm.b, gemm.k, gemm.n);
    resize(library_, algorithm.c, gemm.c, gemm.m, gemm.n);
  }
  const auto call = [&](const cublasLtMatmulAlgo_t* chosen) {
    return library_.cublasLtMatmul(handle_.get(), algorithm.operation.get(), &alpha,
                                   address(gemm.b.place, launch), algorithm.b.get(),
                                   address(gemm.a.place, launch), algorithm.a.get(), &beta, c,
                                   algorithm.c.get(), c, algorithm.c.get(), chosen,
                                   address(scratch.place, launch), scratch.bytes, launch.stream);
  };
  // If the algorithm refuses a group's size, cuBLASLt takes the one that it has for that size.
  const cublasStatus_t status = call(&algorithm.choice.algo);
  check_blas(gemm.resizable && status == CUBLAS_STATUS_NOT_SUPPORTED ? call(nullptr) : status,
             "launching a product");
}

Routine Blas::prepare(const Gemm& gemm, const BlasScratch& scratch,
                      std::span<const int> alignments) {
  return [this, &algorithm = find_algorithm(gemm, scratch, alignments), gemm,
          scratch](const Launch& launch) { multiply(algorithm, gemm, scratch, launch); };
}

Blas::Resizable Blas::prepare_resizable(Gemm gemm, const BlasScratch& scratch,
                                        std::span<const int> alignments) {
  gemm.resizable = true;
  return [this, &algorithm = find_algorithm(gemm, scratch, alignments), scratch](
             const Launch& launch, Gemm own) {
    own.resizable = true;
    multiply(algorithm, own, scratch, launch);
  };
}

}  // namespace ppl::cuda::products

// Tensors of more than 2^31 elements, or 2^32 where the GPU has room for them.
//
// Each case is the last few rows of such tensors, which hold zeros before those. A real GPU
// computes every row. The emulator runs only the blocks at the ends of each grid, and memory that
// they don't touch is never backed.

#include <algorithm>
#include <cstdlib>

#include "kernels/cuda/check.h"
#include "kernels/cuda/workspace.h"
#include "tests/catch.h"
#include "tests/cuda/kernels/test_gpu.h"
#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using enum DType;

// Every axis of extent `rows` grows.
constexpr int64_t rows = 8;
constexpr int64_t d = 256;

std::vector<Case> last_rows(DType dtype) {
  CaseBuilder make;
  const Operand x = make.random(dense(dtype, {rows, d}));
  const Operand dy = make.random(x.tensor);
  const Operand y = output(dtype, {rows, d});
  const Operand weight = make.random(dense(dtype, {d}));
  const Operand logs = output(f32, {rows});
  const Operand targets = make.random(dense(i32, {rows}), 0, d);
  const Normalization by{true, 1e-2F};
  make.add("fill", fill(2), exact, {y});
  make.add("bias", binary(Arithmetic::add), formula,
           {x, make.random({dtype, {rows, d}, {0, 1}}), y});
  make.add("dropout", dropout({0.3F, 7}), formula, {x, y});
  make.add("sliced dropout", dropout({0.3F, 7, {{2, 1}, d, 2 * d}}), formula, {x, y}, {.rank = 1});
  make.add("reslice", Reslice{{}, {2, 1}, d - 3, 5}, exact, {x, output(dtype, {rows, d / 2})},
           {.rank = 1});
  make.add("softmax", Softmax{}, exponential, {x, y});
  make.add("softmax", SoftmaxGrad{}, sum_of(d), {dy, x, y});
  make.add("cross entropy", CrossEntropy{}, formula, {x, targets, logs, logs});
  make.add("cross entropy", CrossEntropyGrad{}, exponential,
           {make.random(logs.tensor), x, targets, make.random(logs.tensor, 5, 6), y});
  make.add("norm", Norm{by}, normalized, {x, weight, weight, y});
  make.add("norm", NormGrad{by, true, true}, normalized, {dy, x, weight, y, output(f32, {d})});
  make.add("sum of each row", Sum{}, sum_of(d),
           {make.random(dense(dtype, {rows, d, 1})), output(f32, {rows, 1})});
  make.add("sum of the rows", Sum{}, sum_of(rows),
           {make.random(dense(dtype, {1, rows, d})), output(f32, {1, d})});
  make.add(
      "rope", Rope{}, formula,
      {make.random(dense(dtype, {rows, 1, 4, d / 4})), make.random(dense(i32, {rows, 1}), 0, 5),
       make.random(dense(f32, {5, d / 4})), output(dtype, {rows, 1, 4, d / 4})});
  make.add("embedding of many tokens", Embedding{}, exact,
           {make.random(dense(dtype, {5, d})), make.random(dense(i32, {rows}), 0, 5), y});

  const Operand ids = make.random(dense(i32, {20}), 0, rows);
  make.add("embedding of many ids", Embedding{}, exact, {x, ids, output(dtype, {20, d})});
  make.add("embedding", EmbeddingGrad{true}, sum_of(20),
           {make.random(dense(dtype, {20, d})), ids, make.random(dense(f32, {rows, d}))});
  if (dtype == f32) {
    make.add("squares", SumSquares{}, formula, {x, output(f32, {})});
    make.add("adamw", AdamW{0.9, 0.95, 1e-3}, formula,
             {holding(dense(f32, {}), {0.25}), holding(dense(f32, {3}), {0.875, 0.125, 2.5}), dy, x,
              dy, make.random(x.tensor, 0, 1)});
  }
  return make.take();
}

int64_t extent_bytes(const Tensor& tensor) {
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return (last + 1) * size_of(tensor.dtype);
}

Kernel grown(Kernel kernel, int64_t rows_before) {
  for (Tensor& tensor : kernel.operands) {
    const bool was_dense = tensor.is_dense();
    std::ranges::replace(tensor.shape, rows, rows_before + rows);
    if (was_dense) tensor.strides = dense_strides(tensor.shape);
  }
  return kernel;
}

bool fits(const Kernel& kernel) {
  size_t free = 0;
  size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  int64_t bytes = cuda::workspace_bytes(kernel) + (int64_t{1} << 30);
  for (const Tensor& tensor : kernel.operands) bytes += extent_bytes(tensor);
  return bytes <= static_cast<int64_t>(free);
}

GpuMemory zeros(int64_t bytes, cudaStream_t stream) {
  GpuMemory memory(bytes, stream);
  // The stand-in's huge allocations are zeros already, and filling them would back every page.
  if (bytes < 1 << 30 || !std::getenv("PPL_EMULATED_BLOCKS")) memory.fill(std::byte{0});
  return memory;
}

void check_after(TestGpu& gpu, Case test, int64_t rows_before) {
  const Kernel kernel = grown(test.kernel, rows_before);
  // The ids of a table that grew must point at its last rows.
  Case moved = test;
  const bool looks_up = kernel.operands.size() == 3 && kernel.operands[1].dtype == i32 &&
                        kernel.operands[1] == test.kernel.operands[1];
  if (looks_up) {
    for (double& id : moved.values[1]) id += static_cast<double>(rows_before);
  }
  test.context.microbatch = rows_before / rows;  // So the reference draws the last rows' mask.

  std::vector<Bytes> ends = operands_of(moved);
  std::vector<GpuMemory> memories;
  std::vector<std::byte*> addresses;
  for (size_t i = 0; i < ends.size(); ++i) {
    const GpuMemory& memory =
        memories.emplace_back(zeros(extent_bytes(kernel.operands[i]), gpu.stream()));
    memory.write(memory.size() - std::ssize(ends[i]), ends[i]);
    addresses.push_back(memory.data());
  }
  const GpuMemory workspace = zeros(cuda::workspace_bytes(kernel), gpu.stream());
  const cuda::Routine routine = gpu.context().prepare(kernel, std::vector(ends.size(), 256));
  routine({addresses, workspace.data(), gpu.stream(), moved.context});

  for (size_t i = 0; i < ends.size(); ++i) {
    ends[i] = memories[i].read(memories[i].size() - std::ssize(ends[i]), std::ssize(ends[i]));
  }
  if (looks_up) ends[1] = lay_out(test.kernel.operands[1], test.values[1]);
  const std::string mismatch = find_mismatch(test, ends);
  INFO(mismatch);
  CHECK(mismatch.empty());
}

TEST_CASE("GPU kernels reach past 2^31 elements", "[.][gpu][huge]") {
  TestGpu gpu;
  for (const Case& test : last_rows(GENERATE(bf16, f32))) {
    INFO(test.name);
    int64_t rows_before = (int64_t{1} << 32) / d;
    if (!fits(grown(test.kernel, rows_before))) rows_before /= 2;
    if (fits(grown(test.kernel, rows_before))) {
      check_after(gpu, test, rows_before);
    } else {
      WARN("this GPU has no room for " << test.name);
    }
  }
}

}  // namespace
}  // namespace ppl::testing

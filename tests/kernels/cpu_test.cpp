#include "kernels/cpu/cpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>
#include <memory>
#include <set>
#include <thread>
#include <utility>

#include "tests/catch.h"
#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

// A copy of some bytes, `shift` bytes past a multiple of 64, between margins that must not change.
class Guarded {
 public:
  Guarded(const Bytes& bytes, size_t shift)
      : memory_(bytes.size() + 4 * margin, poison), size_(bytes.size()) {
    start_ = 2 * margin - reinterpret_cast<uintptr_t>(memory_.data()) % margin + shift;
    std::ranges::copy(bytes, data());
  }

  std::byte* data() { return memory_.data() + start_; }
  Bytes bytes() { return {data(), data() + size_}; }

  bool intact() {
    const auto untouched = [](std::byte b) { return b == poison; };
    return std::all_of(memory_.data(), data(), untouched) &&
           std::all_of(data() + size_, std::to_address(memory_.end()), untouched);
  }

  static constexpr std::byte poison{0xff};  // A NaN in both dtypes.

 private:
  static constexpr size_t margin = 64;
  Bytes memory_;
  size_t size_;
  size_t start_;
};

// Returns the operands as the launch leaves them. Each lies `shift` elements off its alignment,
// in its own memory unless it has another operand as its owner.
std::vector<Bytes> launch(const Kernel& kernel, std::vector<Bytes> operands,
                          const LaunchContext& context = {}, int threads = 1, size_t shift = 0,
                          const std::vector<size_t>& owners = {}) {
  std::vector<Guarded> memories;
  std::vector<std::byte*> addresses;
  memories.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    memories.emplace_back(operands[i], shift * size_of(kernel.operands[i].dtype));
    addresses.push_back(memories[owners.empty() ? i : owners[i]].data());
  }
  Guarded workspace(Bytes(cpu::workspace_bytes(kernel, threads), Guarded::poison), 0);
  cpu::Workers workers(threads);
  cpu::prepare(kernel)({addresses, workspace.data(), workers, context});
  REQUIRE(workspace.intact());
  REQUIRE(std::ranges::all_of(memories, &Guarded::intact));
  std::ranges::transform(memories, operands.begin(), &Guarded::bytes);
  return operands;
}

void check(const Case& test) {
  INFO(test.name);
  const std::vector<Bytes> operands = operands_of(test);
  const std::vector<Bytes> results = launch(test.kernel, operands, test.context);
  const std::string mismatch = find_mismatch(test, results);
  INFO(mismatch);
  CHECK(mismatch.empty());
  for (const int threads : {2, 3}) {
    INFO("on " << threads << " threads, and misaligned");
    const bool same =
        launch(test.kernel, operands, test.context, threads, 2 * threads - 3) == results;
    CHECK(same);
  }
  CHECK(has_bits_of_its_parts(test, results, [](const Kernel& kernel, auto before) {
    return launch(kernel, std::move(before));
  }));
  CHECK(maps_alike_in_any_form(
      test, results, [&](const Kernel& kernel, auto before, const auto& owners) {
        return launch(kernel, std::move(before), test.context, 1, 0, owners);
      }));
}

TEST_CASE("products match the reference, with the same bits anywhere", "[cpu][products]") {
  for (const Case& test : product_cases()) check(test);
}

TEST_CASE("other kernels match the reference, with the same bits anywhere", "[cpu]") {
  for (const Case& test : other_cases()) check(test);
}

TEST_CASE("every kernel has a case") {
  std::set<size_t> covered;
  for (const auto cases : {product_cases, other_cases}) {
    for (const Case& test : cases()) covered.insert(test.kernel.operation.index());
  }
  CHECK(covered.size() == std::variant_size_v<kernel::Operation>);
}

TEST_CASE("converting to bf16 rounds as narrow does", "[cpu]") {
  // Every upper half, with a lower half just below, on and just above the tie.
  std::vector<uint32_t> words;
  std::vector<Bf16> expected;
  for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
    for (const uint32_t lower : {0x7fff, 0x8000, 0x8001}) {
      words.push_back(upper << 16 | lower);
      expected.push_back(narrow(std::bit_cast<float>(words.back())));
    }
  }
  const auto bytes = [](const auto& items) {
    const auto view = std::as_bytes(std::span(items));
    return Bytes(view.begin(), view.end());
  };
  const Shape shape{std::ssize(words)};
  const Kernel copy{kernel::copy(),
                    {Tensor::dense(DType::f32, shape), Tensor::dense(DType::bf16, shape)}};
  const bool same = launch(copy, {bytes(words), Bytes(2 * words.size())})[1] == bytes(expected);
  CHECK(same);
}

TEST_CASE("a Map rounds a product before it adds", "[cpu]") {
  const Tensor x = Tensor::dense(DType::f32, {1});
  const Kernel scale{affine(1 + 0x1p-12F, -1), {x, x}};
  const Bytes y = launch(scale, {lay_out(x, {1 + 0x1p-12}), Bytes(4)})[1];
  CHECK(read_back(x, y)[0] == 0x1p-11);  // An FMA would keep a further 2^-24.
}

TEST_CASE("a product over a vocabulary keeps small terms after a large one", "[cpu][products]") {
  constexpr int64_t depth = 50'257;
  constexpr int64_t columns = 16;
  constexpr double small = 0x1p-25;  // Added to 1 by itself, it is rounded away.
  Values terms(depth, small);
  terms[0] = 1;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    // One row has a kernel of its own.
    for (const int64_t rows : {1, 2}) {
      const Tensor a = Tensor::dense(dtype, {rows, depth});
      const Tensor b = Tensor::dense(dtype, {depth, columns});
      const Tensor c = Tensor::dense(DType::f32, {rows, columns});
      Values all_terms;
      for (int64_t row = 0; row < rows; ++row)
        all_terms.insert(all_terms.end(), terms.begin(), terms.end());
      const std::vector operands{lay_out(a, all_terms), lay_out(b, Values(b.elements(), 1)),
                                 Bytes(c.bytes())};
      const Values sums = read_back(c, launch({kernel::Matmul{}, {a, b, c}}, operands)[2]);
      const double share_kept = (sums.back() - 1) / ((depth - 1) * small);
      CHECK(std::abs(share_kept - 1) < 0.05);
    }
  }
}

TEST_CASE("offsets may pass 32 bits", "[cpu][products]") {
  // Two rows, 16 GiB apart. Only the pages that hold them are ever backed by memory.
  constexpr int64_t n = 24;
  constexpr int64_t stride = (int64_t{1} << 32) + n;
  constexpr size_t bytes = (stride + n) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  std::fill_n(static_cast<float*>(memory), n, 1);
  std::fill_n(static_cast<float*>(memory) + stride, n, 2);

  const Tensor rows{DType::f32, {2, n}, {stride, 1}};
  const Tensor columns{DType::f32, {n, 2}, {1, stride}};
  const auto last_result = [&](const Kernel& kernel) {
    std::vector<float> result(kernel.operands.back().elements());
    std::vector addresses(kernel.operands.size(), static_cast<std::byte*>(memory));
    addresses.back() = reinterpret_cast<std::byte*>(result.data());
    Guarded workspace(Bytes(cpu::workspace_bytes(kernel, 1)), 0);
    cpu::Workers workers(1);
    cpu::prepare(kernel)({addresses, workspace.data(), workers});
    return result.back();
  };
  CHECK(last_result({kernel::copy(), {rows, Tensor::dense(DType::f32, {2, n})}}) == 2);
  CHECK(last_result({kernel::copy(), {columns, Tensor::dense(DType::f32, {n, 2})}}) == 2);
  CHECK(last_result({kernel::Matmul{}, {rows, columns, Tensor::dense(DType::f32, {2, 2})}}) ==
        4 * n);
  munmap(memory, bytes);
}

TEST_CASE("every worker flushes denormals, and the caller gets its own mode back", "[cpu]") {
  const Tensor x = Tensor::dense(DType::f32, {1 << 20});
  const Bytes tiny = lay_out(x, Values(x.elements(), 1e-30));
  const bool flushed =
      launch({affine(1e-10F), {x, x}}, {tiny, tiny}, {}, 3)[1] == Bytes(tiny.size());
  CHECK(flushed);
  const volatile float small = 1e-30F;
  CHECK(small * 1e-10F > 0);
}

TEST_CASE("ranks share a product's code, and oneDNN starts no threads", "[cpu][products]") {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  constexpr int64_t n = 200;
  const Tensor square = Tensor::dense(DType::f32, {n, n});
  const Kernel matmul{kernel::Matmul{}, {square, square, square}};
  const auto multiply = [&](const cpu::Routine& routine, float value) {
    std::vector<float> a(n * n, value);
    std::vector<float> c(n * n);
    Guarded workspace(Bytes(cpu::workspace_bytes(matmul, 1)), 0);
    auto* input = reinterpret_cast<std::byte*>(a.data());
    const std::array addresses{input, input, reinterpret_cast<std::byte*>(c.data())};
    cpu::Workers workers(1);
    routine({addresses, workspace.data(), workers});
    return c == std::vector<float>(n * n, value * value * n);
  };

  const auto before = count_threads();
  CHECK(multiply(cpu::prepare(matmul), 1));
  CHECK(count_threads() <= before);

  std::atomic<int> wrong = 0;
  std::vector<std::jthread> ranks;
  for (int rank = 0; rank < 8; ++rank) {
    ranks.emplace_back([&, rank, routine = cpu::prepare(matmul)] {
      for (int i = 0; i < 4; ++i) wrong += multiply(routine, static_cast<float>(rank)) ? 0 : 1;
    });
  }
  ranks.clear();
  CHECK(wrong == 0);
}

TEST_CASE("a product's workspace is bounded however large its operands") {
  const Tensor huge = Tensor::dense(DType::bf16, {1 << 20, 1 << 20});
  CHECK(cpu::workspace_bytes({kernel::Matmul{}, {huge, huge, huge}}, 1) < 4 << 20);
}

}  // namespace
}  // namespace ppl::testing

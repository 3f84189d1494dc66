// Times the CPU kernels on the shapes of two small Llamas, each beside a peer in the same run: one
// plain oneDNN call for a product or attention, and memcpy for a kernel that memory bounds.
//
//   kernel_bench [FILTER [THREADS]]      times the lines that contain FILTER

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cpu/core.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/pointer.h"
#include "kernels/map.h"

extern "C" void omp_set_num_threads(int threads);

namespace ppl {
namespace {

using namespace kernel;
using enum DType;

struct Model {
  const char* name;
  int64_t batch, seq, dim, heads, ffn, vocab;
};

// More than the caches hold. A cold operand moves through it from launch to launch.
constexpr int64_t pool_bytes = int64_t{256} << 20;
constexpr double seconds_per_subject = 0.15;
constexpr size_t no_operand = max_operands;

using Memory = std::unique_ptr<std::byte, decltype(&std::free)>;

// Small positive floats, which are fit for any operand, or zeros for int32.
Memory allocate(int64_t bytes, DType dtype) {
  constexpr int64_t page = 4096;
  bytes = (bytes / page + 1) * page;
  Memory memory(static_cast<std::byte*>(std::aligned_alloc(page, bytes)), std::free);
  madvise(memory.get(), bytes, MADV_HUGEPAGE);  // As a rank's arena does.
  std::minstd_rand engine;
  std::uniform_real_distribution<float> uniform(0, dtype == i32 ? 0 : 0.1F);
  const cpu::Pointer first(memory.get(), dtype == i32 ? f32 : dtype);
  for (int64_t i = 0; i < page / size_of(dtype); ++i) first.set(i, uniform(engine));
  for (int64_t at = page; at < bytes; at += page)
    std::memcpy(first.address + at, first.address, page);
  return memory;
}

Tensor dense(DType dtype, const Shape& shape) { return Tensor::dense(dtype, shape); }
Tensor transposed(DType dtype, int64_t m, int64_t n) { return {dtype, {m, n}, {1, m}}; }

// Three ops as fusion joins them, each with its own rounding.
Map quick_gelu(DType dtype) {
  MapBuilder m;
  const Scalar x = m.input();
  const auto multiply = static_cast<uint32_t>(Arithmetic::multiply);
  const Scalar scaled = m.add({Opcode::arithmetic, dtype, {x, m.constant(1.702)}, multiply});
  const auto sigmoid = static_cast<uint32_t>(Function::sigmoid);
  const Scalar gate = m.add({Opcode::function, dtype, {scaled}, sigmoid});
  return m.finish({m.arithmetic(Arithmetic::multiply, x, gate)});
}

// A kernel's operands, and what to call on them.
using Addresses = std::vector<std::byte*>;
using Call = std::function<void(const Addresses&)>;

Call plain_onednn(const Kernel& kernel) {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  std::vector<dnnl::memory::desc> layouts;
  for (const Tensor& tensor : kernel.operands) {
    using Type = dnnl::memory::data_type;
    layouts.emplace_back(tensor.shape, tensor.dtype == f32 ? Type::f32 : Type::bf16,
                         tensor.strides);
  }
  dnnl::post_ops after;
  if (std::get<Matmul>(kernel.operation).accumulate) after.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul matmul({engine, layouts[0], layouts[1], layouts[2], attributes});
#else
  const dnnl::matmul matmul({{layouts[0], layouts[1], layouts[2]}, attributes, engine});
#endif
  return [=, stream = dnnl::stream(engine)](const Addresses& at) {
    matmul.execute(stream, {{DNNL_ARG_SRC, {layouts[0], engine, at[0]}},
                            {DNNL_ARG_WEIGHTS, {layouts[1], engine, at[1]}},
                            {DNNL_ARG_DST, {layouts[2], engine, at[2]}}});
  };
}

class Bench {
 public:
  Bench(std::string filter, int threads) : filter_(std::move(filter)), workers_(threads) {}

  void run(const Model& model, DType dtype) {
    prefix_ = fmt::format("{} {} ", model.name, name_of(dtype));
    const int64_t tokens = model.batch * model.seq;
    peak(dtype);
    linear(dtype, tokens, model.dim, model.dim);
    linear(dtype, tokens, model.dim, model.ffn);
    linear(dtype, tokens, model.ffn, model.dim);
    linear(dtype, tokens, model.dim, model.vocab);
    attention(model, dtype);
    streams(model, dtype);
  }

 private:
  // A kernel, the work that it does, and the operand that has to come from main memory.
  struct Subject {
    Kernel kernel;
    double work = 0;
    size_t cold = no_operand;
    Call call;
  };

  // A product whose operands all stay in the second-level cache.
  void peak(DType dtype) {
    if (!wanted("peak")) return;
    const int64_t m = 192, k = 384, n = 128;
    const Kernel kernel{Matmul{}, {dense(dtype, {m, k}), dense(dtype, {k, n}), dense(f32, {m, n})}};
    const double flops = 2.0 * m * k * n;
    compare("peak", "GFLOP/s", {kernel, flops}, product_peer(kernel, flops));
  }

  void linear(DType dtype, int64_t tokens, int64_t in, int64_t out) {
    const auto line = [&](const char* pass, const Kernel& kernel, size_t cold) {
      const std::string name = fmt::format("matmul {} {} to {}", pass, in, out);
      if (!wanted(name)) return;
      const auto flops = static_cast<double>(2 * tokens * in * out);
      compare(name, "GFLOP/s", {kernel, flops, cold}, product_peer(kernel, flops, cold));
    };
    const Tensor x = dense(dtype, {tokens, in});
    const Tensor y = dense(dtype, {tokens, out});
    line("y ", {Matmul{}, {x, transposed(dtype, in, out), y}}, 1);
    line("dx", {Matmul{}, {y, dense(dtype, {out, in}), x}}, 1);
    line("dw", {Matmul{true}, {transposed(dtype, out, tokens), x, dense(f32, {out, in})}}, 2);
  }

  // The work is what the model needs: half of two products forward, and of four backward.
  void attention(const Model& model, DType dtype) {
    const Tensor x = dense(dtype, {model.batch, model.seq, model.heads, model.dim / model.heads});
    const Tensor logs = dense(f32, {model.batch, model.heads, model.seq});
    const auto flops = static_cast<double>(2 * x.elements() * model.seq);
    const Tensor square = dense(dtype, {512, 512});
    const auto line = [&](const char* name, const Kernel& kernel, double work) {
      if (!wanted(name)) return;
      compare(name, "GFLOP/s", {kernel, work},
              product_peer({Matmul{}, {square, square, square}}, 2.0 * 512 * 512 * 512));
    };
    const AttentionOptions by{.scale = 0.125F};
    line("attention", {Attention{by}, {x, x, x, x, logs}}, flops);
    line("attention grad", {AttentionGrad{by}, {x, x, x, x, x, logs, x, x, x}}, 2 * flops);
    line("attention dropout", {Attention{{0.125F, true, {0.1F}}}, {x, x, x, x, logs}}, flops);
  }

  void streams(const Model& model, DType dtype) {
    const int64_t tokens = model.batch * model.seq;
    const int64_t d = model.dim / model.heads;
    const Tensor x = dense(dtype, {tokens, model.dim});
    const Tensor weight = dense(f32, {model.dim});
    const Tensor hidden = dense(dtype, {tokens, model.ffn});
    const Tensor heads = dense(dtype, {model.batch, model.seq, model.heads, d});
    const Tensor logits = dense(dtype, {tokens, model.vocab});
    const Tensor ids = dense(i32, {model.batch, model.seq});
    const Tensor losses = dense(f32, {tokens});
    const Tensor matrix = dense(f32, {model.vocab, model.dim});
    const Tensor scalar = dense(f32, {});
    const Normalization rms{false, 1e-5F};
    stream("add", {binary(Arithmetic::add), {x, x, x}});
    stream("norm", {Norm{rms}, {x, weight, x}});
    stream("add and norm", {Norm{rms, true}, {x, weight, x, x, x}});
    const NormGrad grads{rms, true, true, false, true, true};
    stream("norm grads", {grads, {x, x, weight, x, x, weight}});
    stream("rope", {Rope{}, {heads, ids, dense(f32, {model.seq, d}), heads}});
    stream("swiglu", {swiglu(), {hidden, hidden, hidden}});
    stream("swiglu grad", {swiglu_grad(), {hidden, hidden, hidden, hidden, hidden}});
    stream("gelu", {unary(Function::gelu_tanh), {hidden, hidden}});
    stream("gelu grad", {unary_grad(Function::gelu_tanh), {hidden, hidden, hidden}});
    stream("x * sigmoid(1.702 * x)", {quick_gelu(dtype), {hidden, hidden}});
    stream("dropout", {dropout({0.1F}), {x, x}});
    stream("cross entropy", {CrossEntropy{}, {logits, ids, losses, losses}});
    stream("cross entropy grad", {CrossEntropyGrad{}, {losses, logits, ids, losses, logits}});
    if (dtype != f32) return;
    stream("normal", {RandomNormal{}, {matrix}});
    stream("sum of squares", {SumSquares{}, {matrix, scalar}});
    stream("adamw",
           {AdamW{0.9, 0.95, 1e-8}, {scalar, dense(f32, {3}), matrix, matrix, matrix, matrix}});
  }

  // The work is the size of the operands, and the peer copies half of it on one thread.
  void stream(const char* name, const Kernel& kernel) {
    if (!wanted(name)) return;
    int64_t bytes = 0;
    for (const Tensor& tensor : kernel.operands) bytes += tensor.bytes();
    const Tensor half = dense(f32, {bytes / 8});
    const auto work = static_cast<double>(bytes);
    compare(name, "GB/s", {kernel, work},
            {{copy(), {half, half}}, work, no_operand, [bytes = half.bytes()](const Addresses& at) {
               std::memcpy(at[1], at[0], bytes);
             }});
  }

  // Where oneDNN would have to emulate bf16, its fp32 product is the stronger peer.
  Subject product_peer(Kernel kernel, double flops, size_t cold = no_operand) const {
    for (Tensor& tensor : kernel.operands) tensor.dtype = cpu::product_dtype(tensor.dtype);
    omp_set_num_threads(workers_.threads());
    const Call call = plain_onednn(kernel);
    return {kernel, flops, cold, [call, threads = workers_.threads()](const Addresses& at) {
              omp_set_num_threads(threads);
              call(at);
            }};
  }

  bool wanted(const std::string& name) const {
    return (prefix_ + name).find(filter_) != std::string::npos;
  }

  std::byte* next_cold(const Tensor& tensor) {
    if (cursor_ + tensor.bytes() > pool_bytes) cursor_ = 0;
    return pool_.get() + std::exchange(cursor_, cursor_ + tensor.bytes());
  }

  double time(const Subject& subject, const std::vector<Memory>& operands) {
    Addresses addresses;
    for (size_t i = 0; i < operands.size(); ++i) {
      addresses.push_back(i == subject.cold ? next_cold(subject.kernel.operands[i])
                                            : operands[i].get());
    }
    const auto start = std::chrono::steady_clock::now();
    subject.call(addresses);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  // Other work on the machine only ever adds time, so the fastest launch counts.
  double fastest_seconds(const Subject& subject) {
    std::vector<Memory> operands;
    for (const Tensor& tensor : subject.kernel.operands) {
      operands.push_back(allocate(tensor.bytes(), tensor.dtype));
    }
    double fastest = time(subject, operands);
    for (double spent = 0; spent < seconds_per_subject;) {
      const double seconds = time(subject, operands);
      fastest = std::min(fastest, seconds);
      spent += seconds;
    }
    return fastest;
  }

  void compare(const std::string& name, const char* unit, Subject ours, const Subject& peer) {
    const Memory workspace = allocate(cpu::workspace_bytes(ours.kernel, workers_.threads()), f32);
    ours.call = [&, routine = cpu::prepare(ours.kernel)](const Addresses& at) {
      routine({at, workspace.get(), workers_});
    };
    const double seconds = fastest_seconds(ours);
    const double rate = ours.work / seconds;
    const double peer_rate = peer.work / fastest_seconds(peer);
    fmt::print("{:<36}{:9.0f} us{:8.1f} {:<8}{:6.2f} of its peer's {:.1f}\n", prefix_ + name,
               seconds * 1e6, rate / 1e9, unit, rate / peer_rate, peer_rate / 1e9);
  }

  std::string filter_;
  std::string prefix_;
  cpu::Workers workers_;
  Memory pool_ = allocate(pool_bytes, bf16);  // Pairs of these are small floats too.
  int64_t cursor_ = 0;
};

}  // namespace
}  // namespace ppl

int main(int argc, char** argv) {
  using namespace ppl;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  Bench bench(arguments.empty() ? "" : arguments[0],
              arguments.size() > 1 ? std::stoi(arguments[1]) : 1);
  fmt::print("{}\n", cpu::name_instructions());
  for (const Model& model :
       {Model{"small", 2, 256, 256, 4, 768, 4096}, Model{"medium", 1, 512, 768, 12, 2048, 8192}}) {
    for (const DType dtype : {DType::f32, DType::bf16}) bench.run(model, dtype);
  }
}

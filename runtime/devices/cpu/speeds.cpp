// Times a few kernels of a small transformer, on all the cores at once: in a run they share caches,
// memory and often their multipliers.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "kernels/map.h"
#include "runtime/devices/cpu/device.h"
#include "runtime/devices/rank_threads.h"
#include "runtime/plan/machine.h"
#include "support/cache_folder.h"
#include "support/fingerprint.h"

namespace ppl {
namespace {

using Kernels = std::vector<Kernel>;
using enum DType;

// More would only repeat what these show, and take more memory.
constexpr int most_cores = 16;
constexpr int64_t tokens = 512;
constexpr int64_t dim = 512;
constexpr int64_t wide = 1024;
constexpr int64_t heads = 8;

// Operands move through this much memory. No cache holds weights from one use to the next, but an
// activation is often still in the last one.
constexpr int64_t arena_bytes = int64_t{96} << 20;
constexpr int64_t activation_bytes = int64_t{24} << 20;

Tensor transposed(DType dtype, int64_t rows, int64_t columns) {
  return {dtype, {rows, columns}, {1, rows}};
}

// A linear layer's forward pass, and its two gradients.
Kernels products(DType dtype) {
  const Tensor x = Tensor::dense(dtype, {tokens, dim});
  const Tensor y = Tensor::dense(dtype, {tokens, wide});
  return {{kernel::Matmul{}, {x, transposed(dtype, dim, wide), y}},
          {kernel::Matmul{}, {y, Tensor::dense(dtype, {wide, dim}), x}},
          {kernel::Matmul{.accumulate = true},
           {transposed(dtype, wide, tokens), x, Tensor::dense(f32, {wide, dim})}}};
}

Kernels attention(DType dtype) {
  const Tensor x = Tensor::dense(dtype, {1, tokens, heads, dim / heads});
  const Tensor logs = Tensor::dense(f32, {1, heads, tokens});
  return {{kernel::Attention{}, {x, x, x, x, logs}},
          {kernel::AttentionGrad{}, {x, x, x, x, x, logs, x, x, x}}};
}

Kernels streams() {
  const Tensor x = Tensor::dense(f32, {tokens, dim});
  const Tensor weight = Tensor::dense(f32, {dim});
  return {{kernel::binary(kernel::Arithmetic::add), {x, x, x}},
          {kernel::swiglu_grad(), {x, x, x, x, x}},
          {kernel::Norm{{.eps = 1}}, {x, weight, x}},
          {kernel::NormGrad{.by = {.eps = 1}, .of_input = true}, {x, x, weight, x}}};
}

Kernels update() {
  const Tensor x = Tensor::dense(f32, {wide, wide});
  return {
      {kernel::AdamW{0.9, 0.9, 1}, {Tensor::dense(f32, {}), Tensor::dense(f32, {3}), x, x, x, x}}};
}

double bytes_of(const Kernels& kernels) {
  int64_t bytes = 0;
  for (const Kernel& kernel : kernels) {
    for (const Tensor& operand : kernel.operands) bytes += operand.bytes();
  }
  return static_cast<double>(bytes);
}

// One core, with memory of its own.
class Bench {
 public:
  // Of one launch of each kernel, averaged over a few hundredths of a second.
  double seconds(const Kernels& kernels, int64_t window_bytes) {
    std::vector<std::unique_ptr<Routine>> routines;
    int64_t workspace = 0;
    for (const Kernel& kernel : kernels) {
      routines.push_back(device_->prepare(kernel, std::vector(kernel.operands.size(), 64)));
      workspace = std::max(workspace, Machine{}.workspace_bytes(kernel, 1));
    }
    workspace = (workspace + 255) / 256 * 256;
    const auto start = std::chrono::steady_clock::now();
    for (int rounds = 1;; ++rounds) {
      for (size_t i = 0; i < kernels.size(); ++i)
        launch(kernels[i], *routines[i], workspace, window_bytes);
      stream_->synchronize();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (taken.count() > 0.03) return taken.count() / rounds;
    }
  }

 private:
  void launch(const Kernel& kernel, const Routine& routine, int64_t workspace,
              int64_t window_bytes) {
    std::vector<std::byte*> operands;
    if (next_ < workspace || static_cast<double>(window_bytes - next_) < bytes_of({kernel}) + 4096)
      next_ = workspace;
    for (const Tensor& operand : kernel.operands) {
      operands.push_back(arena_->base() + next_);
      next_ += (operand.bytes() + 255) / 256 * 256;
    }
    stream_->launch(routine, operands, arena_->base(), {});
  }

  std::unique_ptr<Device> device_ = make_cpu_device(1);
  std::unique_ptr<Arena> arena_ = device_->allocate(arena_bytes);
  std::unique_ptr<Stream> stream_ = device_->make_stream(Purpose::compute);
  int64_t next_ = 0;
};

// The median seconds of each set of kernels, of which the first works on activations. The sets take
// turns, so a slow spell of the machine spoils one sample of each, and not all of one.
std::vector<double> time_all(const std::vector<Kernels>& sets, int cores) {
  constexpr int turns = 5;
  RankThreads threads(cores);
  std::vector<Bench> benches(cores);
  std::vector samples(sets.size(), std::vector<double>(static_cast<size_t>(turns * cores)));
  for (int turn = 0; turn < turns; ++turn) {
    for (size_t set = 0; set < sets.size(); ++set) {
      threads.run([&](size_t core) {
        samples[set][static_cast<size_t>(turn * cores) + core] =
            benches[core].seconds(sets[set], set == 0 ? activation_bytes : arena_bytes);
      });
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

Speeds measure(int cores) {
  const std::vector sets{streams(),      update(),       products(f32),
                         attention(f32), products(bf16), attention(bf16)};
  const std::vector<double> seconds = time_all(sets, cores);
  Speeds speeds{.bytes_per_s = bytes_of(sets[0]) / seconds[0],
                .state_bytes_per_s = 2 * bytes_of(sets[1]) / seconds[1],
                .launch_seconds = 2e-6};
  // The planner adds the time of a product's bytes to that of its arithmetic.
  const auto rate = [&](size_t set, double flops) {
    return flops /
           std::max(seconds[set] - bytes_of(sets[set]) / speeds.bytes_per_s, seconds[set] / 2);
  };
  const auto flops = [&](size_t set) {
    const double product_rate = rate(set, 3 * 2.0 * tokens * dim * wide);
    return Speeds::Flops{product_rate, product_rate, rate(set + 1, 7.0 * tokens * tokens * dim)};
  };
  speeds.fp32 = flops(2);
  speeds.bf16 = flops(4);
  // Bytes are copied and then summed, after a few threads have woken each other.
  speeds.within_node = speeds.between_nodes = {speeds.state_bytes_per_s / 5, 150e-6};
  return speeds;
}

// Homes are often shared between machines, so the name tells processors apart.
std::filesystem::path cache_file(const Machine& host) {
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return {};
  Fingerprint processor;
  processor.add(host.name);
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("model") || line.starts_with("cpu family")) processor.add(line);
  }
  return folder / fmt::format("speeds-1-{:016x}", processor.value());
}

std::optional<Speeds> read_speeds(const std::filesystem::path& path) {
  std::ifstream file(path);
  Speeds speeds;
  for (double* number : speeds.numbers()) {
    if (!(file >> *number) || !std::isnormal(*number) || *number < 0) return std::nullopt;
  }
  return speeds;
}

// Where that fails, the next command measures again.
void write_speeds(const std::filesystem::path& path, Speeds speeds) {
  std::error_code failed;
  std::filesystem::create_directories(path.parent_path(), failed);
  if (failed) return;
  const std::string draft = fmt::format("{}.{}", path.string(), getpid());
  std::ofstream file(draft);
  for (const double* number : speeds.numbers()) file << fmt::format("{}\n", *number);
  file.close();
  if (file) std::filesystem::rename(draft, path, failed);
  std::filesystem::remove(draft, failed);
}

}  // namespace

Speeds measure_speeds() {
  const Machine host = host_machine();
  const std::filesystem::path path = cache_file(host);
  if (const std::optional<Speeds> known = read_speeds(path)) return *known;
  const auto room =
      static_cast<int>(std::min<int64_t>(host.memory_bytes / 2 / arena_bytes, most_cores));
  const Speeds speeds = measure(std::max(std::min(host.cores, room), 1));
  write_speeds(path, speeds);
  return speeds;
}

}  // namespace ppl

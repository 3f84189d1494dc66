// Kernel launches. A grid says nothing of the bytes that it touches, so the linker sends every
// call of Context::prepare and cuda::sum_parts through here, where the operands are known.
// A graph's launch says nothing of its step, so cuda::capture comes through here too.

#include <fmt/format.h>

#include <array>
#include <utility>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/workspace.h"
#include "kernels/map.h"
#include "runtime/devices/cuda/kernel_name.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/machine.h"

namespace ppl::standin {
namespace {

// What each grid of the launch that this thread is in may touch.
struct Footprint {
  std::string name = "a kernel";
  std::vector<Access> accesses;
};

thread_local Footprint footprint;

template <typename Launcher>
void within(Footprint launched, const Launcher& launch) {
  footprint = std::move(launched);
  launch();
  footprint = {};
}

template <typename... Operations>
bool is(const Kernel& kernel) {
  return (std::holds_alternative<Operations>(kernel.operation) || ...);
}

size_t count_outputs(const Kernel& kernel) {
  if (const auto* update = std::get_if<kernel::AdamW>(&kernel.operation))
    return kernel.operands.size() - 1 - update->weights;
  if (is<kernel::SumSquares>(kernel)) return kernel.operands.size() / 2;
  if (const auto* map = std::get_if<kernel::Map>(&kernel.operation))
    return map->program->outputs.size();
  if (const auto* norm = std::get_if<kernel::Norm>(&kernel.operation)) return norm->adds ? 2 : 1;
  if (const auto* grad = std::get_if<kernel::NormGrad>(&kernel.operation))
    return (grad->of_input ? 1 : 0) + grad->sums();
  if (is<kernel::AttentionGrad>(kernel)) return 3;
  return is<kernel::Attention, kernel::CrossEntropy>(kernel) ? 2 : 1;
}

void strike(cudaStream_t handle, Fault fault) {
  const Machine::Lock lock;
  const auto fail = [&machine = *lock, fault] {
    machine.gpus[faulty_gpu].fault = fault;
    machine.wake();
  };
  lock->enqueue(lock->stream(handle, "the fault"), {"the fault", fail}, {});
}

// Of a kernel or a graph.
void begin_launch(const cuda::Launch& launch) {
  Host::current().launched(launch.context.step);
  const Fault fault = current_gpu() == faulty_gpu ? settings().fault : Fault::none;
  if (fault == Fault::warm_up) strike(launch.stream, Fault::stall);
  if (fault >= Fault::kernel && launch.context.step == faulty_step) strike(launch.stream, fault);
}

// A routine, with what the stand-in checks at each launch.
class Watched {
 public:
  Watched(cuda::Routine routine, const Kernel& kernel, std::span<const int> alignments)
      : routine_(std::move(routine)),
        kernel_(kernel),
        alignments_(alignments.begin(), alignments.end()),
        name_(cuda::name_of(kernel)),
        workspace_bytes_(cuda::workspace_bytes(kernel)) {}

  void operator()(const cuda::Launch& launch) {
    if (current_gpu() != gpu_) violation(name_ + " was prepared on another GPU");
    begin_launch(launch);
    if (!std::exchange(loaded_, true)) load();
    within({name_, accesses(launch)}, [&] { routine_(launch); });
  }

 private:
  // The libraries' kernels can be loaded only by running them.
  void load() const {
    const Machine::Lock machine;
    if (is<kernel::Matmul, kernel::Attention, kernel::AttentionGrad>(kernel_) ||
        !machine->gpus[gpu_].kernels_loaded) {
      machine->may_wait_for_gpu("a first launch, which loads code,");
    }
  }

  std::vector<Access> accesses(const cuda::Launch& launch) const {
    const auto require_aligned = [&](const std::byte* address, int alignment) {
      if (reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
      violation(fmt::format("{} was promised an alignment of {} bytes", name_, alignment));
    };
    const size_t count = kernel_.operands.size();
    if (launch.operands.size() != count) violation(name_ + " gets the wrong number of operands");
    std::vector<Access> accesses;
    for (size_t i = 0; i < count; ++i) {
      require_aligned(launch.operands[i], alignments_[i]);
      const bool written = i >= count - count_outputs(kernel_);
      accesses.push_back({launch.operands[i], extent_bytes(kernel_.operands[i]), written});
    }
    if (workspace_bytes_ > 0) require_aligned(launch.workspace, 256);
    accesses.push_back(writes(launch.workspace, workspace_bytes_));
    return accesses;
  }

  cuda::Routine routine_;
  Kernel kernel_;
  std::vector<int> alignments_;
  std::string name_;
  int64_t workspace_bytes_;
  int gpu_ = current_gpu();
  bool loaded_ = false;
};

}  // namespace

// CMakeLists.txt defines the mangled names.
cuda::Routine real_prepare(cuda::Context*, const Kernel&,
                           std::span<const int>) asm("__real_" PREPARE_SYMBOL);
cuda::Routine wrap_prepare(cuda::Context*, const Kernel&,
                           std::span<const int>) asm("__wrap_" PREPARE_SYMBOL);
cuda::Routine real_capture(cudaStream_t,
                           const std::function<void()>&) asm("__real_" CAPTURE_SYMBOL);
cuda::Routine wrap_capture(cudaStream_t,
                           const std::function<void()>&) asm("__wrap_" CAPTURE_SYMBOL);
void real_sum(cudaStream_t, std::byte*, const std::byte*, int, int64_t,
              DType) asm("__real_" SUM_SYMBOL);
void wrap_sum(cudaStream_t, std::byte*, const std::byte*, int, int64_t,
              DType) asm("__wrap_" SUM_SYMBOL);

cuda::Routine wrap_prepare(cuda::Context* context, const Kernel& kernel,
                           std::span<const int> alignments) {
  may_wait_for_gpu("Context::prepare");
  return Watched(real_prepare(context, kernel, alignments), kernel, alignments);
}

cuda::Routine wrap_capture(cudaStream_t stream, const std::function<void()>& launches) {
  return [graph = real_capture(stream, launches)](const cuda::Launch& launch) {
    begin_launch(launch);
    graph(launch);
  };
}

void wrap_sum(cudaStream_t stream, std::byte* to, const std::byte* terms, int parts, int64_t count,
              DType dtype) {
  const int64_t bytes = count * size_of(dtype);
  within({"sum_parts", {writes(to, bytes), reads(terms, parts * bytes)}},
         [&] { real_sum(stream, to, terms, parts, count, dtype); });
}

}  // namespace ppl::standin

void ppl::emulator::submit(cudaStream_t stream, std::function<void()> run_grid) {
  standin::enqueue(stream, standin::footprint.name, standin::footprint.accesses,
                   std::move(run_grid));
}

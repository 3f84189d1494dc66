#include "runtime/devices/cuda/profile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "runtime/devices/cuda/kernel_name.h"

namespace ppl::cuda {
namespace {

// "Matmul bf16[8,4] bf16[4,2] fp32[8,2]". Three operands are enough to tell two uses apart.
std::string describe(const Kernel& kernel) {
  std::string text(name_of(kernel));
  for (size_t i = 0; i < std::min<size_t>(kernel.operands.size(), 3); ++i) {
    const Tensor& operand = kernel.operands[i];
    text += fmt::format(" {}[{}]", ppl::name_of(operand.dtype), fmt::join(operand.shape, ","));
  }
  return text;
}

// 0 for a kernel that memory limits. Attention has two products, and its gradient five.
double count_flops(const Kernel& kernel) {
  const Tensor& first = kernel.operands[0];
  const double each = 2.0 * static_cast<double>(first.elements());
  const auto attending = [&](const kernel::AttentionOptions& by, int products) {
    return each * static_cast<double>(first.shape[1]) * products * (by.causal ? 0.5 : 1);
  };
  if (std::holds_alternative<kernel::Matmul>(kernel.operation)) {
    return each * static_cast<double>(kernel.operands[1].shape.back());
  }
  if (const auto* forward = std::get_if<kernel::Attention>(&kernel.operation)) {
    return attending(forward->by, 2);
  }
  const auto* backward = std::get_if<kernel::AttentionGrad>(&kernel.operation);
  return backward ? attending(backward->by, 5) : 0;
}

// A value that is repeated along an axis is read once.
int64_t count_bytes(const Tensor& tensor) {
  int64_t bytes = size_of(tensor.dtype);
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] != 0) bytes *= tensor.shape[axis];
  }
  return bytes;
}

std::string rate_of(const Profile::Row& row) {
  const double launches_per_s = static_cast<double>(row.launches) / row.seconds;
  if (row.flops > 0) return fmt::format("{:.1f} TFLOP/s", row.flops * launches_per_s / 1e12);
  if (row.bytes == 0) return "";
  return fmt::format("{:.0f} GB/s", static_cast<double>(row.bytes) * launches_per_s / 1e9);
}

}  // namespace

Profile::~Profile() {
  for (const Timer& timer : timers_) {
    for (cudaEvent_t event : {timer.start, timer.stop}) {
      if (event) caller_.release([&] { check(cudaEventDestroy(event), "cudaEventDestroy"); });
    }
  }
}

Profile::Row& Profile::row_of(const Kernel& kernel) {
  Row row{.flops = count_flops(kernel)};
  for (const Tensor& operand : kernel.operands) row.bytes += count_bytes(operand);
  return kernels_.emplace(describe(kernel), row).first->second;
}

// "5F3" counts as "5F".
void Profile::set_job(std::string_view name) {
  job_ = &jobs_[std::string(name.substr(0, name.find_last_not_of("0123456789") + 1))];
}

void Profile::start(cudaStream_t stream, Row& row, int64_t step) {
  if (running_ == timers_.size()) timers_.emplace_back();
  Timer& timer = timers_[running_];
  for (cudaEvent_t* event : {&timer.start, &timer.stop}) {
    if (!*event) check(cudaEventCreateWithFlags(event, cudaEventDefault), "cudaEventCreate");
  }
  timer = {stream, timer.start, timer.stop, &row, job_, step};
  check(cudaEventRecord(timer.start, stream), "cudaEventRecord");
}

void Profile::stop(cudaStream_t stream) {
  check(cudaEventRecord(timers_[running_].stop, stream), "cudaEventRecord");
  ++running_;
}

void Profile::collect(cudaStream_t drained) {
  const std::span running = std::span(timers_).first(running_);
  const auto ended =
      std::ranges::partition(running, [&](const Timer& timer) { return timer.stream != drained; });
  running_ -= ended.size();
  for (const Timer& timer : ended) {
    if (timer.step < 2 || !timer.job) continue;
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, timer.start, timer.stop), "cudaEventElapsedTime");
    for (Row* row : {timer.kernel, timer.job}) {
      ++row->launches;
      row->seconds += milliseconds / 1e3;
    }
    steps_ = std::max(steps_, timer.step - 1);
  }
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  used_bytes_ = std::max(used_bytes_, total - free);
}

std::string Profile::table() const {
  if (steps_ == 0) return "";
  return fmt::format("profile of a rank on GPU {}, where {:.2f} GiB were in use in all\n{}{}",
                     caller_.ordinal(), static_cast<double>(used_bytes_) / (1 << 30),
                     list("job", jobs_), list("kernel", kernels_));
}

std::string Profile::list(std::string_view heading, const Rows& rows) const {
  std::vector<std::pair<std::string, Row>> sorted(rows.begin(), rows.end());
  std::erase_if(sorted, [](const auto& entry) { return entry.second.launches == 0; });
  std::ranges::stable_sort(sorted, std::greater{},
                           [](const auto& entry) { return entry.second.seconds; });
  double total = 0;
  for (const auto& [name, row] : sorted) total += row.seconds;

  std::string text = fmt::format("{:>10} {:>6} {:>9} {:>14}  {}\n", "ms a step", "share",
                                 "launches", "rate", heading);
  for (const auto& [name, row] : sorted) {
    text += fmt::format("{:10.3f} {:5.1f}% {:9} {:>14}  {}\n",
                        row.seconds * 1e3 / static_cast<double>(steps_), 100 * row.seconds / total,
                        row.launches / steps_, rate_of(row), name);
  }
  return text;
}

}  // namespace ppl::cuda

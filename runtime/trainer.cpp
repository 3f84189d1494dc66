#include "runtime/trainer.h"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/device.h"
#include "runtime/error.h"
#include "runtime/local_transport.h"

namespace ppl {

Trainer::Trainer(const Plan& plan, const StoredTensors& stored)
    : plan_(plan),
      devices_(plan.ranks.size()),
      executors_(plan.ranks.size()),
      totals_(plan.weights.size() + 2),
      threads_(plan.ranks.size()) {
  std::ranges::generate(devices_, [&] { return make_cpu_device(plan.threads); });
  transports_ = connect_locally(devices_);
  threads_.run([&](size_t rank) {
    executors_[rank] =
        std::make_unique<Executor>(plan.ranks[rank], *devices_[rank], *transports_[rank]);
    load_weights(rank, stored);
    executors_[rank]->set_up();
  });
}

void Trainer::load_weights(size_t rank, const StoredTensors& stored) {
  // In pieces, so that loading adds next to nothing to the plan's memory.
  constexpr int64_t piece = int64_t{1} << 18;
  std::vector<float> values;
  for (size_t i = 0; i < plan_.weights.size(); ++i) {
    const PlannedWeight& weight = plan_.weights[i];
    const std::optional<int64_t> address = plan_.ranks[rank].weights[i];
    if (!weight.stored || !address) continue;
    const int64_t elements = count_elements(weight.shape);
    for (int64_t first = 0; first < elements; first += piece) {
      values.resize(std::min(piece, elements - first));
      read_floats(stored.at(weight.path), first, values);
      executors_[rank]->write(*address + first * size_of(DType::f32), values);
    }
  }
}

StepResult Trainer::step(int64_t step, const Batch& batch, double learning_rate) {
  const auto task = [&](size_t rank) {
    executors_[rank]->step(batch, {.step = step, .learning_rate = learning_rate});
  };
  threads_.run(std::cref(task));  // By reference, which never allocates.
  executors_[0]->read(plan_.ranks[0].totals, totals_);

  const size_t weights = plan_.weights.size();
  const StepResult result{totals_[weights], totals_[weights + 1]};
  for (size_t i = 0; i < weights; ++i) {
    if (!std::isfinite(totals_[i])) {
      throw RunError("step {}: the gradient of `{}` is not finite (the loss is {})", step,
                     plan_.weights[i].path, result.loss);
    }
  }
  if (!std::isfinite(result.loss)) throw RunError("step {}: the loss is {}", step, result.loss);
  return result;
}

std::vector<float> Trainer::read_weight(size_t index) {
  std::vector<float> values(count_elements(plan_.weights[index].shape));
  const auto holder = std::ranges::find_if(
      plan_.ranks, [&](const RankPlan& rank) { return rank.weights[index].has_value(); });
  executors_[holder - plan_.ranks.begin()]->read(*holder->weights[index], values);
  return values;
}

}  // namespace ppl

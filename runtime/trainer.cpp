#include "runtime/trainer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/error.h"
#include "runtime/placement.h"
#include "runtime/stall.h"
#include "runtime/topology.h"

namespace ppl {
namespace {

// Calls visit(index, values) on each stretch of `piece` that is consecutive in the whole weight.
// The piece starts at element `first` of the rank's portion.
template <typename Visit>
void for_each_stretch(const PlannedWeight& weight, int rank, int64_t first, std::span<float> piece,
                      Visit visit) {
  const int64_t n = weight.portion_elements;
  for (int64_t i = 0, count = 0; i < std::ssize(piece); i += count) {
    count = std::min(weight.portion.stretch(rank, n, first + i), std::ssize(piece) - i);
    const int64_t index = weight.portion.index(rank, n, first + i);
    if (index != padding) visit(index, piece.subspan(i, count));
  }
}

}  // namespace

Trainer::Trainer(const Plan& plan, const Machine& machine, Processes& processes,
                 const Samples& samples, const StoredTensors& stored)
    : plan_(plan),
      machine_(machine),
      processes_(processes),
      samples_(samples),
      topology_(topology_of(plan)),
      ranks_(own_ranks(plan, processes)),
      devices_(ranks_.size()),
      executors_(ranks_.size()),
      stepping_{.describe = [this](std::string_view time) { return describe_stalls(time); },
                .poll = [this] { return poll(); },
                .abort = [this] { std::ranges::for_each(transports_, &Transport::abort); }},
      threads_(ranks_.size()) {
  start_ranks(stored);
  const std::optional<int64_t> replica = own_replica(plan, processes);
  for (Input& input : inputs_) {
    input.memory = devices_[0]->allocate_host(Batch::bytes(plan.batch, replica));
    input.batch.emplace(plan.batch, replica, input.memory->base());
  }
  load_batch(1);
}

// NCCL's communicators may wait for each other as they close, so all close at once.
Trainer::~Trainer() {
  if (transports_.empty()) return;
  processes_.watchdog().wait_for(processes_.name(), "the ranks to disconnect", [&] {
    threads_.run([&](size_t own) {
      executors_[own].reset();
      transports_[own].reset();
    });
  });
}

void Trainer::connect() {
  transports_ = ppl::connect(topology_, devices_, machine_, processes_, threads_);
}

void Trainer::start_ranks(const StoredTensors& stored) {
  std::vector<std::atomic<const char*>> awaited(ranks_.size());  // Null once a rank is ready.
  for (auto& what : awaited) what = "its device to start";
  std::atomic<int64_t> progress = 0;
  const auto describe = [&](std::string_view time) {
    std::vector<std::string> lines;
    for (size_t own = 0; own < ranks_.size(); ++own) {
      if (const char* what = awaited[own]) {
        lines.push_back(Watchdog::waited(fmt::format("rank {}", ranks_[own]), time, what));
      }
    }
    return lines;
  };
  const Watchdog::Work starting{.describe = describe, .poll = [&] { return progress.load(); }};
  const Watchdog::Watch watch(processes_.watchdog(), starting);

  threads_.run([&](size_t own) {
    const auto go_on_to = [&](const char* what) {
      awaited[own] = what;
      ++progress;
    };
    devices_[own] = make_device(plan_, ranks_[own], machine_, processes_);
    go_on_to("its memory and its kernels to be ready");
    executors_[own] = std::make_unique<Executor>(plan_, topology_, ranks_[own], *devices_[own]);
    go_on_to("its weights to load");
    load_weights(own, stored, progress);
    go_on_to("its weights to be set up");
    executors_[own]->initialize();
    executors_[own]->set_up();
    go_on_to(nullptr);
  });
}

void Trainer::load_weights(size_t own, const StoredTensors& stored,
                           std::atomic<int64_t>& progress) {
  std::vector<float> values;
  for (size_t i = 0; i < plan_.weights.size(); ++i) {
    const PlannedWeight& weight = plan_.weights[i];
    const std::optional<HeldWeight>& array = plan_.program_of(ranks_[own]).weights[i];
    if (!weight.stored || !array) continue;
    const StoredTensor& tensor = stored.at(weight.path);
    for (int64_t first = 0; first < weight.portion_elements; first += Executor::piece) {
      values.assign(std::min(Executor::piece, weight.portion_elements - first), 0);
      for_each_stretch(
          weight, ranks_[own], first, values,
          [&](int64_t index, std::span<float> stretch) { read_floats(tensor, index, stretch); });
      executors_[own]->write(array->values, first, values);
      ++progress;
    }
  }
}

const Batch& Trainer::load_batch(int64_t step) {
  Input& input = inputs_[step % batches];
  if (input.step != step) {
    input.step = 0;
    input.batch->load(samples_, step);
    input.step = step;
  }
  return *input.batch;
}

void Trainer::prefetch(int64_t step) {
  try {
    load_batch(step);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // That step, if it ever comes, loads the batch again and reports the failure.
  }
}

void Trainer::take_step(int64_t step, double learning_rate) {
  Watchdog& watchdog = processes_.watchdog();
  const Watchdog::Watch watch(watchdog, stepping_);
  const auto fail = [&](int rank, const std::exception& error) {
    watchdog.fail(fmt::format("rank {} failed in step {}: {}", rank, step, error.what()));
  };

  const Batch* batch = nullptr;
  reading_ = true;
  try {
    batch = &load_batch(step);
  } catch (const RunError& error) {
    if (processes_.count() == 1) throw;
    fail(processes_.rank(), error);
  }
  const auto task = [&](size_t own) {
    try {
      executors_[own]->step(*transports_[own], *batch,
                            {.step = step, .learning_rate = learning_rate});
      transports_[own]->check();
    } catch (const std::exception& error) {
      catch_up();
      fail(ranks_[own], error);
    }
  };
  const auto meanwhile = [&] {
    prefetch(step + 1);
    reading_ = false;
  };
  threads_.run(std::cref(task), std::cref(meanwhile));  // By reference, which never allocates.
}

StepResult Trainer::step(int64_t step, double learning_rate) {
  take_step(step, learning_rate);

  const std::span totals = executors_[0]->totals();
  const size_t weights = plan_.weights.size();
  const StepResult result{totals[weights], totals.back()};
  for (size_t i = 0; i < weights; ++i) {
    if (!std::isfinite(totals[i])) {
      throw RunError("step {}: the gradient of `{}` is not finite (the loss is {})", step,
                     plan_.weights[i].path, result.loss);
    }
  }
  if (!std::isfinite(result.loss)) throw RunError("step {}: the loss is {}", step, result.loss);
  return result;
}

// A failure is described at once, and the last poll may be many jobs old.
void Trainer::catch_up() {
  for (const std::unique_ptr<Executor>& executor : executors_) {
    try {
      executor->count_finished();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Its device has failed, and the last count is all that there is to know.
    }
  }
}

// While any rank of this process advances, the others' waits may be a long pipeline's bubble.
int64_t Trainer::poll() {
  int64_t finished = 0;
  for (size_t own = 0; own < ranks_.size(); ++own) {
    try {
      finished += executors_[own]->count_finished();
      transports_[own]->check();
    } catch (const std::exception& error) {
      catch_up();
      throw RunError("rank {} failed: {}", ranks_[own], error.what());
    }
  }
  return finished;
}

std::vector<std::string> Trainer::describe_stalls(std::string_view time) const {
  std::vector<std::string> lines;
  for (size_t own = 0; own < ranks_.size(); ++own) {
    if (const std::optional<size_t> instruction = executors_[own]->position()) {
      lines.push_back(describe_stall(plan_, ranks_[own], *instruction, time));
    }
  }
  if (lines.empty()) {
    const char* what = reading_ ? "its data" : "the step to end";
    lines.push_back(Watchdog::waited(processes_.name(), time, what));
  }
  return lines;
}

std::vector<float> Trainer::read_weight(size_t index) {
  const PlannedWeight& weight = plan_.weights[index];
  std::vector<float> whole(count_elements(weight.shape));
  std::vector<float> values;
  std::vector<bool> seen(whole.size());
  for (size_t own = 0; own < ranks_.size(); ++own) {
    const std::optional<HeldWeight>& array = plan_.program_of(ranks_[own]).weights[index];
    for (int64_t first = 0; array && first < weight.portion_elements; first += Executor::piece) {
      values.resize(std::min(Executor::piece, weight.portion_elements - first));
      executors_[own]->read(array->values, first, values);
      for_each_stretch(
          weight, ranks_[own], first, values, [&](int64_t at, std::span<float> stretch) {
            if (seen[at] && std::memcmp(&whole[at], stretch.data(), stretch.size_bytes()) != 0) {
              throw std::logic_error(
                  fmt::format("rank {} has other values for `{}` than the ranks before it",
                              ranks_[own], weight.path));
            }
            seen[at] = true;
            std::ranges::copy(stretch, whole.begin() + at);
          });
    }
  }
  return whole;
}

}  // namespace ppl

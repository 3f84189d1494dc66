#include "runtime/execute/trainer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/execute/placement.h"
#include "runtime/execute/stall.h"
#include "runtime/links/topology.h"
#include "runtime/processes/agreement.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

// Stands in for samples that a process can't read, since the others wait for its part of the step.
constexpr SampleRange padding_only{0, 0};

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

std::vector<int64_t> count_missed_updates(const Plan& plan, const Checkpoint* checkpoint) {
  std::vector<int64_t> missed(plan.weights.size());
  for (size_t i = 0; checkpoint && i < missed.size(); ++i) {
    const Manifest& manifest = checkpoint->manifest();
    missed[i] = manifest.progression.updates() - manifest.weights.at(plan.weights[i].path).updates;
  }
  return missed;
}

}  // namespace

Trainer::Trainer(const Plan& plan, const Machine& machine, Processes& processes,
                 const StoredTensors& stored, const Checkpoint* checkpoint)
    : plan_(plan),
      machine_(machine),
      processes_(processes),
      topology_(topology_of(plan)),
      ranks_(own_ranks(plan, processes)),
      devices_(ranks_.size()),
      executors_(ranks_.size()),
      evaluators_(ranks_.size()),
      missed_updates_(count_missed_updates(plan, checkpoint)),
      stepping_{.describe = [this](std::string_view time) { return describe_stalls(time); },
                .poll = [this] { return poll(); },
                .abort = [this] { std::ranges::for_each(transports_, &Transport::abort); }},
      threads_(ranks_.size()) {
  start_ranks(stored, checkpoint);
  const std::optional<int64_t> replica = own_replica(plan, processes);
  for (Input& input : inputs_) {
    input.memory = devices_[0]->allocate_host(Batch::bytes(plan.batch, replica));
    input.batch.emplace(plan.batch, replica, input.memory->base());
  }
}

// NCCL's communicators may wait for each other as they close, so all close at once.
Trainer::~Trainer() {
  if (transports_.empty()) return;
  processes_.watchdog().wait_for(processes_.name(), "the ranks to disconnect", [&] {
    threads_.run([&](size_t own) {
      evaluators_[own].reset();
      executors_[own].reset();
      transports_[own].reset();
    });
  });
}

void Trainer::connect() {
  transports_ = ppl::connect(topology_, devices_, machine_, processes_, threads_);
}

void Trainer::start_ranks(const StoredTensors& stored, const Checkpoint* checkpoint) {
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
    if (plan_.evaluation) {
      evaluators_[own] = std::make_unique<Executor>(*plan_.evaluation, topology_, ranks_[own],
                                                    *devices_[own], executors_[own].get());
    }
    go_on_to("its weights to load");
    load_state(own, stored, checkpoint, progress);
    go_on_to("its weights to be set up");
    if (!checkpoint) executors_[own]->initialize();
    executors_[own]->set_up();
    go_on_to(nullptr);
  });
}

void Trainer::load_state(size_t own, const StoredTensors& stored, const Checkpoint* checkpoint,
                         std::atomic<int64_t>& progress) {
  executors_[own]->set_missed_updates(missed_updates_);
  std::vector<float> values;
  for (size_t i = 0; i < plan_.weights.size(); ++i) {
    const PlannedWeight& weight = plan_.weights[i];
    const auto load = [&](const std::optional<Ref>& array, const FloatReader& read) {
      if (!array || !read) return;  // It is frozen now, or was then.
      for (int64_t first = 0; first < weight.portion_elements; first += Executor::piece) {
        values.assign(std::min(Executor::piece, weight.portion_elements - first), 0);
        for_each_stretch(weight, ranks_[own], first, values, std::cref(read));
        executors_[own]->write(*array, first, values);
        ++progress;
      }
    };
    const std::optional<HeldWeight>& held = plan_.program_of(ranks_[own]).weights[i];
    if (held && checkpoint) {
      load(held->values, checkpoint->open(weight.path, StateArrayKind::values));
      load(held->mean, checkpoint->open(weight.path, StateArrayKind::mean));
      load(held->variance, checkpoint->open(weight.path, StateArrayKind::variance));
    } else if (held && weight.stored) {
      load(held->values, open_floats(stored.at(weight.path)));
    }
  }
}

// A new batch never takes the place of the latest, which a step may be reading.
const Batch& Trainer::load_batch(const Samples& samples, std::optional<int64_t> first) {
  if (const Input& latest = inputs_[latest_input_];
      latest.samples == &samples && latest.first == first) {
    return *latest.batch;
  }
  latest_input_ = (latest_input_ + 1) % batches;
  Input& input = inputs_[latest_input_];
  input.samples = nullptr;
  input.first = first.value_or(0);
  input.batch->load(samples, SampleRange{input.first});
  if (first) input.samples = &samples;
  return *input.batch;
}

void Trainer::prefetch(const Samples& samples, int64_t first) {
  try {
    load_batch(samples, first);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // That step, if it ever comes, loads the batch again and reports the failure.
  }
}

void Trainer::fail(int rank, int64_t step, const std::exception& error) {
  catch_up();
  processes_.watchdog().fail(fmt::format("rank {} failed in {}step {}: {}", rank,
                                         evaluating_ ? "the evaluation of " : "", step,
                                         error.what()));
}

// An evaluation has its flag at the same address.
void Trainer::set_flag(size_t own, bool flag) {
  executors_[own]->write({.offset = plan_.program_of(ranks_[own]).flag}, 0,
                         std::array{flag ? 1.F : 0.F});
}

void Trainer::share_failure(const std::string& own) {
  const std::string first = first_message(processes_, "word that the samples were read", own);
  if (!first.empty()) throw BadBatch("{}", first);
}

// For a loss that isn't finite. If that is the model's own, the run that resumes meets it again.
bool Trainer::was_dropped(const std::atomic<bool>* drop) {
  return drop && any_process(processes_, "word of whether the step was dropped", *drop);
}

// Returns why the batch couldn't be read, if so.
std::string Trainer::take_step(const StepOrder& order) {
  const int64_t step = order.moment.step;
  const Watchdog::Watch watch(processes_.watchdog(), stepping_);

  const Batch* batch = nullptr;
  std::string failure;
  reading_ = true;
  try {
    batch = &load_batch(*order.samples, order.first);
  } catch (const RunError& error) {
    if (processes_.count() == 1) throw BadBatch("{}", error.what());
    failure = error.what();
    inputs_[latest_input_].batch->load(*order.samples, padding_only);
    batch = &*inputs_[latest_input_].batch;
  }
  const bool flag_changes = std::exchange(flag_, order.flag) != order.flag;
  const auto task = [&](size_t own) {
    try {
      if (flag_changes) set_flag(own, flag_);
      if (!failure.empty()) {
        // The rank's part of the loss lies before its flag. Spoiled, it holds back every update.
        executors_[own]->write({.offset = plan_.program_of(ranks_[own]).flag}, -1,
                               std::array{std::numeric_limits<float>::quiet_NaN()});
      }
      executors_[own]->step(*transports_[own], *batch, order.moment, order.drop);
      transports_[own]->check();
    } catch (const std::exception& error) {
      fail(ranks_[own], step, error);
    }
  };
  const auto meanwhile = [&] {
    if (order.first) prefetch(*order.samples, *order.first + plan_.batch.samples());
    reading_ = false;
  };
  threads_.run(std::cref(task), std::cref(meanwhile));  // By reference, which never allocates.
  return failure;
}

StepResult Trainer::step(const StepOrder& order) {
  const std::string failure = take_step(order);

  const Executor::Totals totals = executors_[0]->totals();
  const StepResult result{totals.loss, totals.grad_norm, totals.flagged};
  if (!std::isfinite(result.loss)) {
    share_failure(failure);
    if (was_dropped(order.drop)) return {.dropped = true};
  }
  const int64_t step = order.moment.step;
  for (size_t i = 0; i < plan_.weights.size(); ++i) {
    if (!std::isfinite(totals.squared_norms[i])) {
      throw NotFinite("step {}: the gradient of `{}` is not finite (the loss is {})", step,
                      plan_.weights[i].path, result.loss);
    }
  }
  if (!std::isfinite(result.loss)) {
    throw NotFinite("step {}: the loss is {}, which is not finite", step, result.loss);
  }
  return result;
}

Evaluation Trainer::evaluate(const Samples& samples, int64_t count, int64_t step,
                             const std::function<bool()>& flag, const std::atomic<bool>* drop) {
  // The other input holds the next step's batch.
  Input& input = inputs_[(latest_input_ + 1) % batches];
  input.samples = nullptr;
  bool flag_changes = false;
  const auto task = [&](size_t own) {
    try {
      if (flag_changes) set_flag(own, flag_);
      evaluators_[own]->step(*transports_[own], *input.batch, {.step = step}, drop);
      transports_[own]->check();
    } catch (const std::exception& error) {
      fail(ranks_[own], step, error);
    }
  };

  double sum = 0;
  int64_t counted = 0;
  int64_t first = 0;
  bool flagged = false;
  std::string failure;
  for (; first < count && !flagged; first += plan_.batch.samples()) {
    check_interrupt();
    const Watchdog::Watch watch(processes_.watchdog(), stepping_);
    reading_ = true;
    try {
      input.batch->load(samples, {first, count});
    } catch (const RunError& error) {
      failure = error.what();
      input.batch->load(samples, padding_only);
    }
    reading_ = false;
    const bool raised = !failure.empty() || flag();
    flag_changes = std::exchange(flag_, raised) != raised;
    evaluating_ = true;
    threads_.run(std::cref(task));
    evaluating_ = false;
    const Executor::Totals totals = evaluators_[0]->totals();
    if (!std::isfinite(totals.loss) && was_dropped(drop)) return {.flagged = true};
    sum += double{totals.loss} * static_cast<double>(input.batch->counted());
    counted += input.batch->counted();
    flagged = totals.flagged;
  }
  if (flagged) share_failure(failure);
  if (first < count) return {.flagged = true};
  return {sum / static_cast<double>(counted), flagged};
}

void Trainer::on_each_rank(const std::function<void(int rank, Executor& executor)>& task) {
  threads_.run([&](size_t own) { task(ranks_[own], *executors_[own]); });
}

void Trainer::time_steps(bool on) {
  for (size_t own = 0; own < ranks_.size(); ++own) {
    Recorder& recorder = executors_[own]->recorder();
    on ? recorder.switch_on(*devices_[own], plan_.program_of(ranks_[own])) : recorder.switch_off();
  }
}

std::vector<std::vector<Lap>> Trainer::laps() const {
  std::vector<std::vector<Lap>> laps(executors_.size());
  std::ranges::transform(executors_, laps.begin(),
                         [](const auto& executor) { return executor->recorder().laps(); });
  return laps;
}

// A failure is described at once, and the last poll may be many jobs old.
void Trainer::catch_up() {
  for (size_t own = 0; own < ranks_.size(); ++own) {
    try {
      at_work(own).count_finished();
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
      finished += at_work(own).count_finished();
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
    if (const std::optional<size_t> instruction = at_work(own).position()) {
      lines.push_back(
          describe_stall(evaluating_ ? *plan_.evaluation : plan_, ranks_[own], *instruction, time));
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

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

// Calls visit(index, values) on each stretch of `values` that is consecutive in the whole variable.
// They start at element `first` of the rank's shard.
template <typename Visit>
void for_each_stretch(const SavedVariable& variable, int rank, int64_t first,
                      std::span<float> values, Visit visit) {
  const int64_t n = variable.elements;
  for (int64_t i = 0, count = 0; i < std::ssize(values); i += count) {
    count = std::min(variable.shard.stretch(rank, n, first + i), std::ssize(values) - i);
    const int64_t index = variable.shard.index(rank, n, first + i);
    if (index != padding) visit(index, values.subspan(i, count));
  }
}

// A weight's optimizer goes on if the checkpoint has all its state, and otherwise starts afresh.
std::vector<bool> find_resumed_optimizers(const Plan& plan, const Checkpoint* checkpoint) {
  std::vector<bool> resumed(plan.weight_count, checkpoint != nullptr);
  if (!checkpoint) return resumed;
  const Manifest::Tensors& saved = checkpoint->manifest().state;
  for (const SavedVariable& state : std::span(plan.variables).subspan(plan.weight_count)) {
    const auto found = saved.find(state.name);
    if (found == saved.end() || found->second.shape != state.shape) resumed[state.weight] = false;
  }
  return resumed;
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
      second_executors_(ranks_.size()),
      resumes_optimizer_(find_resumed_optimizers(plan, checkpoint)),
      missed_updates_(plan.weight_count),
      step_inputs_(plan.input_count),
      stepping_{.describe = [this](std::string_view time) { return describe_stalls(time); },
                .poll = [this] { return poll(); },
                .abort = [this] { std::ranges::for_each(transports_, &Transport::abort); }},
      threads_(ranks_.size()) {
  for (int64_t i = 0; checkpoint && i < plan.weight_count; ++i) {
    const Manifest& manifest = checkpoint->manifest();
    const int64_t seen = manifest.weights.at(plan.variables[i].name).updates;
    missed_updates_[i] = manifest.progression.updates() - (resumes_optimizer_[i] ? seen : 0);
  }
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
      second_executors_[own].reset();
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
    if (plan_.second_entry) {
      second_executors_[own] = std::make_unique<Executor>(
          *plan_.second_entry, topology_, ranks_[own], *devices_[own], executors_[own].get());
    }
    go_on_to("its weights to load");
    const std::vector<std::optional<Ref>>& held = plan_.program_of(ranks_[own]).variables;
    for (int64_t i = 0; i < plan_.weight_count; ++i) {
      const SavedVariable& weight = plan_.variables[i];
      if (!held[i] || !(checkpoint || weight.stored)) continue;
      load(own, i, checkpoint ? checkpoint->open(weight.name) : open_floats(stored.at(weight.name)),
           progress);
    }
    go_on_to("its weights to be set up");
    if (!checkpoint) executors_[own]->initialize();
    executors_[own]->set_up();
    go_on_to("its optimizer's state to load");
    for (size_t i = plan_.weight_count; i < held.size(); ++i) {
      const SavedVariable& state = plan_.variables[i];
      if (held[i] && resumes_optimizer_[state.weight])
        load(own, i, checkpoint->open(state.name), progress);
    }
    go_on_to(nullptr);
  });
}

void Trainer::load(size_t own, size_t variable, const FloatReader& read,
                   std::atomic<int64_t>& progress) {
  const SavedVariable& loaded = plan_.variables[variable];
  std::vector<float> values;
  for (int64_t first = 0; first < loaded.elements; first += Executor::max_copied) {
    values.assign(std::min(Executor::max_copied, loaded.elements - first), 0);
    for_each_stretch(loaded, ranks_[own], first, values, std::cref(read));
    executors_[own]->write(variable, first, values);
    ++progress;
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
  processes_.watchdog().fail(fmt::format(
      "rank {} failed in {}step {}: {}", rank,
      in_second_entry_ && !plan_.takes_turns ? "the evaluation of " : "", step, error.what()));
}

void Trainer::share_failure(const std::string& own) {
  const std::string first = first_message(processes_, "word that the samples were read", own);
  if (!first.empty()) throw BadBatch("{}", first);
}

// Returns why the batch couldn't be read, if so.
std::string Trainer::take_step(const StepOrder& order) {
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
  step_inputs_[step_input::flag] = order.flag ? 1 : 0;
  step_inputs_[step_input::abort] = failure.empty() ? 0 : std::numeric_limits<float>::quiet_NaN();
  std::ranges::copy(order.scalars, step_inputs_.begin() + step_input::count);
  const auto task = [&](size_t own) {
    try {
      at_work(own).step(*transports_[own], *batch, order.step, step_inputs_, order.drop,
                        order.turn);
      transports_[own]->check();
    } catch (const std::exception& error) {
      fail(ranks_[own], order.step, error);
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
  in_second_entry_ = order.prefills;
  const std::string failure = take_step(order);

  const std::span<const float> outputs = at_work(0).outputs();
  if (std::isnan(outputs[step_output::abort])) {
    share_failure(failure);
    return {.dropped = true};
  }
  require_finite(order.step, outputs);
  return {outputs.subspan(step_output::count, plan_.mean_count()), outputs[step_output::grad_norm],
          outputs[step_output::flag] > 0};
}

void Trainer::require_finite(int64_t step, std::span<const float> outputs) const {
  const std::span<const float> means = outputs.subspan(step_output::count);
  const std::span<const float> squared_norms = means.subspan(plan_.mean_count());
  for (size_t i = 0; i < squared_norms.size(); ++i) {
    if (std::isfinite(squared_norms[i])) continue;
    throw NotFinite("step {}: the gradient of `{}` is not finite (the loss is {})", step,
                    plan_.variables[i].name, means[0]);
  }
  for (size_t i = 0; i < plan_.means.size(); ++i) {
    if (!plan_.means[i].is_loss || std::isfinite(means[i])) continue;
    throw NotFinite("step {}: the loss{} is {}, which is not finite", step,
                    i == 0 ? "" : fmt::format(" `{}`", plan_.means[i].name), means[i]);
  }
}

Evaluation Trainer::evaluate(const Samples& samples, int64_t count, int64_t step,
                             const std::function<bool()>& flag, const std::atomic<bool>* drop) {
  // The other input holds the next step's batch.
  Input& input = inputs_[(latest_input_ + 1) % batches];
  input.samples = nullptr;
  std::array<float, step_input::count> inputs{};
  const auto task = [&](size_t own) {
    try {
      second_executors_[own]->step(*transports_[own], *input.batch, step, inputs, drop);
      transports_[own]->check();
    } catch (const std::exception& error) {
      fail(ranks_[own], step, error);
    }
  };

  std::vector<double> sums(plan_.mean_count());
  std::vector<double> counts(sums.size());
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
    inputs[step_input::flag] = !failure.empty() || flag() ? 1 : 0;
    in_second_entry_ = true;
    threads_.run(std::cref(task));
    in_second_entry_ = false;
    const std::span<const float> outputs = second_executors_[0]->outputs();
    if (std::isnan(outputs[step_output::abort])) return {.flagged = true};
    for (int64_t i = 0; const PlannedMean& mean : plan_.means) {
      const auto terms =
          static_cast<double>(mean.per_sample ? input.batch->samples() : input.batch->counted());
      for (const int64_t end = i + mean.width; i < end; ++i) {
        sums[i] += outputs[step_output::count + i] * terms;
        counts[i] += terms;
      }
    }
    flagged = outputs[step_output::flag] > 0;
  }
  if (flagged) share_failure(failure);
  if (first < count) return {.flagged = true};
  std::ranges::transform(sums, counts, sums.begin(), std::divides{});
  return {sums, flagged};
}

void Trainer::on_each_rank(const std::function<void(int rank, Executor& executor)>& task) {
  threads_.run([&](size_t own) { task(ranks_[own], *executors_[own]); });
}

std::string Trainer::find_ruined_weight() {
  std::vector<int64_t> firsts(ranks_.size(), plan_.weight_count);
  threads_.run([&](size_t own) {
    std::vector<float> values;
    for (int64_t i = 0; i < firsts[own]; ++i) {
      const SavedVariable& weight = plan_.variables[i];
      if (!plan_.program_of(ranks_[own]).variables[i] ||
          weight.kind != SavedVariable::Kind::trained)
        continue;
      for (int64_t first = 0; first < weight.elements; first += Executor::max_copied) {
        values.resize(std::min(Executor::max_copied, weight.elements - first));
        executors_[own]->read(i, first, values);
        if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) firsts[own] = i;
      }
    }
  });
  const int64_t first = std::ranges::min(firsts);
  return first_message(processes_, "word of whether the weights are finite",
                       first < plan_.weight_count ? plan_.variables[first].name : "");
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
      lines.push_back(describe_stall(in_second_entry_ ? *plan_.second_entry : plan_, ranks_[own],
                                     *instruction, time));
    }
  }
  if (lines.empty()) {
    const char* what = reading_ ? "its data" : "the step to end";
    lines.push_back(Watchdog::waited(processes_.name(), time, what));
  }
  return lines;
}

std::vector<float> Trainer::read_weight(size_t index) {
  const SavedVariable& weight = plan_.variables[index];
  std::vector<float> whole(count_elements(weight.shape));
  std::vector<float> values;
  std::vector<bool> seen(whole.size());
  for (size_t own = 0; own < ranks_.size(); ++own) {
    if (!plan_.program_of(ranks_[own]).variables[index]) continue;
    for (int64_t first = 0; first < weight.elements; first += Executor::max_copied) {
      values.resize(std::min(Executor::max_copied, weight.elements - first));
      executors_[own]->read(index, first, values);
      for_each_stretch(
          weight, ranks_[own], first, values, [&](int64_t at, std::span<float> stretch) {
            if (seen[at] && std::memcmp(&whole[at], stretch.data(), stretch.size_bytes()) != 0) {
              throw std::logic_error(
                  fmt::format("rank {} has other values for `{}` than the ranks before it",
                              ranks_[own], weight.name));
            }
            seen[at] = true;
            std::ranges::copy(stretch, whole.begin() + at);
          });
    }
  }
  return whole;
}

}  // namespace ppl

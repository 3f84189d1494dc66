#include "interp/tools/driver/team.h"

#include <algorithm>
#include <sstream>
#include <thread>

#include "interp/tools/driver/failure.h"
#include "support/error.h"

namespace ppl {
namespace {

std::unique_ptr<Processes> meet(const std::optional<std::filesystem::path>& rendezvous,
                                double timeout_seconds, const std::atomic<bool>* stop) {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher) {
    if (!rendezvous) return std::make_unique<Processes>(timeout_seconds);
    throw Diagnostic({}, "`--rendezvous` is for a run of several processes, and this one is alone")
        .help("start it with mpirun, srun or `torchrun --no-python`, or leave the option out");
  }
  try {
    return std::make_unique<Processes>(*launcher, rendezvous, timeout_seconds, stop);
  } catch (const RunError& error) {
    // They can't agree on a speaker, but a node's processes all meet the same obstacle.
    if (launcher->local_rank == 0) throw;
    // The launcher would end the speaker as soon as this process exits.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    throw FailedElsewhere(error.what());
  }
}

std::optional<Diagnostic> attempt(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const std::exception&) {
    return current_diagnostic();
  }
}

}  // namespace

Team::Team(double timeout_seconds) : processes_(std::make_unique<Processes>(timeout_seconds)) {}

Team::Team(const std::optional<std::filesystem::path>& rendezvous, double timeout_seconds,
           const std::atomic<bool>* stop)
    : processes_(meet(rendezvous, timeout_seconds, stop)) {}

void Team::together(std::string_view what, const std::function<void()>& action) {
  if (processes_->count() == 1) return action();
  settle(what, attempt(action));
}

void Team::alike(const std::function<void()>& action) {
  if (processes_->count() == 1) return action();
  if (std::optional<Diagnostic> failure = attempt(action)) {
    const std::string what = fmt::format("word of the same error ({})", failure->headline);
    settle(what, std::move(failure));
  }
}

void Team::alone(const std::function<void()>& action) {
  if (processes_->count() == 1) return action();
  if (const std::optional<Diagnostic> failure = attempt(action)) {
    processes_->watchdog().fail(failure->headline);
  }
}

void Team::compare(std::string_view what, const std::function<uint64_t()>& fingerprint) {
  if (processes_->count() == 1) return;
  const std::string message = fmt::format("a fingerprint of the {}", what);
  std::string own;
  together(message, [&] { own = std::to_string(fingerprint()); });
  together(message, [&] {
    if (processes_->broadcast(message, own) == own) return;
    throw Diagnostic({}, "ranks 0 and {} have different {}", processes_->rank(), what)
        .help("give every rank the same ppl, program, files and options");
  });
}

// The first rank that failed is the one to speak.
void Team::settle(std::string_view what, std::optional<Diagnostic> failure) {
  const std::vector messages = processes_->gather(what, failure ? "failed" : "");
  std::istringstream verdict(processes_->broadcast(
      what, fmt::format("{} {}", std::ranges::find(messages, "failed") - messages.begin(),
                        std::ranges::count(messages, "failed"))));
  int first = 0;
  int failures = 0;
  verdict >> first >> failures;
  if (failures == 0) return;

  if (first != processes_->rank()) throw FailedElsewhere(fmt::format("rank {} failed", first));
  if (const int count = processes_->count(); failures < count) {
    failure->notes.push_back(failures == 1
                                 ? fmt::format("this happened on rank {} alone", first)
                                 : fmt::format("this happened on rank {}; {} of {} ranks failed",
                                               first, failures, count));
  }
  throw std::move(*failure);
}

}  // namespace ppl

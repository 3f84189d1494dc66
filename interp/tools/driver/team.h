#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "runtime/processes/processes.h"
#include "support/diagnostic.h"

namespace ppl {

// The run has failed, and another process has the Diagnostic.
struct FailedElsewhere : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The processes that carry out a run: one for each rank under a launcher, and otherwise
// only this one. They fail together, and only one of them says why.
class Team {
 public:
  // Alone, whatever started the process.
  explicit Team(double timeout_seconds);
  Team(const std::optional<std::filesystem::path>& rendezvous, double timeout_seconds,
       const std::atomic<bool>* stop);

  Processes& processes() { return *processes_; }

  // Every process takes this step of start-up, which `what` names for the watchdog.
  // If it fails in any of them, all throw.
  void together(std::string_view what, const std::function<void()>& action);

  // For an action that fails in every process or in none, so that success needs no messages.
  void alike(const std::function<void()>& action);

  // For an action that only this process takes, while the others go on.
  void alone(const std::function<void()>& action);

  // All throw unless every process has rank 0's fingerprint of `what`.
  void compare(std::string_view what, const std::function<uint64_t()>& fingerprint);

 private:
  void settle(std::string_view what, std::optional<Diagnostic> failure);

  std::unique_ptr<Processes> processes_;
};

}  // namespace ppl

#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "interp/cli/commands.h"
#include "interp/syntax/diagnostic.h"
#include "runtime/processes/processes.h"

namespace ppl {

// The command has failed, and this process or another has already said why.
struct Reported : std::exception {};

// The processes that carry out one `ppl run`: one for each rank under a launcher, and otherwise
// only this one. They fail together, and only one of them says why.
class Team {
 public:
  Team(const std::optional<std::string>& rendezvous, double timeout_seconds);

  Processes& processes() { return *processes_; }

  // Whether this is the process that prints and logs.
  bool speaks() const { return processes_->rank() == 0; }

  // Every process takes this step of the start, which `what` names for the watchdog.
  // If it fails in any of them, all throw.
  void together(std::string_view what, const std::function<void()>& action);

  // For an action that fails in every process or in none, so that success needs no letters.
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

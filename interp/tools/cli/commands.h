#pragma once

// What the commands share.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interp/tools/cli/command.h"
#include "interp/tools/driver/failure.h"
#include "interp/tools/terminal/output.h"
#include "runtime/plan/machine.h"

namespace ppl {

struct Target;

// Of every command that reads a program.
struct Options {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<std::string> device_name;
  std::optional<int> threads;
  double timeout_seconds = 600;

  std::optional<DeviceKind> device() const;

  Flag file_flag();
  Flag set_flag();
  Flag threads_flag();
  Flag device_flag(std::string_view by_default = "a GPU if there is one");
  Flag timeout_flag();
};

// Throws a Diagnostic if the options don't suit the machine.
Target target_for(const Machine& machine, const Options& options);

// After a run was abandoned: exit handlers might wait for its threads, or free what they use.
[[noreturn]] void exit_at_once();

}  // namespace ppl

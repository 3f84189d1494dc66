#include "interp/tools/cli/commands.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "interp/language/eval/settings.h"
#include "interp/tools/driver/target.h"

namespace ppl {

std::optional<DeviceKind> Options::device() const {
  if (!device_name) return {};
  return *device_name == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
}

Flag Options::file_flag() {
  return {.name = "FILE", .into = &file, .help = "A .ppl program", .required = true};
}

Flag Options::set_flag() {
  return {.name = "--set",
          .into = &overrides,
          .help = "Overrides a setting, as in train.steps=10, or a top-level let",
          .value_name = "NAME=EXPRESSION",
          .check = [](const std::string& text) {
            const bool assigns = text.find('=') != std::string::npos;
            return assigns ? "" : "expected NAME=EXPRESSION or BLOCK.SETTING=EXPRESSION";
          }};
}

Flag Options::threads_flag() {
  return {.name = "--threads",
          .into = &threads,
          .help = "Threads for each rank on a CPU (default: its share of the cores)",
          .range = {{1, Target::max_threads}}};
}

Flag Options::device_flag(std::string_view by_default) {
  return {.name = "--device",
          .into = &device_name,
          .help = fmt::format("Where the ranks run (default: {})", by_default),
          .choices = {"cpu", "cuda"},
          .check = [](const std::string& name) -> std::string {
            if (std::ranges::count(words_of_setting("cluster.device"), name) == 0) return "";
            return fmt::format("expected cpu or cuda; `--set cluster.device={}` plans for that GPU",
                               name);
          }};
}

Flag Options::timeout_flag() {
  return {.name = "--timeout",
          .into = &timeout_seconds,
          .help = "Ends a run that makes no progress for this long (default: 600)",
          .value_name = "SECONDS",
          .check = [](const std::string& text) {
            return std::strtod(text.c_str(), nullptr) > 0 ? ""
                                                          : "expected a number of seconds above 0";
          }};
}

Target target_for(const Machine& machine, const Options& options) {
  return make_target(machine, options.threads, options.timeout_seconds);
}

void exit_at_once() {
  std::fflush(stdout);
  std::_Exit(failure_status);
}

}  // namespace ppl

#pragma once

// Each command returns its exit status, or throws a Diagnostic.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/machine.h"

namespace ppl {

struct Diagnostic;
struct Target;

struct Options {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<DeviceKind> device;
  std::optional<int> threads;
  double timeout_seconds = 600;

  std::optional<std::string> log;
  std::optional<std::string> rendezvous;
  bool json = false;
  bool csv = false;
  int ranks = 1;
  std::vector<std::string> paths;
};

int run_command(const Options& options);
int plan_command(const Options& options);
int check_command(const Options& options);
int tune_command(const Options& options);
int test_command(const Options& options);
int schedule_command(const Options& options);

// Throws a Diagnostic if the options don't suit the machine.
Target target_for(const Machine& machine, const Options& options);

// The exception that is being handled, in words for the user.
Diagnostic current_diagnostic();

// To standard output, at once. Throws a Diagnostic if that fails.
void print(std::string_view text);

// To standard error, in color if that is a terminal that allows it.
void report(const Diagnostic& diagnostic);

}  // namespace ppl

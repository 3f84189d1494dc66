#pragma once

// Each command returns its exit status, or throws a Diagnostic.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ppl {

struct Diagnostic;

struct Options {
  std::string file;
  std::vector<std::string> overrides;
  std::optional<int> threads;

  std::optional<std::string> log;
  std::string device = "cpu";
  bool json = false;
  bool csv = false;
  std::vector<std::string> paths;
};

int run_command(const Options& options);
int plan_command(const Options& options);
int check_command(const Options& options);
int test_command(const Options& options);

// To standard output, at once. Throws a Diagnostic if that fails.
void print(std::string_view text);

// To standard error, in color if that is a terminal that allows it.
void report(const Diagnostic& diagnostic);

}  // namespace ppl

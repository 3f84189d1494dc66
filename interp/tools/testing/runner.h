#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/diagnostic.h"

namespace ppl {

struct Target;

// How one test ended. Without a `test`, the file couldn't be loaded or its snapshots saved.
struct TestResult {
  std::filesystem::path file;
  std::optional<std::string> test;
  double seconds = 0;
  std::optional<Diagnostic> failure;
};

struct TestRunner {
  const Target& target;
  std::vector<std::string> overrides;  // One of a `let` is for the files that have it.
  std::vector<std::string> filters;    // A test runs if its name has one of these, in any case.
  bool update = false;
  std::function<void(const TestResult&)> finished;

  int left_out = 0;  // By the filters.
  int updated = 0;   // Snapshots.

  // Throws a Diagnostic for an override of a `let` that none of the files has.
  void check_overrides(const std::vector<std::filesystem::path>& files) const;

  // Runs a file's tests, each whatever became of the others.
  void run(const std::filesystem::path& file);
};

}  // namespace ppl

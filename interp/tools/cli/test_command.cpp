#include <algorithm>

#include "interp/tools/cli/commands.h"
#include "interp/tools/cli/find_programs.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/report/outputs.h"
#include "interp/tools/report/units.h"
#include "interp/tools/testing/junit.h"
#include "support/text.h"

namespace ppl {
namespace {

struct TestOptions : Options {
  std::vector<std::string> paths;
  std::vector<std::string> filters;
  bool update = false;
  std::optional<std::string> junit;
};

void show(const TestResult& result) {
  std::string title = result.file.string();
  if (result.test) title += ": " + describe(Text(*result.test));
  print(fmt::format("{}  {}\n", result.failure ? "FAIL" : "ok  ", text::printable(title)));
  if (result.failure) report(*result.failure);
}

// `ppl test` would take such a file for its input, even if the report is the first of that name.
std::string check_report(const std::string& path) {
  if (path.ends_with(".snap.json")) return "the report would overwrite snapshots";
  return path.ends_with(".ppl") ? "the report would overwrite a program" : "";
}

int test(const TestOptions& options) {
  const Target target =
      target_for(test_machine(options.device().value_or(DeviceKind::cpu)), options);
  const std::vector<std::filesystem::path> files =
      find_programs(options.paths.empty() ? std::vector<std::string>{"."} : options.paths);
  if (options.junit) guard_output(*options.junit, OutputKind::report);

  std::vector<TestResult> results;
  TestRunner runner{target, options.overrides, options.filters, options.update,
                    [&](const TestResult& result) { show(results.emplace_back(result)); }};
  runner.check_overrides(files);
  for (const std::filesystem::path& file : files) runner.run(file);

  const auto failed = std::ranges::count_if(
      results, [](const TestResult& result) { return result.failure.has_value(); });
  if (!results.empty()) {
    print(fmt::format("{} passed, {} failed{}{}\n", std::ssize(results) - failed, failed,
                      runner.left_out > 0 ? fmt::format(", {} filtered out", runner.left_out) : "",
                      runner.updated > 0
                          ? fmt::format("; {} updated", counted(runner.updated, "snapshot"))
                          : ""));
  }
  if (options.junit) write_output(*options.junit, OutputKind::report, junit_xml(results));
  if (results.empty() && runner.left_out > 0) {
    throw Diagnostic({}, "`--filter` matches no test's name, of {}",
                     counted(runner.left_out, "test"));
  }
  if (results.empty()) throw Diagnostic({}, "found no `test` block to run");
  return failed == 0 ? 0 : failure_status;
}

}  // namespace

Command test_command() {
  const auto options = std::make_shared<TestOptions>();
  return {
      "test",
      "Runs test blocks",
      {{"PATH", &options->paths, "Programs, or folders of them (default: .)"},
       {"-k,--filter", &options->filters, "Runs only the tests whose names contain this", "TEXT"},
       {"--update", &options->update, "Records the snapshots that are new or have changed"},
       {.name = "--junit",
        .into = &options->junit,
        .help = "Writes the results as JUnit XML",
        .value_name = "FILE",
        .check = check_report},
       options->set_flag(),
       options->threads_flag(),
       options->device_flag("cpu"),
       options->timeout_flag()},
      [options] { return test(*options); }};
}

}  // namespace ppl

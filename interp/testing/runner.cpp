#include "interp/testing/runner.h"

#include <algorithm>
#include <cctype>
#include <chrono>

#include "interp/driver/failure.h"
#include "interp/driver/session.h"
#include "interp/testing/expect.h"
#include "interp/testing/snapshots.h"

namespace ppl {
namespace {

bool is_wanted(const std::string& name, const std::vector<std::string>& filters) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  return filters.empty() || std::ranges::any_of(filters, [&](const std::string& filter) {
           return filter.empty() || !std::ranges::search(name, filter, same).empty();
         });
}

}  // namespace

void TestRunner::run(const std::filesystem::path& file) {
  const auto attempt = [&](TestResult result, const auto& action) {
    const auto start = std::chrono::steady_clock::now();
    try {
      action();
    } catch (const std::exception&) {
      result.failure = current_diagnostic();
    }
    result.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (result.test || result.failure) finished(result);
    return !result.failure;
  };

  Snapshots snapshots(file, update);
  Session session(target);
  Script& script = session.script;
  script.evaluator.globals["snapshot"] = snapshots.builtin();
  if (!attempt({file}, [&] { script.load(read_source(file), overrides); })) return;

  bool complete = true;
  for (const Script::Test& test : script.tests) {
    const std::string& name = test.syntax->name;
    if (!is_wanted(name, filters)) {
      ++left_out;
      complete = false;
      continue;
    }
    snapshots.enter(name);
    complete = attempt({file, name}, [&] { run_test(script, test); }) && complete;
  }
  attempt({file}, [&] { updated += snapshots.save(complete); });
}

}  // namespace ppl

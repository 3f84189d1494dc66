#include <algorithm>
#include <filesystem>

#include "interp/cli/commands.h"
#include "interp/driver/session.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// A folder stands for the .ppl files below it, hidden folders aside.
std::vector<fs::path> find_programs(const fs::path& path) {
  if (std::error_code absent; !fs::is_directory(path, absent)) return {path};
  std::vector<fs::path> found;
  try {
    for (auto entry = fs::recursive_directory_iterator(path); entry != fs::end(entry); ++entry) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->path().extension() == ".ppl" && !entry->is_directory()) {
        found.push_back(entry->path().lexically_normal());
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw Diagnostic({}, "can't search {}: {}", path.string(), error.code().message());
  }
  std::ranges::sort(found);
  return found;
}

struct Tally {
  int passed = 0;
  int failed = 0;
};

void run_tests(const fs::path& file, const Options& options, const Target& target, Tally& tally) {
  const auto attempt = [&](const std::string& title, auto action) {
    try {
      action();
      return true;
    } catch (const Diagnostic& error) {
      ++tally.failed;
      print(fmt::format("FAIL  {}\n", title));
      report(error);
      return false;
    }
  };

  Session session(target);
  Script& script = session.script;
  if (!attempt(file.string(), [&] { script.load(read_source(file), options.overrides); })) return;
  for (const Script::Test& test : script.tests) {
    const std::string title =
        fmt::format("{}: {}", file.string(), describe(Text(test.syntax->name)));
    if (!attempt(title, [&] { script.run(test); })) continue;
    ++tally.passed;
    print(fmt::format("ok    {}\n", title));
  }
}

struct TestOptions : Options {
  std::vector<std::string> paths;
};

int test(const TestOptions& options) {
  const Target target =
      target_for(test_machine(options.device().value_or(DeviceKind::cpu)), options);
  Tally tally;
  for (const std::string& path :
       options.paths.empty() ? std::vector<std::string>{"."} : options.paths) {
    for (const fs::path& file : find_programs(path)) run_tests(file, options, target, tally);
  }
  if (tally.passed + tally.failed == 0) throw Diagnostic({}, "found no `test` block to run");
  print(fmt::format("{} passed, {} failed\n", tally.passed, tally.failed));
  return tally.failed == 0 ? 0 : 1;
}

}  // namespace

Command test_command() {
  const auto options = std::make_shared<TestOptions>();
  return {"test",
          "Runs test blocks",
          {{"PATH", &options->paths, "Programs, or folders of them (default: .)"},
           options->set_flag(),
           options->threads_flag(),
           options->device_flag("cpu"),
           options->timeout_flag()},
          [options] { return test(*options); }};
}

}  // namespace ppl

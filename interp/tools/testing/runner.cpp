#include "interp/tools/testing/runner.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <map>

#include "interp/tools/driver/failure.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/testing/expect.h"
#include "interp/tools/testing/snapshots.h"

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

// A file, with those of the overrides that it has a use for.
struct Loaded {
  Loaded(const Target& target, const SourcePtr& source, std::vector<std::string> overrides,
         Snapshots& snapshots) {
    for (;;) {
      Script& script = session.emplace(target).script;
      script.evaluator.globals["snapshot"] = snapshots.builtin();
      try {
        script.load(source, overrides);
        return;
      } catch (const Diagnostic& error) {
        const Span& place = error.primary.span;
        const auto blamed = std::ranges::find_if(script.overrides(), [&](const auto& change) {
          const Span& name = change.name.span;
          return !change.block && name.source == place.source && name.begin == place.begin;
        });
        if (blamed == script.overrides().end()) throw;
        const auto text = overrides.begin() + (blamed - script.overrides().begin());
        unused.emplace(*text, error);
        overrides.erase(text);
      }
    }
  }

  std::optional<Session> session;
  std::map<std::string, Diagnostic> unused;
};

}  // namespace

void TestRunner::check_overrides(const std::vector<std::filesystem::path>& files) const {
  std::vector<std::string> unused = overrides;
  std::erase_if(unused, [](const std::string& text) { return text.find('.') < text.find('='); });
  std::optional<Diagnostic> error;
  for (const std::filesystem::path& file : files) {
    // A stream can't be read twice, and may have them all.
    if (std::error_code absent; unused.empty() || !is_regular_file(file, absent)) return;
    try {
      Snapshots snapshots(file, false);
      const Loaded loaded(target, read_source(file), overrides, snapshots);
      std::erase_if(unused, [&](const std::string& text) { return !loaded.unused.contains(text); });
      error = unused.empty() ? std::nullopt : std::optional(loaded.unused.at(unused[0]));
    } catch (const Diagnostic&) {
      return;  // This file may have them all, and its run will fail in any case.
    }
  }
  if (!error) return;
  if (files.size() > 1) error->notes.emplace_back("nor has any other of the files");
  throw std::move(*error);
}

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
  std::optional<Loaded> loaded;
  if (!attempt({file}, [&] { loaded.emplace(target, read_source(file), overrides, snapshots); }))
    return;
  Script& script = loaded->session->script;

  bool complete = true;
  for (const Script::Test& test : script.tests) {
    const std::string& name = test.syntax->name;
    if (!is_wanted(name, filters)) {
      ++left_out;
      complete = false;
      continue;
    }
    snapshots.enter(script, *test.syntax);
    complete = attempt({file, name}, [&] { run_test(script, test); }) && complete;
  }
  attempt({file}, [&] { updated += snapshots.save(complete); });
}

}  // namespace ppl

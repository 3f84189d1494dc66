#pragma once

#include <optional>
#include <vector>

#include "interp/tools/driver/session.h"
#include "interp/tools/report/table.h"

namespace ppl {

// The program that the REPL works on, and its earlier versions. A method that throws, for whatever
// reason, has changed nothing.
class Workspace {
 public:
  struct Version {
    const ast::File* entry = nullptr;  // That made it; for the first, the file.
    Script::State state;
    bool has_plan = false;
    double step_seconds = 0;
    int64_t peak_bytes = 0;
  };

  // Throws a Diagnostic if the file can't be evaluated. It need not have a plan.
  Workspace(Target target, const SourcePtr& file, const std::vector<std::string>& overrides);

  // Of the current version. Throws a Diagnostic that says why, if there is none.
  Planned plan();

  // Evaluates statements, runs the tests among them, and says what they did to the plan.
  // A program that has a plan refuses blocks that would leave it without one.
  std::string enter(ast::File entry, const Style& style);

  // As `ppl test` would. Snapshots are compared, and never recorded.
  void run(const Script::Test& test);

  // Takes back the last entry, and says what that did to the plan.
  std::string undo(const Style& style);

  const std::vector<Version>& versions() const { return versions_; }

  Session session;

 private:
  void add_version(const ast::File& entry, std::optional<Planned> planned);

  std::vector<Version> versions_;
  std::optional<Planned> planned_;  // Of the last version.
};

}  // namespace ppl

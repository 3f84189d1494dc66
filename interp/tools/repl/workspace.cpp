#include "interp/tools/repl/workspace.h"

#include <algorithm>

#include "interp/language/eval/blocks.h"
#include "interp/tools/report/views.h"
#include "interp/tools/testing/expect.h"
#include "interp/tools/testing/snapshots.h"

namespace ppl {

Workspace::Workspace(Target target, const SourcePtr& file,
                     const std::vector<std::string>& overrides)
    : session(std::move(target)) {
  // Enough to compare, to undo, and to come back.
  session.remembered_plans = 4;
  Script& script = session.script;
  script.load(file, overrides);
  if (file->text.empty()) script.file = {};
  add_version(*script.loaded, {});
}

Planned Workspace::plan() {
  if (!planned_) {
    Planned planned = session.plan(session.script.program);
    const ast::File& entry = *versions_.back().entry;
    versions_.pop_back();
    add_version(entry, std::move(planned));
  }
  return *planned_;
}

void Workspace::add_version(const ast::File& entry, std::optional<Planned> planned) {
  planned_ = std::move(planned);
  Version& version =
      versions_.emplace_back(Version{&entry, session.script.state(), planned_.has_value()});
  if (!planned_) return;
  version.step_seconds = planned_->compiled().step.seconds;
  version.peak_bytes = planned_->compiled().assembly.peak_bytes();
}

std::string Workspace::enter(ast::File entry, const Style& style) {
  Script& script = session.script;
  const Script::State& before = versions_.back().state;
  try {
    const ast::File& entered = script.enter(std::move(entry));
    std::optional<Planned> planned = planned_;
    std::string answer;
    if (std::ranges::any_of(entered.statements, is_block) ||
        !same_blocks(before.program, script.program)) {
      try {
        planned = session.plan(script.program);
        answer =
            describe_change(planned_ ? &planned_->compiled() : nullptr, planned->compiled(), style);
      } catch (Diagnostic& error) {
        if (planned_)
          throw std::move(error).note(
              "the program is as it was; to change several blocks at once, put `;` between them");
        answer = wrapped("no plan yet: " + error.headline, style.width);
      }
    }
    for (size_t i = before.tests.size(); i < script.tests.size(); ++i) {
      run(script.tests[i]);
      answer += "ok    " + one_line(describe(Text(script.tests[i].syntax->name))) + "\n";
    }
    add_version(entered, std::move(planned));
    return answer;
  } catch (...) {
    script.restore(versions_.back().state);
    throw;
  }
}

void Workspace::run(const Script::Test& test) {
  Snapshots snapshots(versions_[0].entry->source->name, false);
  snapshots.enter(session.script, *test.syntax);
  const Scoped lent(session.script.evaluator.globals["snapshot"], snapshots.builtin());
  run_test(session.script, test);
}

std::string Workspace::undo(const Style& style) {
  if (versions_.size() == 1) throw Diagnostic({}, "there is nothing to undo");
  const Version& earlier = versions_[versions_.size() - 2];
  std::optional<Planned> planned;
  if (earlier.has_plan) planned = session.plan(earlier.state.program);

  std::string answer =
      "undid   " + shortened(versions_.back().entry->source->text, std::max(style.width - 8, 20)) +
      "\n";
  if (planned && planned_ && !same_blocks(planned->program, planned_->program))
    answer += describe_change(&planned_->compiled(), planned->compiled(), style);
  session.script.restore(earlier.state);
  planned_ = std::move(planned);
  versions_.pop_back();
  return answer;
}

}  // namespace ppl

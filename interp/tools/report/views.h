#pragma once

// What can be seen of a plan. Each view is computed once, and then given as a value of the language
// or as text, for which the plan or graph must still be there. An Argument may be `none` where the
// manual calls it optional, and a wrong one throws a Diagnostic.

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "interp/compiler/compiled.h"
#include "interp/language/eval/argument.h"
#include "interp/tools/report/table.h"
#include "interp/tools/report/timeline.h"

namespace ppl {

struct View {
  // Of data that has both as methods.
  template <typename Data>
  static View of(Data data) {
    const auto shared = std::make_shared<const Data>(std::move(data));
    return {[shared] { return Object(shared->value()); },
            [shared](const Style& style) { return shared->text(style); }};
  }

  std::function<Object()> value;
  std::function<std::string(const Style&)> text;
};

View timeline_view(const Compiled& compiled, const Argument& from, const Argument& to);
View memory_view(const Compiled& compiled, const Argument& rank, const Argument& by);
View ops_view(const Compiled& compiled, const Argument& job);
View graph_view(const Graph& graph, std::string_view pass, const Argument& match);
View kept_view(const Compiled& compiled);
View why_view(const Compiled& compiled, const Argument& job);
View waits_view(const Compiled& compiled);
View critical_path_view(const Compiled& compiled);

// One of two plans, with what its program sets, as text.
struct Side {
  const Compiled& compiled;
  std::map<std::string, std::string> settings;
};

View compare_view(const Side& before, const Side& after);

// A line on the step's time and one on its memory. If the ranks or the batch have changed, a line
// between them says so. `before` may be null.
std::string describe_change(const Compiled* before, const Compiled& after, const Style& style);

// By its name, as in "2I0", or as `I(2, 0)`.
JobRef find_job(const StepTimeline& timeline, const Argument& job);

// The fields that every view has for a job.
Record job_record(const StepTimeline& timeline, JobRef job);

}  // namespace ppl

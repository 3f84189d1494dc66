#include <algorithm>

#include "interp/tools/api/compilation.h"
#include "interp/tools/api/supervised.h"
#include "interp/tools/driver/questions.h"
#include "interp/tools/pictures/pictures.h"
#include "interp/tools/report/json.h"

namespace ppl::api {

// An inspection, on its own thread.
class Inspector : Loaded {
 public:
  using Words = std::map<std::string, std::string>;

  Inspector(const Program& program, const Options& options)
      : Loaded(program, options), planned_(session.plan(session.script.program)) {}

  Plan plan() const { return plan_of(*planned_.prepared); }

  View view(const std::string& view_name, Words arguments, int width) {
    const Question& question = question_named(view_name);
    std::vector<Span> words;
    for (const Question::Parameter& parameter : question.parameters) {
      const std::string key(parameter.name());
      const auto given = arguments.extract(key);
      const SourcePtr source = make_source({key, given ? given.mapped() : ""});
      words.push_back({source, 0, static_cast<uint32_t>(source->text.size())});
    }
    if (!arguments.empty())
      throw Diagnostic({}, "`{}` has no argument `{}`", view_name, arguments.begin()->first);
    return shown(ask(session, question, words), width);
  }

  View compare(const std::string& other, int width) {
    const OtherPlan after = plan_other(session, "compare", other);
    return shown(ppl::compare(planned_, after.planned), width);
  }

  std::string svg() const { return draw_svg(pictured()); }
  std::string html() const { return draw_page(pictured()); }

 private:
  static const Question& question_named(const std::string& wanted) {
    std::vector<std::string> names;
    for (const Question& question : questions()) {
      if (question.name == wanted) return question;
      names.emplace_back(question.name);
    }
    throw Diagnostic({}, "a plan has no view `{}`", wanted).suggest(wanted, names);
  }

  static View shown(const ppl::View& view, int width) {
    if (width < 1 || width > Style::max_width)
      throw Diagnostic({}, "`width` is {}, and must be from 1 to {}", width, Style::max_width);
    return {view.text({.width = width}), to_json(view.value())};
  }

  std::vector<Pictured> pictured() const { return {{name, planned_.prepared.get()}}; }

  Planned planned_;
};

class Inspection::State {
 public:
  State(const Program& program, const Options& options)
      : inspector(start_supervisor(), program, checked(options)),
        plan(inspector.call(&Inspector::plan)) {}

  Supervised<Inspector> inspector;
  Plan plan;
};

Inspection::Inspection(const Program& program, const Options& options)
    : state_(std::make_unique<State>(program, options)) {}

Inspection::Inspection(Inspection&& other) noexcept = default;
Inspection& Inspection::operator=(Inspection&& other) noexcept = default;
Inspection::~Inspection() = default;

const Plan& Inspection::plan() const { return state_->plan; }

View Inspection::view(std::string_view name, const Inspector::Words& arguments, int width) {
  return state_->inspector.call([name = std::string(name), arguments, width](Inspector& own) {
    return own.view(name, arguments, width);
  });
}

View Inspection::compare(std::string_view other, int width) {
  return state_->inspector.call(
      [other = std::string(other), width](Inspector& own) { return own.compare(other, width); });
}

std::string Inspection::svg() { return state_->inspector.call(&Inspector::svg); }
std::string Inspection::html() { return state_->inspector.call(&Inspector::html); }

}  // namespace ppl::api

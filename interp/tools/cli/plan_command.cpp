#include <algorithm>
#include <deque>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/questions.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/pictures/pictures.h"
#include "interp/tools/report/json.h"
#include "interp/tools/report/plan_record.h"
#include "interp/tools/report/plan_text.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

std::string flag_named(std::string_view name) {
  std::string flag = fmt::format("--{}", name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

// What is wrong with a word whatever the plan, or "".
std::string check_word(const Question::Parameter& parameter, const std::string& word) {
  if (parameter.has_choices() && !parameter.offers(word))
    return fmt::format("expected {}", parameter.value_name);
  const bool is_number = !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
  return parameter.value_name == "RANK" && !is_number ? "expected a rank's number" : "";
}

// A view's flag takes the argument that it requires, and each optional one is a flag of its own.
struct ViewOptions {
  explicit ViewOptions(const Question& question)
      : question(question), values(question.parameters.size()) {}

  bool takes_value() const { return !values.empty() && question.parameters[0].required(); }
  bool is_wanted() const { return takes_value() ? values[0].has_value() : present; }

  std::string flag_of(size_t parameter) const {
    const Question::Parameter& own = question.parameters[parameter];
    return flag_named(own.required() ? question.name : own.name());
  }

  void declare(std::vector<Flag>& flags) {
    if (!takes_value())
      flags.push_back({flag_named(question.name), &present, std::string(question.help)});
    for (size_t i = 0; i < values.size(); ++i) {
      const Question::Parameter& parameter = question.parameters[i];
      flags.push_back({flag_of(i), &values[i],
                       std::string(parameter.required() ? question.help : parameter.help),
                       std::string(parameter.value_name)});
      flags.back().check = [&parameter](const std::string& word) {
        return check_word(parameter, word);
      };
    }
  }

  View answer(Session& session) const {
    std::vector<Span> words;
    for (size_t i = 0; i < values.size(); ++i) {
      const SourcePtr source = make_source({flag_of(i), values[i].value_or("")});
      words.push_back({source, 0, static_cast<uint32_t>(source->text.size())});
    }
    return ask(session, question, words);
  }

  const Question& question;
  bool present = false;
  std::vector<std::optional<std::string>> values;
};

struct PlanOptions : Options {
  bool json = false;
  bool csv = false;
  std::deque<ViewOptions> views;
  std::optional<std::string> compare;
  std::optional<int> width;
  std::optional<std::string> svg;
  std::optional<std::string> html;

  bool prints_picture() const { return svg == "-" || html == "-"; }
};

std::optional<Diagnostic> find_misuse(const PlanOptions& options) {
  bool has_view = false;
  for (const ViewOptions& view : options.views) {
    has_view |= view.is_wanted();
    for (size_t i = 0; i < view.values.size(); ++i) {
      if (view.values[i] && !view.is_wanted())
        return Diagnostic({}, "`{}` needs `{}`", view.flag_of(i), flag_named(view.question.name));
    }
  }
  if (options.prints_picture() && (has_view || options.json || options.csv || options.width))
    return Diagnostic({}, "a picture on standard output leaves no room for a view, JSON or CSV");
  has_view |= options.compare.has_value();
  if (has_view && options.csv) return Diagnostic({}, "`--csv` has only the jobs, and no view");
  if (options.svg && options.html && same_file(*options.svg, *options.html))
    return Diagnostic({}, "`--svg` and `--html` name the same file");
  if (options.width && !has_view)
    return Diagnostic({}, "`--width` needs a view, such as `--timeline`");
  return std::nullopt;
}

int show_plan(const PlanOptions& options) {
  if (const std::optional<Diagnostic> misuse = find_misuse(options)) {
    report(*misuse);
    return usage_status;
  }
  Session session(target_for(find_machine(options.device()), options));
  session.script.load(read_program(options.file), options.overrides);
  const Planned planned = session.plan(session.script.program);
  const Compiled& compiled = planned.compiled();
  std::ranges::for_each(compiled.warnings, report);
  if (const Settings& settings = planned.prepared->settings; options.threads && settings.device) {
    report(Diagnostic(settings.span_of("cluster.device"),
                      "`--threads` changes nothing in a plan for GPUs")
               .as_warning());
  }

  OtherPlan other;
  std::vector<View> views;
  for (const ViewOptions& view : options.views) {
    if (view.is_wanted()) views.push_back(view.answer(session));
  }
  std::vector<Pictured> pictured{{options.file, planned.prepared.get()}};
  if (options.compare) {
    other = plan_other(session, "--compare", *options.compare);
    views.push_back(compare(planned, other.planned));
    pictured.push_back({*options.compare, other.planned.prepared.get()});
  }
  if (options.svg) write_picture(*options.svg, OutputKind::picture, draw_svg(pictured));
  if (options.html) write_picture(*options.html, OutputKind::page, draw_page(pictured));
  if (options.prints_picture()) return 0;

  Style style = terminal_style();
  style.width = options.width.value_or(style.width);
  for (const View& view : views) {
    if (options.json) {
      print_data(to_json(view.value()) + "\n");
    } else {
      print_painted((&view == views.data() ? "" : "\n") + view.text(style));
    }
  }
  if (!views.empty()) return 0;
  if (options.json || options.csv) {
    print_data(options.json ? to_json(plan_record(compiled)) + "\n" : plan_csv(compiled));
  } else {
    print(plan_summary(compiled, planned.prepared->settings, planned.prepared->cluster) + "\n" +
          plan_details(compiled));
  }
  return 0;
}

}  // namespace

Command plan_command() {
  const auto options = std::make_shared<PlanOptions>();
  std::vector<Flag> flags{
      options->file_flag(),
      options->set_flag(),
      options->threads_flag(),
      options->device_flag(),
      {"--json", &options->json, "Prints the plan, or each view, as a line of JSON"},
      {.name = "--csv",
       .into = &options->csv,
       .help = "Prints the jobs in PyTorch's schedule format",
       .excludes = {"--json"}},
      {"--svg", &options->svg, "Draws the timeline as a picture", "FILE"},
      {"--html", &options->html, "Writes a page that shows the plan", "FILE"}};
  for (const Question& question : questions()) options->views.emplace_back(question).declare(flags);
  flags.push_back({"--compare", &options->compare,
                   "Compares it with the plan that has these blocks too, or with a file's",
                   "BLOCKS|FILE"});
  flags.push_back({.name = "--width",
                   .into = &options->width,
                   .help = "The views' width (default: the terminal's)",
                   .value_name = "COLUMNS",
                   .range = std::pair(1, Style::max_width),
                   .excludes = {"--json"}});
  return {"plan", "Shows the plan, without opening data or weights", std::move(flags),
          [options] { return show_plan(*options); }};
}

}  // namespace ppl

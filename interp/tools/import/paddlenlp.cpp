#include "interp/tools/import/paddlenlp.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "interp/language/syntax/literals.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/import/blocks.h"
#include "interp/tools/import/catalog.h"
#include "interp/tools/report/table.h"
#include "interp/tools/report/units.h"

namespace ppl::paddle {
namespace {

// The lines that a span touches, and the one above them if that is a comment.
std::string lines_around(const Span& span) {
  const std::string& text = span.source->text;
  const auto line_start = [&](size_t at) { return at == 0 ? 0 : text.rfind('\n', at - 1) + 1; };
  size_t begin = line_start(span.begin);
  if (const size_t above = line_start(begin == 0 ? 0 : begin - 1);
      text[text.find_first_not_of(' ', above)] == '#')
    begin = above;
  return text.substr(begin, text.find('\n', span.end) - begin);
}

// The user never sees a program that fails, so the error moves to the arguments that the comments
// at its place name.
Diagnostic at_arguments(Diagnostic error, const SourcePtr& program, const Arguments& arguments) {
  std::vector<Label> places{error.primary};
  places.insert(places.end(), error.related.begin(), error.related.end());
  if (places[0].span.source != program) return error;
  std::vector<std::string> names;
  for (const Label& place : places) {
    if (place.span.source != program) continue;
    std::istringstream words(lines_around(place.span));
    for (std::string word; words >> word;) {
      if (word.ends_with(',')) word.pop_back();
      if (arguments.find(word) && std::ranges::count(names, word) == 0) names.push_back(word);
    }
  }
  Diagnostic moved(names.empty() ? Span() : arguments.span(names[0]), "{}", error.headline);
  for (const std::string& name : names) {
    Label label{arguments.span(name), fmt::format("`{}` is set here", name)};
    (&name == names.data() ? moved.primary : moved.related.emplace_back()) = std::move(label);
  }
  const std::string_view code = places[0].span.text();
  if (!code.empty()) moved.notes.push_back("the program would have " + one_line(code));
  moved.notes.insert(moved.notes.end(), error.notes.begin(), error.notes.end());
  moved.advice = error.advice;
  return moved;
}

std::optional<Diagnostic> find_failure(const std::string& program, const Arguments& arguments) {
  const SourcePtr source = make_source({"the imported program", program});
  try {
    Session session(
        {.machine = test_machine(DeviceKind::cpu), .thoroughness = Thoroughness::guess});
    session.script.load(source);
    session.prepare();
  } catch (const Diagnostic& error) {
    return at_arguments(error, source, arguments);
  }
  return std::nullopt;
}

bool is_refused(const Group& group, const Given* given) {
  return given && group.fate == Group::Fate::refused && given->is_on();
}

}  // namespace

std::vector<Diagnostic> refusals(const Arguments& arguments) {
  std::map<const Group*, std::vector<std::string>> asking;
  std::vector<std::string> unknown;
  for (const auto& [name, entry] : arguments.entries()) {
    const Group* group = group_of(name);
    if (!group) unknown.push_back(name);
    if (group && is_refused(*group, arguments.find(name)))
      asking[group].push_back(entry.spelling());
  }

  std::vector<Diagnostic> errors;
  for (const auto& [group, names] : asking) {
    errors.push_back(Diagnostic(arguments.entries().at(std::string(older_name(names[0]))).name,
                                "`{}` {} for {}, which ppl lacks", fmt::join(names, "`, `"),
                                names.size() == 1 ? "asks" : "ask", group->title));
  }
  constexpr size_t shown = 20;
  for (size_t i = 0; i < std::min(unknown.size(), shown); ++i) {
    errors.push_back(Diagnostic(arguments.entries().at(unknown[i]).name,
                                "{} is no argument of PaddleNLP's that ppl knows",
                                syntax::quote(unknown[i]))
                         .help("if it changes nothing in the training, leave it out")
                         .suggest(unknown[i], known_names()));
  }
  if (unknown.size() > shown)
    errors.back().notes.push_back(fmt::format("nor are {} more", unknown.size() - shown));
  return errors;
}

std::string lack_of_compiling(const Arguments& arguments) {
  std::vector<std::string_view> off;
  for (const std::string_view name : {"enable_auto_parallel", "to_static"}) {
    if (arguments.flag(name) != true) off.push_back(name);
  }
  return off.empty() ? "" : fmt::format("without `{}`", fmt::join(off, "` and `"));
}

Imported import_arguments(const Arguments& arguments, int ranks,
                          const std::optional<std::filesystem::path>& model_folder) {
  Draft draft(arguments);
  draft.comment(fmt::format(
      "Imported from PaddleNLP arguments, for {}. The comment at a setting names its sources.",
      counted(ranks, "rank")));
  const Model model = write_model(arguments, model_folder, draft);

  draft.paragraph();
  draft.comment("To plan for GPUs that this machine lacks, name them:");
  draft.comment("cluster { device = a100 }");

  const Shape shape = write_parallelism(arguments, model, ranks, draft);
  write_recompute(arguments, model, shape, draft);
  write_training(arguments, shape, draft);
  Imported imported{draft.finish(), std::move(draft.warnings)};
  if (model.at_hand) imported.failure = find_failure(imported.program, arguments);
  return imported;
}

}  // namespace ppl::paddle

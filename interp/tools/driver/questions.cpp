#include "interp/tools/driver/questions.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "interp/compiler/graph/model_state.h"
#include "interp/compiler/jobs/cut_stages.h"
#include "interp/language/eval/blocks.h"
#include "interp/language/syntax/parse.h"
#include "interp/tools/report/layer_range.h"

namespace ppl {
namespace {

using A = const Arguments&;

View holding(View view, const std::shared_ptr<const void>& subject) {
  return {[value = std::move(view.value), subject] { return value(); },
          [text = std::move(view.text), subject](const Style& style) { return text(style); }};
}

// For a view of the plan alone, and its arguments.
template <auto view, size_t... index>
View of_plan(Session& session, const Program& program, [[maybe_unused]] A arguments) {
  const Planned planned = session.plan(program);
  return holding(view(planned.compiled(), arguments[index]...), planned.prepared);
}

// Runs passes as far as one of them.
template <typename Passes>
Graph stop_after(std::string_view wanted, Passes passes) {
  struct Reached : std::exception {};
  Graph result;
  try {
    passes([&](std::string_view pass, const Graph& graph) {
      if (pass != wanted) return;
      result = graph;
      throw Reached();
    });
  } catch (const Reached&) {
    return result;
  }
  throw InternalError("no pass is named {}", wanted);
}

// The later passes take the plan's cut and rules, and so repeat no search.
Graph graph_after(Session& session, const Program& program, std::string_view pass) {
  const std::vector<std::string_view> names = pass_names();
  const auto first_late = std::ranges::find(names, "cut_stages");
  const bool is_late = std::ranges::find(names, pass) >= first_late;
  Graph graph = stop_after(is_late ? first_late[-1] : pass, [&](const PassObserver& observer) {
    Target target = session.target();
    target.after_pass = observer;
    session.prepare(program, target);
  });
  if (pass == "add_state") return graph.state->update;  // The microbatch is as it was.
  if (!is_late) return graph;
  const Planned planned = session.plan(program);
  const Compiled& compiled = planned.compiled();
  graph = cut_stages(std::move(graph), compiled.stage_sizes);
  if (pass == "cut_stages") return graph;
  const Scoped current(session.script.evaluator.program, &program);
  const Variants variants = match_variants(
      graph, compiled.fitted.value_or(program.recompute.value_or(std::vector<EachRule>{})),
      compiled.assembly.pipeline);
  return stop_after(
      pass, [&](const PassObserver& observer) { form_jobs(std::move(graph), variants, observer); });
}

View graph_of(Session& session, const Program& program, A arguments) {
  const std::string& pass = arguments[0].text();
  if (const auto names = pass_names(); std::ranges::count(names, pass) == 0) {
    throw Diagnostic(*arguments[0].span, "no pass that gives a graph is named `{}`", pass)
        .note(fmt::format("they are {}", fmt::join(names, ", ")))
        .suggest(pass, {names.begin(), names.end()});
  }
  const auto graph = std::make_shared<const Graph>(graph_after(session, program, pass));
  return holding(graph_view(*graph, pass, arguments[1]), graph);
}

// "2I0" for "I(2, 0)". Any other word stays as it is.
std::string job_name(std::string_view word) {
  std::string call(word);
  std::erase(call, ' ');
  const size_t comma = call.find(',');
  if (call.find('(') != 1 || comma == std::string::npos || !call.ends_with(')'))
    return std::string(word);
  return call.substr(2, comma - 2) + call[0] + call.substr(comma + 1, call.size() - comma - 2);
}

Object read_word(std::string_view word) {
  if (word.empty()) return {};
  const auto reads_as = [&](auto& number) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    return error == std::errc() && end == word.end();
  };
  if (int64_t integer = 0; reads_as(integer)) return integer;
  if (double real = 0; reads_as(real) && std::isfinite(real)) return real;
  return Text(job_name(word));
}

Side side_of(const Planned& planned) {
  Side side{planned.compiled()};
  for (const auto& [key, setting] : planned.program.settings)
    side.settings[key] = describe(setting);
  std::vector<std::string> rules;
  for (const RuleEffect& effect : side.compiled.recompute) rules.push_back(effect.rule);
  side.settings["recompute"] =
      planned.program.fit ? "fit" : fmt::format("{}", fmt::join(rules, "; "));
  std::vector<std::string> splits;
  for (const SplitRule& rule : planned.program.layout) splits.push_back(describe(rule));
  side.settings["layout"] = fmt::format("{}", fmt::join(splits, "; "));
  side.settings["layers of each stage"] =
      fmt::format("{}", fmt::join(layers_per_stage(side.compiled), " "));
  side.settings["parameters"] = std::to_string(side.compiled.parameters);
  return side;
}

// Blocks are read as if they stood in `with { }`.
ast::ExprPtr parse_program(const SourcePtr& source) {
  ast::With with;
  try {
    with.blocks = parse_file(source).statements;
  } catch (const Diagnostic& as_blocks) {
    try {
      return parse_expression(source);
    } catch (const Diagnostic& as_expression) {
      if (as_expression.primary.span.begin > as_blocks.primary.span.begin) throw;
      throw Diagnostic(as_blocks);
    }
  }
  for (const ast::Statement& statement : with.blocks) {
    if (!is_block(statement)) throw Diagnostic(statement.span, "only blocks can be compared");
  }
  const Span all{source, 0, static_cast<uint32_t>(source->text.size())};
  return std::make_unique<ast::Expr>(ast::Expr{all, std::move(with)});
}

}  // namespace

bool Question::Parameter::offers(std::string_view word) const {
  return has_choices() && word.find('|') == std::string_view::npos &&
         fmt::format("|{}|", value_name).find(fmt::format("|{}|", word)) != std::string::npos;
}

const std::vector<Question>& questions() {
  static const std::vector<Question> all{
      {"timeline",
       "Draws each rank's jobs in time",
       {{"from?", "TIME", "Starts the timeline at a job, or at a time such as 250ms"},
        {"to?", "TIME", "Ends the timeline at a job or a time"}},
       of_plan<timeline_view, 0, 1>},
      {"memory",
       "Lists a rank's memory at its peak",
       {{"rank?", "RANK", "The rank whose memory to list (default: the fullest)"},
        {"by?", "tensor|module|line", "Lists all of the memory in one of these ways"}},
       of_plan<memory_view, 0, 1>},
      {"ops",
       "Lists a job's ops, with shapes and layouts",
       {{"job?", "JOB"}},
       of_plan<ops_view, 0>},
      {"kept", "Lists what each keep rule matched", {}, of_plan<kept_view>},
      {"why", "Says why a job starts no earlier", {{"job?", "JOB"}}, of_plan<why_view, 0>},
      {"waits", "Lists the longest waits, and each rank's idle time", {}, of_plan<waits_view>},
      {"critical_path",
       "Lists the chain of jobs that makes the step's time",
       {},
       of_plan<critical_path_view>},
      {"graph",
       "Lists the graph after a pass",
       {{"after?", "PASS"},
        {"match?", "TEXT", "Lists only the graph's nodes whose names have this text"}},
       graph_of}};
  return all;
}

View ask(Session& session, const Question& question, const Program& program, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Question::Parameter& parameter = question.parameters[i];
    arguments[i].name = parameter.name();
    if (parameter.required() && !arguments[i].given()) {
      throw Diagnostic(*arguments[i].span, "`{}` needs the argument `{}`", question.name,
                       parameter.name());
    }
  }
  return question.answer(session, program, arguments);
}

View ask(Session& session, const Question& question, const std::vector<Span>& words) {
  Arguments arguments;
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_text = question.parameters[i].value_name == "TEXT" && !words[i].text().empty();
    arguments.push_back(
        {is_text ? Text(std::string(words[i].text())) : read_word(words[i].text()), &words[i]});
  }
  return ask(session, question, session.script.program, std::move(arguments));
}

View compare(const Planned& before, const Planned& after) {
  return holding(holding(compare_view(side_of(before), side_of(after)), before.prepared),
                 after.prepared);
}

bool names_a_file(const std::string& text) {
  std::error_code absent;
  return text.ends_with(".ppl") || std::filesystem::is_regular_file(text, absent);
}

OtherPlan plan_other(Session& session, const std::string& source_name, const std::string& text) {
  OtherPlan other;
  if (names_a_file(text)) {
    std::vector<std::string> overrides;
    for (const Script::Override& change : session.script.overrides())
      overrides.push_back(change.name.span.source->text);
    other.session = std::make_unique<Session>(session.target());
    other.session->script.load(read_source(text), overrides);
    other.planned = other.session->plan(other.session->script.program);
    return other;
  }
  Script& script = session.script;
  const Argument blocks =
      script.evaluate(parse_program(make_source({source_name, text})), "compare");
  Program program = script.program;
  program.override_with(blocks.unwrap<Program>());
  other.planned = session.plan(program);
  return other;
}

}  // namespace ppl

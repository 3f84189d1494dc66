#include "interp/tools/repl/repl.h"

#include <algorithm>

#include "interp/language/eval/blocks.h"
#include "interp/language/syntax/parse.h"
#include "interp/tools/driver/generator.h"
#include "interp/tools/driver/questions.h"
#include "interp/tools/driver/show_data.h"
#include "interp/tools/pictures/pictures.h"
#include "interp/tools/repl/help.h"
#include "interp/tools/repl/names.h"
#include "interp/tools/repl/words.h"
#include "interp/tools/report/json.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/step_text.h"
#include "interp/tools/report/units.h"
#include "interp/tools/terminal/output.h"
#include "support/files/paths.h"
#include "support/text.h"

namespace ppl {
namespace {

// A record's fields, or a list's records, get a line each if one line is too short.
std::string lay_out(const Object& value, int width) {
  constexpr size_t most_bytes = 4000;
  constexpr size_t most_rows = 40;
  const auto shown = [](const Object& part, size_t limit) {
    return text::printable(describe(part, limit));
  };
  const std::string line = shown(value, most_bytes);
  std::vector<std::pair<std::string, Object>> rows;
  if (const auto* record = value.as<Record>()) {
    for (const auto& [name, field] : record->fields)
      rows.emplace_back(one_line(name) + ": ", field);
  } else if (const auto* list = value.as<List>();
             list && !list->items.empty() && list->items[0].as<Record>()) {
    for (const Object& item : list->items) rows.emplace_back("", item);
  }
  if (rows.empty() || std::ssize(line) <= width) return line + "\n";
  std::string text = value.as<Record>() ? "{\n" : "[\n";
  for (size_t i = 0; i < std::min(rows.size(), most_rows); ++i) {
    const int room = std::max(width - 3, 20);
    text += "  " + shortened(rows[i].first + shown(rows[i].second, room), room) + ",\n";
  }
  if (rows.size() > most_rows) text += fmt::format("  ({} more)\n", rows.size() - most_rows);
  return text + (value.as<Record>() ? "}\n" : "]\n");
}

bool is_let_of(const ast::File& file, const std::string& name) {
  return std::ranges::any_of(file.statements, [&](const ast::Statement& statement) {
    return std::holds_alternative<ast::Let>(statement.node) &&
           declared_name(statement)->text == name;
  });
}

void show_step(const Record& line) {
  const auto field = [&](std::string_view name) { return line.find(name)->number(); };
  print(fmt::format(
      "step {:.0f}  loss {:.4f}  grad norm {:<6.4g}  lr {:.2e}  {}{}{}\n", field("step"),
      field("loss"), field("grad_norm"), field("lr"), format_seconds(field("seconds")),
      line.find("val_loss") ? fmt::format("  val loss {:.4f}", field("val_loss")) : "",
      format_metrics(metrics_of(line))));
}

}  // namespace

Repl::Repl(Workspace& workspace, bool for_person)
    : workspace_(workspace), session_(workspace.session), for_person_(for_person) {
  const Source& file = *workspace.versions()[0].entry->source;
  known_files_[resolved(file.name)] = file.text;
  add_commands();
}

void Repl::add_commands() {
  using A = const Span&;
  commands_.push_back({"plan", "", "Shows the plan, as `ppl plan` does", [this](A) {
                         introduce(true);
                         print("\n" + plan_details(workspace_.plan().compiled()));
                       }});
  for (const Question& question : questions()) {
    commands_.push_back(
        {question.name, usage_of(question), question.help, [this, &question](A words) {
           print_painted(ask(session_, question, match_words(question, words)).text(style()));
         }});
  }
  const auto quit = [this](A) { quits_ = true; };
  commands_.insert(
      commands_.end(),
      {{"compare", "[VERSION|BLOCKS|FILE]",
        "Compares the plan with the one before, or with another",
        [this](A words) { compare(words); }},
       {"settings", "", "Lists what the program sets, and where", [this](A) { list_settings(); }},
       {"data", "[SAMPLES]", "Shows the tokens that a run would train on, as `ppl data` does",
        [this](A words) { show_samples(words); }},
       {"run", "[STEPS]", "Trains afresh for a few steps, and touches no checkpoint",
        [this](A words) { run(words); }},
       {"eval", "", "Evaluates the newest checkpoint, as `ppl eval` does",
        [this](A) { print(to_json(session_.evaluate(session_.script.program)) + "\n"); }},
       {"generate", "TEXT", "Continues the text with the newest checkpoint",
        [this](A words) { generate(words, false); }},
       {"chat", "TEXT", "Likewise, but answers it through the chat template",
        [this](A words) { generate(words, true); }},
       {"test", "", "Runs the program's tests", [this](A) { test(); }},
       {"history", "", "Lists the versions of the program", [this](A) { list_versions(); }},
       {"undo", "", "Takes back the last change",
        [this](A) {
          print_painted(workspace_.undo(style()));
          warn();
        }},
       {"save", "FILE", "Writes the program, with all changes", [this](A words) { save(words); }},
       {"svg", "FILE", "Draws the timeline as a picture", [this](A words) { draw(words, false); }},
       {"html", "FILE", "Writes a page that shows the plan",
        [this](A words) { draw(words, true); }},
       {"width", "[COLUMNS]", "Sets the views' width, or returns to the terminal's",
        [this](A words) { set_width(words); }},
       {"help", "[NAME]", "Describes a command, a block or a function",
        [this](A words) {
          print(help_on(join_words(words), commands_, session_.script, style()));
        }},
       {"quit", "", "Ends the REPL, as Ctrl-D does", quit},
       {"exit", "", "", quit}});
}

Style Repl::style() const {
  Style style = terminal_style();
  style.width = width_.value_or(style.width);
  return style;
}

const Repl::Command* Repl::find_command(std::string_view text) const {
  const Head head(text);
  const auto command = std::ranges::find(commands_, head.word, &Command::name);
  if (command == commands_.end()) return nullptr;
  if (head.forced) return &*command;
  if (find_name(session_.script, head.word, false)) return nullptr;
  if (head.rest == text.size() || text[head.rest] == '#') return &*command;
  const bool goes_on = head.rest == head.end ||
                       std::string_view("({=").find(text[head.rest]) != std::string_view::npos;
  return goes_on || head.word == "test" ? nullptr : &*command;
}

// Only `compare` takes the language.
bool Repl::is_complete(const Entry& entry) const {
  const Command* command = find_command(entry.text());
  return entry.is_complete() || (command ? command->name != "compare" : Head(entry.text()).forced);
}

bool Repl::carry_out(const Entry& entry) {
  const SourcePtr source = make_source({fmt::format("<entry {}>", ++entries_), entry.text()});
  const Head head(source->text);
  if (const Command* command = find_command(source->text)) {
    const Span arguments = span_in(source, head.rest, source->text.size());
    if (const Span words = join_words(arguments); command->usage.empty() && !words.text().empty())
      throw Diagnostic(words, "`{}` takes no argument", command->name);
    command->run(arguments);
    return !quits_;
  }
  std::vector<std::string> names;
  for (const Command& command : commands_) names.emplace_back(command.name);
  const Span word = span_in(source, head.begin, head.end);
  if (head.forced) {
    throw Diagnostic(word, "no command is named `{}`", head.word)
        .help("`help` lists them")
        .suggest(head.word, names);
  }
  try {
    if (head.word == "expect" && head.rest > head.end &&
        !find_name(session_.script, "expect", false)) {
      expect(source, static_cast<uint32_t>(head.rest));
    } else {
      enter(source, entry.last_statement());
    }
  } catch (Diagnostic& error) {
    // A first word that the language doesn't know may be a mistyped command.
    const Diagnostic guess = Diagnostic(word, "").suggest(head.word, names);
    const bool stands_alone = head.rest > head.end || head.rest == source->text.size();
    if (guess.fix && stands_alone && !is_keyword(head.word) &&
        !find_name(session_.script, head.word, true) &&
        source->text.find_first_of("{=") == std::string::npos) {
      error.advice = guess.advice;
      error.fix = guess.fix;
    }
    throw;
  }
  return true;
}

// Of two readings that both fail, the one that gets further explains best.
void Repl::enter(const SourcePtr& source, size_t last_statement) {
  std::optional<ast::File> statements;
  ast::ExprPtr expression;
  try {
    statements = parse_file(source);
  } catch (const Diagnostic& as_statements) {
    try {
      expression = parse_expression(source, static_cast<uint32_t>(last_statement));
    } catch (const Diagnostic& as_expression) {
      const Span& stop = as_expression.primary.span;
      const Head head(source->text);
      const bool is_value =
          as_statements.primary.span.begin <= head.begin && !is_keyword(head.word);
      const bool is_further = stop.begin > as_statements.primary.span.begin;
      const bool assigns = stop.text() == "=" && source->text.find_first_of("([{") > stop.begin;
      if ((is_value || is_further) && !assigns) throw;
      throw Diagnostic(as_statements);
    }
    if (last_statement > 0)
      statements =
          parse_file(make_source({source->name, source->text.substr(0, last_statement - 1)}));
  }
  if (statements && !statements->statements.empty()) enter(std::move(*statements));
  if (expression) show_value(std::move(expression));
}

void Repl::enter(ast::File statements) {
  std::string hint;
  for (const ast::Statement& statement : statements.statements) {
    const auto* let = std::get_if<ast::Let>(&statement.node);
    if (for_person_ && let && is_let_of(*workspace_.versions()[0].entry, let->name.text)) {
      hint = fmt::format("The file still uses its own `{0}`; `--set {0}=...` replaces that.\n",
                         let->name.text);
    }
  }
  print_painted(workspace_.enter(std::move(statements), style()) + hint);
  warn();
}

// A view's own value is shown as the view.
void Repl::show_value(ast::ExprPtr expression) {
  std::pair<View, Object> last;
  const Scoped watching(session_.on_view, [&](const View& view, const Object& value) {
    last = {view, value};
  });
  const Object value = session_.script.evaluate(std::move(expression), "").value;
  if (value.boxed() && value.boxed() == last.second.boxed()) {
    print_painted(last.first.text(style()));
  } else {
    constexpr size_t whole = size_t{1} << 30;
    print(for_person_ ? lay_out(value, style().width)
                      : text::printable(describe(value, whole)) + "\n");
  }
}

void Repl::expect(const SourcePtr& source, uint32_t begin) {
  ast::Test& test = expectations_.emplace_back();
  test.body.push_back(
      {span_in(source, 0, source->text.size()), ast::Expect{parse_expression(source, begin)}});
  workspace_.run({&test, session_.script.names()});
  print("ok\n");
}

void Repl::introduce(bool with_summary) {
  const Planned planned = workspace_.plan();
  warn();
  if (with_summary)
    print(plan_summary(planned.compiled(), planned.prepared->settings, planned.prepared->cluster));
}

void Repl::warn() {
  const std::vector<std::string> shown = std::exchange(warnings_, {});
  if (!workspace_.versions().back().has_plan) return;
  const Planned planned = workspace_.plan();
  for (const Diagnostic& warning : planned.compiled().warnings) {
    if (std::ranges::count(shown, warning.headline) == 0) report(warning);
    warnings_.push_back(warning.headline);
  }
}

void Repl::compare(const Span& arguments) {
  const Planned current = workspace_.plan();
  const std::vector<Workspace::Version>& versions = workspace_.versions();
  const Span words = join_words(arguments);
  const Workspace::Version* earlier = nullptr;
  if (const std::optional<int> number = read_integer(words.text())) {
    if (*number < 0 || *number >= std::ssize(versions))
      throw Diagnostic(words, "there is no version {}", *number).help("`history` lists them");
    earlier = &versions[*number];
  } else if (words.text().empty()) {
    for (const Workspace::Version& version : versions) {
      if (version.has_plan && !same_blocks(version.state.program, current.program))
        earlier = &version;
    }
    if (!earlier) {
      throw Diagnostic({}, "there is no earlier plan to compare with")
          .help("name another, as in `compare pipeline { split_backward = true }`");
    }
  }
  if (earlier) {
    print_painted(ppl::compare(session_.plan(earlier->state.program), current).text(style()));
    return;
  }
  const std::string path = expand_home(words.text());
  const OtherPlan other = plan_other(session_, arguments.source->name,
                                     names_a_file(path) ? path : std::string(arguments.text()));
  print_painted(ppl::compare(current, other.planned).text(style()));
}

void Repl::run(const Span& arguments) {
  constexpr int64_t few = 3;
  const Span word = join_words(arguments);
  const std::optional<int> given = read_count(word, "steps", std::numeric_limits<int>::max());
  const Planned planned = workspace_.plan();
  const int64_t steps =
      given ? *given : std::min(few, planned.prepared->settings.steps.value_or(few));
  session_.train(planned.program, {steps, &word, "run"}, {}, show_step);
}

void Repl::generate(const Span& arguments, bool is_chat) {
  std::string_view prompt = arguments.text();
  prompt.remove_suffix(text::trailing_space(prompt));
  if (prompt.size() > 1 && prompt.starts_with('"') && prompt.ends_with('"'))
    prompt = prompt.substr(1, prompt.size() - 2);
  session_.generate(session_.script.program, {std::string(prompt), is_chat},
                    [](const GeneratedToken& token) { print(token.text); });
  print("\n");
}

void Repl::show_samples(const Span& arguments) {
  const DataQuestion question{
      read_count(join_words(arguments), "samples", std::numeric_limits<int>::max())};
  const Planned planned = workspace_.plan();
  show_data(session_.script.evaluator, planned.program, *planned.prepared, question, print);
}

void Repl::test() {
  const Script& script = session_.script;
  if (script.tests.empty()) throw Diagnostic({}, "the program has no `test` block");
  int failed = 0;
  for (const Script::Test& test : script.tests) {
    const std::string title = one_line(describe(Text(test.syntax->name)));
    try {
      workspace_.run(test);
      print("ok    " + title + "\n");
    } catch (const Diagnostic& error) {
      print("FAIL  " + title + "\n");
      report(error);
      ++failed;
    }
  }
  if (failed > 0)
    throw Diagnostic({}, "{} of {} failed", failed, counted(std::ssize(script.tests), "test"));
}

void Repl::list_settings() {
  const Program& program = session_.script.program;
  std::vector<Row> rows;
  const auto add = [&](const std::string& name, std::string_view text, const Span& span) {
    rows.push_back({name, shortened(text, std::max(style().width - 54, 30)), describe(span)});
  };
  for (const auto& [key, setting] : program.settings) add(key, describe(setting), setting.span);
  if (program.fit) rows.push_back({"recompute", "fit"});
  for (const EachRule& each : program.recompute.value_or(std::vector<EachRule>{})) {
    add("recompute", each.span.text(), each.span);
    for (const KeepRule& keep : each.keeps) add("recompute", keep.span.text(), keep.span);
  }
  for (const SplitRule& rule : program.layout)
    add("layout", describe(rule), rule.syntax->globs[0]->span);
  print(rows.empty() ? "The program sets nothing.\n" : table(rows, "l"));
}

void Repl::list_versions() {
  std::vector<Row> rows{{"version", "step", "memory", "entry"}};
  for (const Workspace::Version& version : workspace_.versions()) {
    const Source& source = *version.entry->source;
    rows.push_back({std::to_string(rows.size() - 1),
                    version.has_plan ? format_seconds(version.step_seconds) : "",
                    version.has_plan ? format_bytes(version.peak_bytes) : "",
                    shortened(rows.size() == 1 ? source.name : source.text,
                              std::max(style().width - 30, 20))});
  }
  print(table(rows, "lrrl"));
}

void Repl::save(const Span& arguments) {
  const std::filesystem::path path = read_path(arguments);
  const auto [notes, warnings] = save_program(workspace_, path, known_files_);
  print(fmt::format("saved {}\n", one_line(path.string())));
  for (const std::string& note : notes) print(one_line(note) + "\n");
  std::ranges::for_each(warnings, report);
}

void Repl::draw(const Span& arguments, bool as_page) {
  const std::filesystem::path path = read_path(arguments);
  const Planned planned = workspace_.plan();
  const std::string& file = workspace_.versions()[0].entry->source->name;
  const Pictured plan{workspace_.versions().size() > 1 ? file + ", changed" : file,
                      planned.prepared.get()};
  write_picture(path, as_page ? OutputKind::page : OutputKind::picture,
                as_page ? draw_page({&plan, 1}) : draw_svg({&plan, 1}));
  if (path != "-") print(fmt::format("wrote {}\n", one_line(path.string())));
}

void Repl::set_width(const Span& arguments) {
  width_ = read_count(join_words(arguments), "columns", Style::max_width);
}

}  // namespace ppl

#pragma once

// The views of a plan, by name. The language's functions, the flags of `ppl plan` and the REPL's
// commands are all made from this list.

#include <filesystem>
#include <vector>

#include "interp/tools/driver/session.h"
#include "interp/tools/report/views.h"

namespace ppl {

struct Question {
  struct Parameter {
    std::string_view
        declared;  // Its name and a "?": in the language, a program may come before it.
    std::string_view value_name;
    std::string_view help = {};  // Only one that may be left out has any.

    std::string_view name() const { return declared.substr(0, declared.size() - 1); }
    bool required() const { return help.empty(); }
    bool has_choices() const { return value_name.find('|') != std::string_view::npos; }
    bool offers(std::string_view word) const;  // Among its choices.
  };

  std::string_view name;
  std::string_view help;
  std::vector<Parameter> parameters;
  View (*answer)(Session& session, const Program& program, const Arguments& arguments);
};

const std::vector<Question>& questions();

// `arguments` has one for each parameter, which is `none` if it is left out.
View ask(Session& session, const Question& question, const Program& program, Arguments arguments);

// The same for words as they are typed, each a number or a string, and empty if it is left out.
View ask(Session& session, const Question& question, const std::vector<Span>& words);

View compare(const Planned& before, const Planned& after);

// A plan to compare with.
struct OtherPlan {
  std::unique_ptr<Session> session;  // If it is another file's.
  Planned planned;
};

// Whether a text to compare with is taken for a program's file.
bool names_a_file(const std::string& text);

// The text names a program's file, which gets the session's `--set`s too; or it is blocks to add to
// the session's program, or an expression that gives some.
OtherPlan plan_other(Session& session, const std::string& source_name, const std::string& text);

}  // namespace ppl

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "interp/tools/repl/entry.h"
#include "interp/tools/repl/save.h"
#include "interp/tools/repl/workspace.h"

namespace ppl {

// Carries out entries, each a command, statements or an expression, and prints their answers.
class Repl {
 public:
  struct Command {
    std::string_view name;
    std::string usage;  // Of its arguments. Empty if it takes none.
    std::string_view help;
    std::function<void(const Span& arguments)> run;
  };

  // For a person, long values are laid out and cut short. A program gets them whole.
  Repl(Workspace& workspace, bool for_person);
  Repl(const Repl&) = delete;
  Repl& operator=(const Repl&) = delete;

  bool is_complete(const Entry& entry) const;

  // Throws what goes wrong. Returns whether the REPL should go on.
  bool carry_out(const Entry& entry);

  const std::vector<Command>& commands() const { return commands_; }
  // The one that the text begins with, if the language wouldn't take that for something else.
  const Command* find_command(std::string_view text) const;

  // Plans the program, and shows its warnings and, if wanted, its summary.
  void introduce(bool with_summary);

 private:
  Style style() const;
  void add_commands();
  void enter(const SourcePtr& source, size_t last_statement);
  void enter(ast::File statements);
  void show_value(ast::ExprPtr expression);
  void expect(const SourcePtr& source, uint32_t begin);
  void warn();

  void compare(const Span& arguments);
  void run(const Span& arguments);
  void generate(const Span& arguments, bool is_chat);
  void show_samples(const Span& arguments);
  void test();
  void list_settings();
  void list_versions();
  void save(const Span& arguments);
  void draw(const Span& arguments, bool as_page);
  void set_width(const Span& arguments);

  Workspace& workspace_;
  KnownFiles known_files_;
  Session& session_;
  bool for_person_;
  std::vector<Command> commands_;
  int entries_ = 0;
  std::optional<int> width_;
  std::vector<std::string> warnings_;   // The headlines of the plan's, which have been shown.
  std::deque<ast::Test> expectations_;  // Remembered plans may point into them.
  bool quits_ = false;
};

}  // namespace ppl

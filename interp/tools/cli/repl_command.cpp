#include <unistd.h>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/repl/names.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

struct ReplOptions : Options {
  bool echo = false;
};

// Says what went wrong, and returns whether nothing did.
template <typename Action>
bool attempt(Action action) {
  try {
    action();
    return true;
  } catch (const Interrupted&) {
    std::fputs(isatty(STDIN_FILENO) == 1 ? "\ninterrupted\n" : "interrupted\n", stderr);
  } catch (const std::exception&) {
    if (std::ferror(stdout) != 0) throw;
    report(current_diagnostic());
  }
  return false;
}

// Leaves the entry empty at the end of the input. Ctrl-C drops its lines, and it starts again.
void read_entry(Input& input, const Repl& repl, Entry& entry) {
  for (entry = {}; entry.text().empty() || !repl.is_complete(entry);) {
    try {
      const std::optional<std::string> line =
          input.read_line(entry.text().empty() ? "ppl> " : "...> ");
      if (!line) return;
      const size_t first = line->find_first_not_of(" \t");
      if (!entry.text().empty() || (first != std::string::npos && (*line)[first] != '#'))
        entry.add_line(*line);
    } catch (const Interrupted&) {
      entry = {};
    }
  }
}

int converse(const ReplOptions& options) {
  const bool interactive = isatty(STDIN_FILENO) == 1;
  if (interactive && options.echo)
    throw Diagnostic({}, "`--echo` is for piped input, and this is a terminal");
  Workspace workspace(
      target_for(find_machine(options.device()), options),
      options.file.empty() ? make_source({"(no file)"}) : read_program(options.file),
      options.overrides);
  const bool for_person = interactive || options.echo;
  Repl repl(workspace, for_person);
  Entry entry;
  const std::unique_ptr<Input> input = interactive ? open_editor([&](const std::string& line) {
    return complete(repl, workspace, entry, line);
  })
                                                   : open_piped_input(options.echo);

  bool succeeded = options.file.empty() || attempt([&] { repl.introduce(for_person); });
  if (interactive) print("Type a block to change the plan, or `help`.\n");
  for (bool goes_on = true; goes_on;) {
    read_entry(*input, repl, entry);
    if (entry.text().empty()) break;
    input->remember(entry.text());
    succeeded &= attempt([&] { goes_on = repl.carry_out(entry); });
  }
  return succeeded || interactive ? 0 : failure_status;
}

}  // namespace

Command repl_command() {
  const auto options = std::make_shared<ReplOptions>();
  Flag file = options->file_flag();
  file.required = false;
  return {"repl",
          "Inspects and changes plans",
          {file,
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           options->timeout_flag(),
           {"--echo", &options->echo, "Prints piped input after its prompts, as a transcript"}},
          [options] { return converse(*options); }};
}

}  // namespace ppl

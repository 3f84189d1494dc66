#pragma once

// What a command takes and does. Only main.cpp sees the argument parser, which is slow to compile.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ppl {

// An option, as in "--log", or a positional argument, as in "FILE". An option that is read into a
// list may be repeated, and takes one value each time.
struct Flag {
  std::string name;
  std::variant<bool*, int*, std::optional<int>*, double*, std::string*, std::optional<std::string>*,
               std::vector<std::string>*>
      into;
  std::string help;
  std::string value_name = {};
  bool required = false;
  std::vector<std::string> choices = {};
  std::optional<std::pair<int, int>> range = {};  // Both ends included.
  std::vector<std::string> excludes = {};         // Flags that are listed before it.
  // Says what is wrong with a value, or returns "".
  std::function<std::string(const std::string&)> check = {};
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Flag> flags;
  // Returns the exit status, or throws a Diagnostic. It owns what the flags are read into.
  std::function<int()> run;
  std::vector<std::string>* rest = nullptr;  // Receives the words after "--", as they are.
};

constexpr int failure_status = 1;
constexpr int usage_status = 2;

Command run_command();
Command plan_command();
Command check_command();
Command eval_command();
Command generate_command();
Command data_command();
Command test_command();
Command repl_command();
Command schedule_command();
Command tune_command();
Command import_command();
Command export_command();
Command fmt_command();

}  // namespace ppl

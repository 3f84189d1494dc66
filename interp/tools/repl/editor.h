#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ppl {

// The words, sorted, that begin with the last `length` bytes before the cursor.
struct Completions {
  size_t length = 0;
  std::vector<std::string> words;
};

// Where the REPL's lines come from.
class Input {
 public:
  virtual ~Input() = default;

  // Without its newline, or nothing at the end of the input. Throws Interrupted for Ctrl-C.
  // An earlier request to interrupt is forgotten.
  virtual std::optional<std::string> read_line(const std::string& prompt) = 0;
  virtual void remember(const std::string& /*entry*/) {}
};

// Standard input, as it comes. With `echo`, each line is printed after its prompt.
std::unique_ptr<Input> open_piped_input(bool echo);

// The terminal, with editing and a history that lasts. `complete` gets the line up to the cursor.
std::unique_ptr<Input> open_editor(std::function<Completions(const std::string&)> complete);

}  // namespace ppl

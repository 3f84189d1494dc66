#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "interp/language/eval/object.h"

namespace ppl {

// A run's log: a line of JSON for each step. Every failure is a Diagnostic.
class Log {
 public:
  // Where a run starts.
  struct Start {
    int64_t steps_taken = 0;
    std::optional<double> loss;   // The last that those logged, if the checkpoint has it.
    bool branches = false;        // If so, those steps are another run's.
    bool completes_last = false;  // The first line that is written replaces the last of theirs.
  };

  // The log goes on from the file's lines up to the start, if they lead there. A file with any
  // other whole line, or of another run, first becomes PATH.1, PATH.2 or the next that is free.
  Log(std::filesystem::path path, const Start& start);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  // The earlier file's new name, if it got one.
  const std::optional<std::filesystem::path>& earlier() const { return earlier_; }

  // At once, and whole or not at all.
  void write(const Record& line);

 private:
  explicit Log(std::filesystem::path path);

  bool open_and_claim(std::filesystem::perms permissions);
  void append(std::string_view text);

  std::filesystem::path path_;
  std::optional<std::filesystem::path> earlier_;
  std::optional<int64_t> replaced_from_;  // Where the line starts that the next one replaces.
  int descriptor_ = -1;
};

}  // namespace ppl

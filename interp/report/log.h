#pragma once

#include <cstdint>
#include <filesystem>

#include "interp/eval/object.h"

namespace ppl {

// A run's log: a line of JSON for each step. Every failure is a Diagnostic.
class Log {
 public:
  // Keeps the whole lines that the file has up to `steps_taken`, and drops the rest: a run that was
  // killed may have logged steps that it now takes again, or half a line.
  Log(std::filesystem::path path, int64_t steps_taken);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  // At once, and whole or not at all.
  void write(const Record& line);

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace ppl

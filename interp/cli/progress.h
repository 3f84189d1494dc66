#pragma once

#include <cstdint>

#include "interp/eval/object.h"

namespace ppl {

// Whether the file descriptor is a terminal that takes escape codes.
bool is_terminal(int descriptor);

// Shows a run on standard output: in a terminal as a bar under a few lines, and elsewhere, or
// under a launcher, as a line for each step.
class Progress {
 public:
  Progress(int64_t steps, bool launched);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(const Record& line);
  void finish();

 private:
  int64_t steps_;
  bool terminal_;
  bool bar_shown_ = false;
  double seconds_ = 0;
  double tokens_ = 0;
};

}  // namespace ppl

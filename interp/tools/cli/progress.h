#pragma once

#include <cstdint>

#include "include/ppl/ppl.h"

namespace ppl {

// Shows a run on standard output: in a terminal as a bar under a few lines, and elsewhere, or
// under a launcher, as a line for each step.
class Progress {
 public:
  Progress(int64_t steps_taken, int64_t steps, bool launched);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(const api::Step& step);
  void finish();

 private:
  void replace_bar(std::string_view line);

  int64_t first_;
  int64_t steps_;
  bool terminal_;
  bool bar_shown_ = false;
  int64_t trained_ = 0;  // Steps of this process, which these two sum up.
  double seconds_ = 0;
  double tokens_ = 0;
};

}  // namespace ppl

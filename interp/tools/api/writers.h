#pragma once

#include "interp/tools/api/compilation.h"
#include "interp/tools/driver/training.h"
#include "interp/tools/pictures/trace.h"
#include "interp/tools/report/log.h"
#include "interp/tools/report/tensorboard.h"

namespace ppl::api {

// Writes a run's Outputs. Every process has one, and rank 0's has the files.
class Writers {
 public:
  Writers(const Outputs& outputs, const Compilation& compilation, Training& training,
          Processes& processes);

  void write(int64_t step, const Record& line);

  // They say where an earlier run's files are kept.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  int64_t resumed_step_;  // It may get a line, for its evaluation, but has no times to trace.
  std::optional<Trace> trace_;
  std::optional<TensorBoard> board_;
  std::optional<Log> log_;
  std::vector<std::string> notes_;
};

}  // namespace ppl::api

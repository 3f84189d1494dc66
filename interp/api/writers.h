#pragma once

#include "interp/api/compilation.h"
#include "interp/driver/training.h"
#include "interp/pictures/trace.h"
#include "interp/report/log.h"
#include "interp/report/tensorboard.h"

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

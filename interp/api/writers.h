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

  // Says where an earlier log is kept.
  const std::optional<std::string>& note() const { return note_; }

 private:
  std::optional<Trace> trace_;
  std::optional<TensorBoard> board_;
  std::optional<Log> log_;
  std::optional<std::string> note_;
};

}  // namespace ppl::api

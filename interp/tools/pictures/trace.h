#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ppl {

class Processes;
class Trainer;
class TraceWriter;
struct Plan;
struct Prepared;

// A Perfetto trace of a run's first steps, with the predicted step beside them. Every process
// makes one, and rank 0's writes the file. Every failure is a Diagnostic, on rank 0 alone.
class Trace {
 public:
  // Without `steps`, it takes as many as keep the file small. The last three must outlive it.
  Trace(const std::string& path, std::optional<int64_t> steps, std::string_view title,
        const Prepared& prepared, Trainer& trainer, Processes& processes);
  ~Trace();

  // All processes call it at once, after each step. The file is then whole. A failure to write it
  // leaves no process waiting, and the file gets no later step.
  void add_step(int64_t step);

 private:
  const Plan& plan_;
  Trainer& trainer_;
  Processes& processes_;
  std::vector<int> ranks_;  // Those that it shows, ascending.
  int64_t steps_left_;
  std::unique_ptr<TraceWriter> writer_;
};

}  // namespace ppl

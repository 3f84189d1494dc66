#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "interp/tools/pictures/trace_file.h"
#include "interp/tools/report/timeline.h"
#include "runtime/execute/recorder.h"

namespace ppl {

using Laps = std::vector<Lap>;

// Lays out steps in three groups of tracks: the jobs as they ran, the jobs as they were predicted,
// and the messages and collectives as they ran.
class TraceWriter {
 public:
  // It shows only `ranks`. `compiled` must outlive it.
  TraceWriter(const std::string& path, std::string_view title, const Compiled& compiled,
              std::vector<int> ranks);

  // `laps` are by rank, and all on nearly one clock.
  void add_step(int64_t step, std::vector<Laps> laps);

 private:
  using Track = TraceFile::Track;

  // A job's pipeline rank, kind, stage and microbatch.
  using Key = std::tuple<int, JobKind, int32_t, int32_t>;
  Key key_of(int rank, const Job& job) const;

  Track jobs_track(int rank);
  Track links_track(int rank, std::string_view link);
  void add_lap(int64_t step, int rank, const Lap& lap);
  void add_action(int rank, const Body& body, const Lap& lap, std::string_view args);
  void add_arrows(std::span<const Laps> laps);
  void add_prediction(int64_t step, double start);

  const Plan& plan_;
  std::vector<int> ranks_;
  StepTimeline timeline_;
  std::map<Key, const TimedJob*> predictions_;

  TraceFile file_;
  int measured_;
  int predicted_;
  int links_;
  std::optional<double> origin_;  // The first step's start.
  double next_start_ = 0;         // The earliest for the next step.
  double predicted_until_ = 0;
};

}  // namespace ppl

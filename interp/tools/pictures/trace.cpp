#include "interp/tools/pictures/trace.h"

#include <algorithm>
#include <cstring>
#include <exception>

#include "interp/tools/driver/prepare.h"
#include "interp/tools/pictures/trace_writer.h"
#include "runtime/execute/trainer.h"

namespace ppl {
namespace {

// Viewers slow down past some 50 MB, which this many laps take with their predictions.
constexpr int64_t laps_by_default = 200'000;
constexpr int64_t steps_by_default = 20;
// A larger mesh is shown by one rank for each pipeline rank.
constexpr int most_ranks = 64;

std::vector<int> shown_ranks(const Mesh& mesh) {
  const int stride = mesh.ranks() <= most_ranks ? 1 : mesh.peers().size;
  std::vector<int> ranks;
  for (int rank = 0; rank < mesh.ranks(); rank += stride) ranks.push_back(rank);
  return ranks;
}

int64_t default_steps(const Plan& plan, const std::vector<int>& ranks) {
  int64_t laps = 0;
  for (const int rank : ranks) laps += most_laps(plan.program_of(rank));
  return std::clamp<int64_t>(laps_by_default / std::max<int64_t>(laps, 1), 1, steps_by_default);
}

// Rank 0 gets the laps of every process that has any to send.
std::vector<Laps> gather_laps(Processes& processes, const Laps& own) {
  const std::string_view bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Lap));
  std::vector<Laps> all;
  for (const std::string& message : processes.gather("a step's times", bytes)) {
    Laps& laps = all.emplace_back(message.size() / sizeof(Lap));
    if (!laps.empty()) std::memcpy(laps.data(), message.data(), message.size());
  }
  return all;
}

// Each node's clock has its own zero. But no rank can start its update before all have their
// gradient norms, so all start it at nearly one time.
void align_clocks(std::vector<Laps>& ranks, const Plan& plan) {
  const auto update_start = [&](int rank) {
    const auto is_update = [&](const Lap& lap) {
      const auto* run = std::get_if<Run>(&plan.program_of(rank).step[lap.instruction]);
      return run && run->job.kind == JobKind::update;
    };
    return std::ranges::find_if(ranks[rank], is_update)->start;
  };
  for (int rank = 1; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].empty()) continue;
    const double shift = update_start(0) - update_start(rank);
    for (Lap& lap : ranks[rank]) {
      lap.start += shift;
      lap.end += shift;
    }
  }
}

}  // namespace

Trace::Trace(const std::string& path, std::optional<int64_t> steps, std::string_view title,
             const Prepared& prepared, Trainer& trainer, Processes& processes)
    : plan_(prepared.compiled.assembly.plan),
      trainer_(trainer),
      processes_(processes),
      ranks_(shown_ranks(plan_.mesh)),
      steps_left_(steps.value_or(default_steps(plan_, ranks_))) {
  if (processes.rank() == 0) {
    writer_ = std::make_unique<TraceWriter>(path, title, prepared.compiled, ranks_);
  }
  trainer.time_steps(std::ranges::binary_search(ranks_, processes.rank()));
}

Trace::~Trace() = default;

void Trace::add_step(int64_t step) {
  if (steps_left_ == 0) return;
  std::vector<Laps> ranks = trainer_.laps();
  if (processes_.count() > 1) ranks = gather_laps(processes_, ranks.front());
  std::exception_ptr failure;
  if (writer_) {
    if (processes_.count() > 1 && !processes_.launcher()->one_node) align_clocks(ranks, plan_);
    try {
      writer_->add_step(step, ranks);
    } catch (const Diagnostic&) {
      failure = std::current_exception();
      writer_.reset();
    }
  }
  // Otherwise the other ranks' next step would seem to wait for this writing.
  processes_.broadcast("word that a step is traced", "");
  if (--steps_left_ == 0) {
    trainer_.time_steps(false);
    writer_.reset();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ppl

// Best first. A layout's plan with no recompute and whole backward jobs is quick to make, and gives
// a hopeful guess at what it can reach. The best layouts lead to their neighbours, those whose
// guess beats the best so far have rules fitted to them, and only the best few have their order
// searched.

#include "interp/driver/tune.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "interp/driver/cluster.h"
#include "interp/report/plan_text.h"

namespace ppl {
namespace {

// They keep a 70B model to about fifteen seconds.
constexpr int max_guesses = 90;
constexpr int max_fitted = 8;
constexpr int max_fitted_of_a_family = 2;
constexpr size_t max_searched = 2;
// A layout whose guess is slower than the best plan by more than this leads to no neighbours.
constexpr double reach = 1.2;
// Nor does it get a real plan, if it is slower by more than this.
constexpr double doubt = 1.04;

struct Candidate {
  int tp = 1;
  int pp = 1;
  int chunks = 1;
  int64_t micro_batch = 1;
  int zero = 0;
  bool sequence_parallel = false;

  using Family = std::tuple<int, int, int>;
  Family family() const { return {tp, pp, zero}; }

  auto operator<=>(const Candidate&) const = default;
};

// Splitting may fill most of the bubble. Norms and activations are a third of what a layer holds
// and cost little to compute again; dropping all the rest costs most of a forward pass.
double guess_seconds(const Compiled& compiled, int64_t activation_bytes, int64_t room_bytes) {
  const double dropped =
      1 - static_cast<double>(room_bytes) / static_cast<double>(activation_bytes);
  return compiled.step.seconds *
         (1 - 0.7 * compiled.step.bubble + 0.3 * std::max(dropped - 1.0 / 3, 0.0));
}

class Tuner {
 public:
  Tuner(Session& session, Target target, int ranks, std::function<void(const Tuning&)> on_plan)
      : session_(session),
        target_(std::move(target)),
        ranks_(ranks),
        on_plan_(std::move(on_plan)),
        settings_(session.script.program, session.script.file) {
    if (!settings_.global_batch) throw unset(settings_, "train.global_batch", "16");
  }

  std::vector<Tuning> run() {
    start();
    for (int fitted = 0; !open_.empty() && fitted < max_fitted;) {
      const auto [guess, candidate] = *open_.begin();
      open_.erase(open_.begin());
      if (guess.first && best_fits()) break;
      // Only the best of a family leads on, so that near ties don't use up the guesses.
      double& leader =
          leaders_.try_emplace(candidate.family(), std::numeric_limits<double>::infinity())
              .first->second;
      if (guess.second < 0.998 * leader && guess.second < reach * best_seconds()) {
        leader = guess.second;
        open_.emplace(guess, candidate);
        expand(candidate);
      } else if (guess.second < doubt * best_seconds() &&
                 fitted_[candidate.family()]++ < max_fitted_of_a_family) {
        finish(candidate, "vpp");
        ++fitted;
      }
    }
    std::vector<Candidate> leaders;
    for (const auto& [tuning, candidate] : done_) {
      if (candidate.pp > 1 && leaders.size() < max_searched &&
          std::ranges::count(leaders, candidate) == 0)
        leaders.push_back(candidate);
    }
    for (const Candidate& candidate : leaders) finish(candidate, "auto");

    if (done_.empty())
      throw std::move(refusal_).value_or(no_mesh()).note(
          fmt::format("no mesh of {} ranks can be planned", ranks_));
    std::vector<Tuning> tunings;
    for (auto& [tuning, candidate] : done_) tunings.push_back(std::move(tuning));
    return tunings;
  }

 private:
  // Whether the weights and the optimizer alone don't fit; and the seconds, or if so the bytes.
  using Guess = std::pair<bool, double>;

  int dp(const Candidate& c) const { return ranks_ / (c.tp * c.pp); }
  bool best_fits() const { return !done_.empty() && done_[0].first.fits; }
  double best_seconds() const {
    return best_fits() ? done_[0].first.step_seconds : std::numeric_limits<double>::infinity();
  }

  Diagnostic no_mesh() const {
    return Diagnostic(settings_.span_of("train.global_batch"),
                      "a `global_batch` of {} suits no mesh", *settings_.global_batch);
  }

  std::string blocks(const Candidate& c, std::string_view pipeline) const {
    return fmt::format(
        "mesh {{ dp = {}; tp = {}; pp = {}; sequence_parallel = {}; zero = {} }}\n"
        "pipeline {{ chunks = {}; {} }}\ntrain {{ micro_batch = {} }}\n",
        dp(c), c.tp, c.pp, c.sequence_parallel, c.zero, c.chunks, pipeline, c.micro_batch);
  }

  std::optional<Prepared> attempt(Thoroughness thoroughness, std::string text) {
    target_.thoroughness = thoroughness;
    try {
      return session_.prepare(session_.script.with(std::move(text)), target_);
    } catch (const Diagnostic& error) {
      if (!refusal_) refusal_ = error;
      return std::nullopt;
    }
  }

  // Each mesh, from a guess at its chunks.
  void start() {
    const int most_tp = std::min(ranks_, settings_.per_node.value_or(8));
    for (int tp = 1; tp <= most_tp; ++tp) {
      for (int pp = 1; tp * pp <= ranks_ && pp <= std::min<int64_t>(layers_, Settings::max_ranks);
           ++pp) {
        if (ranks_ % (tp * pp) != 0) continue;
        const int chunks = std::clamp(layers_ / pp, 1, 4);
        add({tp, pp, open_.empty() ? 1 : chunks, 1, ranks_ > tp * pp ? 1 : 0, tp > 1});
      }
    }
    guesses_ = 0;
  }

  void expand(const Candidate& c) {
    for (const int chunks :
         {c.chunks + 1, 2 * c.chunks, c.chunks / 2, c.chunks - 1, layers_ / c.pp / 2}) {
      if (chunks >= 1 && chunks * c.pp <= layers_ + 2)
        add({c.tp, c.pp, chunks, c.micro_batch, c.zero, c.sequence_parallel});
    }
    // The next size that divides a replica's share of the batch.
    const int64_t samples = *settings_.global_batch / dp(c);
    for (int64_t size = c.micro_batch + 1; size <= std::min(samples, 3 * c.micro_batch); ++size) {
      if (samples % size != 0) continue;
      add({c.tp, c.pp, c.chunks, size, c.zero, c.sequence_parallel});
      break;
    }
    for (int zero = 0; zero <= 3 && dp(c) > 1; ++zero) {
      if (std::abs(zero - c.zero) == 1 || zero == 3)
        add({c.tp, c.pp, c.chunks, c.micro_batch, zero, c.sequence_parallel});
    }
    if (c.tp > 1) add({c.tp, c.pp, c.chunks, c.micro_batch, c.zero, !c.sequence_parallel});
  }

  void add(const Candidate& c) {
    if (*settings_.global_batch % dp(c) != 0 || guesses_ >= max_guesses || !seen_.insert(c).second)
      return;
    ++guesses_;
    const std::optional<Prepared> plan =
        attempt(Thoroughness::guess,
                blocks(c, "schedule = vpp; split_backward = false; layers = balanced") +
                    "recompute {}\ncluster { memory = 2 ** 61 }\n");
    if (!plan) return;
    const Compiled& compiled = plan->compiled;
    layers_ = std::max(std::accumulate(compiled.layers.begin(), compiled.layers.end(), 0), 1);
    if (!compiled.warnings.empty() && c.tp > 1 && !open_.empty()) return;  // It wastes its ranks.

    int64_t state_bytes = 0;
    for (const RankUsage& rank : compiled.assembly.ranks)
      state_bytes = std::max(state_bytes, rank.memory.peak() - rank.memory.activations);
    const int64_t room = memory_of_each(settings_, target_.machine, ranks_) - state_bytes;
    if (room > 0) {
      open_.emplace(
          Guess{false, guess_seconds(compiled, compiled.assembly.peak_bytes() - state_bytes, room)},
          c);
      return;
    }
    open_.emplace(Guess{true, static_cast<double>(state_bytes)}, c);
    if (dp(c) > 1 && c.zero < 3) add({c.tp, c.pp, c.chunks, c.micro_batch, 3, c.sequence_parallel});
  }

  // Under `auto` the search chooses which backward jobs to split. Otherwise both ways are tried.
  void finish(const Candidate& c, std::string_view schedule) {
    for (const bool split : {false, true}) {
      if (split ? c.pp == 1 : schedule == "auto") continue;
      const auto pipeline = [&](std::string_view layers) {
        return fmt::format("schedule = {}; split_backward = {}; layers = {}", schedule, split,
                           layers);
      };
      const std::optional<Prepared> plan =
          attempt(Thoroughness::plan, blocks(c, pipeline("balanced")) + "recompute { fit }\n");
      if (!plan) continue;
      const Compiled& compiled = plan->compiled;
      const std::string summary =
          fmt::format("dp {}, tp {}, pp {}, zero {}, {} chunk{}, micro batch {}, {}{}{}{}", dp(c),
                      c.tp, c.pp, c.zero, c.chunks, c.chunks == 1 ? "" : "s", c.micro_batch,
                      schedule, split && schedule != "auto" ? ", split" : "",
                      c.sequence_parallel ? ", sequence parallel" : "",
                      compiled.recompute.empty() ? "" : ", recompute");
      const Tuning tuning{
          summary,
          blocks(c, pipeline(fmt::format("[{}]", fmt::join(compiled.layers, ", ")))) +
              recompute_block(compiled),
          compiled.fits(),
          compiled.step.seconds,
          compiled.mfu,
          compiled.assembly.peak_bytes(),
          compiled.memory_bytes};
      on_plan_(tuning);
      done_.emplace_back(tuning, c);
    }
    std::ranges::stable_sort(done_, {}, [](const auto& entry) {
      const Tuning& t = entry.first;
      return Guess{!t.fits, t.fits ? t.step_seconds : static_cast<double>(t.peak_bytes)};
    });
  }

  Session& session_;
  Target target_;
  int ranks_;
  std::function<void(const Tuning&)> on_plan_;
  Settings settings_;

  int layers_ = std::numeric_limits<int>::max();  // Until a plan has shown them.
  int guesses_ = 0;
  std::set<Candidate> seen_;
  std::map<Candidate::Family, double> leaders_;
  std::map<Candidate::Family, int> fitted_;
  std::set<std::pair<Guess, Candidate>> open_;
  std::vector<std::pair<Tuning, Candidate>> done_;
  std::optional<Diagnostic> refusal_;
};

}  // namespace

std::vector<Tuning> tune(Session& session, Target target, int ranks,
                         const std::function<void(const Tuning&)>& on_plan) {
  return Tuner(session, std::move(target), ranks, on_plan).run();
}

}  // namespace ppl

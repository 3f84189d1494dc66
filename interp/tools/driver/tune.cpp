// A best-first search. A candidate's plan with no recompute and whole backward jobs is quick to
// make, and gives an optimistic guess at its step. The best candidates add their neighbours, those
// whose guess beats the best plan so far have rules fitted to them, and only the best few have
// their order searched.

#include "interp/tools/driver/tune.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/score.h"
#include "interp/tools/driver/cluster.h"
#include "interp/tools/report/layer_range.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// How many plans of each kind to make for a model of 80 layers, which then takes about fifteen
// seconds. A smaller model gets more.
constexpr int guesses = 32;
constexpr int fits_with_a_pipeline = 3;
constexpr int fits_without = 2;
constexpr int fits_of_a_family = 2;
constexpr int fits_of_the_leanest = 3;
constexpr int searches = 1;
// A candidate whose guess is slower than the best plan by more than this factor adds no neighbours.
constexpr double expand_within = 1.2;
// One that is slower by more than this gets no real plan.
constexpr double finish_within = 1.04;

struct Candidate {
  int tp = 1;
  int pp = 1;
  int chunks = 1;
  int64_t micro_batch = 1;
  int zero = 0;
  bool sequence_parallel = false;

  // Candidates of one family differ too little for more than a few to be worth planning.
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
         (1 - 0.6 * compiled.step.bubble + 0.3 * std::max(dropped - 1.0 / 3, 0.0));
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
    while (!open_.empty()) {
      const auto [guess, candidate] = *open_.begin();
      open_.erase(open_.begin());
      visit(guess, candidate);
    }
    // If nothing fits yet, try the leanest candidates, which are seldom the fastest.
    auto lean = by_memory_.begin();
    for (int tries = 0;
         !best_fits() && lean != by_memory_.end() && tries < scaled(fits_of_the_leanest); ++lean) {
      if (finished_.contains(lean->second)) continue;
      ++tries;
      finish(lean->second, "vpp");
    }
    std::vector<Candidate> leaders;
    for (const auto& [tuning, candidate] : done_) {
      const bool is_near = tuning.step_seconds < finish_within * best_seconds();
      if (candidate.pp > 1 && is_near && std::ssize(leaders) < std::min(scaled(searches), 3) &&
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
  int scaled(int count) const { return count * std::clamp(100 / layers_, 1, 12); }

  void visit(double guess, const Candidate& c) {
    // Only the best of a family is expanded, so that near ties don't use up the guesses.
    double& leader =
        leaders_.try_emplace(c.family(), std::numeric_limits<double>::infinity()).first->second;
    if (guess < 0.998 * leader && guess < expand_within * best_seconds()) {
      leader = guess;
      open_.emplace(guess, c);
      return expand(c);
    }
    int& of_kind = c.pp > 1 ? pipelines_fitted_ : others_fitted_;
    if (guess < finish_within * best_seconds() && !finished_.contains(c) &&
        fitted_[c.family()] < scaled(fits_of_a_family) &&
        of_kind < scaled(c.pp > 1 ? fits_with_a_pipeline : fits_without)) {
      ++of_kind;
      ++fitted_[c.family()];
      finish(c, "vpp");
    }
  }

  int dp(const Candidate& c) const { return ranks_ / (c.tp * c.pp); }
  bool best_fits() const { return !done_.empty() && done_[0].first.fits; }
  double best_seconds() const {
    return best_fits() ? done_[0].first.step_seconds : std::numeric_limits<double>::infinity();
  }

  Diagnostic no_mesh() const {
    return Diagnostic(settings_.span_of("train.global_batch"),
                      "a `global_batch` of {} suits no mesh", *settings_.global_batch)
        .help(fmt::format("a multiple of {} suits them all", ranks_));
  }

  std::string blocks(const Candidate& c, std::string_view schedule, bool split,
                     std::string_view layers) const {
    return fmt::format(
        "mesh {{ dp = {}; tp = {}; pp = {}; sequence_parallel = {}; zero = {} }}\n"
        "pipeline {{ schedule = {}; chunks = {}; split_backward = {}; layers = {} }}\ntrain {{ "
        "micro_batch = {} }}\n",
        dp(c), c.tp, c.pp, c.sequence_parallel, c.zero, schedule, c.chunks, split, layers,
        c.micro_batch);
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

  // Adds a candidate for each mesh, with a likely count of chunks.
  void start() {
    const int most_tp = std::min(ranks_, settings_.per_node.value_or(8));
    for (int tp = 1; tp <= most_tp; ++tp) {
      double previous = std::numeric_limits<double>::infinity();
      for (int pp = 1; tp * pp <= ranks_ && pp <= std::min<int64_t>(layers_, Settings::max_ranks);
           ++pp) {
        if (ranks_ % (tp * pp) != 0) continue;
        const bool replicated = ranks_ > tp * pp;
        const int chunks =
            by_memory_.empty() || (pp == 1 && !replicated) ? 1 : std::clamp(layers_ / pp, 1, 4);
        guesses_ = 0;
        add({tp, pp, chunks, 1, replicated ? 1 : 0, tp > 1});
        if (replicated && pp <= 2) add({tp, pp, pp == 1 ? 1 : chunks, 1, 3, tp > 1});
        // Once a deeper pipeline is slower, and well behind, still deeper ones are too.
        const auto own = std::ranges::find_if(open_, [&](const auto& entry) {
          return entry.second.tp == tp && entry.second.pp == pp;
        });
        if (own == open_.end()) continue;
        if (own->first > std::exchange(previous, own->first) &&
            own->first > expand_within * open_.begin()->first)
          break;
      }
    }
    guesses_ = 0;
  }

  // The sizes that divide a replica's share of the batch.
  std::vector<int64_t> micro_batches(const Candidate& c) const {
    const int64_t samples = *settings_.global_batch / dp(c);
    std::set<int64_t> sizes;
    for (int64_t size = 1; size * size <= samples; ++size) {
      if (samples % size == 0) sizes.insert({size, samples / size});
    }
    return {sizes.begin(), sizes.end()};
  }

  void expand(const Candidate& c) {
    for (const int chunks :
         {c.chunks + 1, 2 * c.chunks, c.chunks / 2, c.chunks - 1, layers_ / c.pp / 2}) {
      if (chunks >= 1 && chunks * c.pp <= layers_ + 2)
        add({c.tp, c.pp, chunks, c.micro_batch, c.zero, c.sequence_parallel});
    }
    const std::vector<int64_t> sizes = micro_batches(c);
    const auto own = std::ranges::find(sizes, c.micro_batch);
    if (own + 1 != sizes.end()) add({c.tp, c.pp, c.chunks, own[1], c.zero, c.sequence_parallel});
    if (own != sizes.begin()) add({c.tp, c.pp, c.chunks, own[-1], c.zero, c.sequence_parallel});
    for (int zero = 0; zero <= 3 && dp(c) > 1; ++zero) {
      if (std::abs(zero - c.zero) == 1 || zero == 3)
        add({c.tp, c.pp, c.chunks, c.micro_batch, zero, c.sequence_parallel});
    }
    if (c.tp > 1) add({c.tp, c.pp, c.chunks, c.micro_batch, c.zero, !c.sequence_parallel});
  }

  void add(const Candidate& c) {
    if (*settings_.global_batch % dp(c) != 0 || guesses_ >= scaled(guesses) ||
        !seen_.insert(c).second)
      return;
    ++guesses_;
    const std::optional<Prepared> plan =
        attempt(Thoroughness::guess, blocks(c, "vpp", false, "balanced") +
                                         "recompute {}\ncluster { memory = 2 ** 61 }\n");
    if (!plan) return;
    const Compiled& compiled = plan->compiled;
    layers_ = std::max(compiled.graph.layers, 1);
    if (!compiled.warnings.empty() && c.tp > 1 && !by_memory_.empty())
      return;  // The warnings say that this `tp` wastes ranks.

    int64_t state_bytes = 0;
    for (const RankUsage& rank : compiled.assembly.ranks)
      state_bytes = std::max(state_bytes, rank.memory.peak() - rank.memory.activations);
    const int64_t memory = memory_of_each(settings_, target_.machine, ranks_);
    const int64_t room = memory - state_bytes;
    const int64_t activation_bytes = compiled.assembly.peak_bytes() - state_bytes;
    // Full recompute leaves about an eighth of the activations.
    by_memory_.emplace(state_bytes + activation_bytes / 8, c);
    if (room < activation_bytes / 8 && dp(c) > 1 && c.zero < 3)
      add({c.tp, c.pp, c.chunks, c.micro_batch, 3, c.sequence_parallel});
    if (room <= 0) return;
    open_.emplace(guess_seconds(compiled, activation_bytes, room), c);
    if (activation_bytes > room) return;

    // It fits as it is, so it is a plan, and without a pipeline nothing would improve on it.
    record(c, "vpp", false, compiled, memory);
    if (c.pp == 1) finished_.insert(c);
    // Small kernels gain much from a large micro batch, so jump to the largest that fits.
    int64_t largest = 1;
    for (const int64_t size : micro_batches(c)) {
      if (size <= room / activation_bytes && size * c.pp * dp(c) <= *settings_.global_batch)
        largest = size;
    }
    if (c.micro_batch == 1) add({c.tp, c.pp, c.chunks, largest, c.zero, c.sequence_parallel});
  }

  // Under `auto` the search chooses which backward jobs to split. Otherwise both ways are tried.
  void finish(const Candidate& c, std::string_view schedule) {
    finished_.insert(c);
    for (const bool split : {false, true}) {
      if (split ? c.pp == 1 : schedule == "auto") continue;
      const std::string text = blocks(c, schedule, split, "balanced") + "recompute { fit }\n";
      if (const std::optional<Prepared> plan = attempt(Thoroughness::plan, text)) {
        record(c, schedule, split, plan->compiled, plan->compiled.memory_bytes);
      }
    }
  }

  void record(const Candidate& c, std::string_view schedule, bool split, const Compiled& compiled,
              int64_t memory) {
    const std::string summary =
        fmt::format("dp {}, tp {}, pp {}, zero {}, {}, micro batch {}, {}{}{}{}", dp(c), c.tp, c.pp,
                    c.zero, counted(c.chunks, "chunk"), c.micro_batch, schedule,
                    split && schedule != "auto" ? ", split" : "",
                    c.sequence_parallel ? ", sequence parallel" : "",
                    compiled.recompute.empty() ? "" : ", recompute");
    const bool is_even =
        compiled.stage_sizes == even_stages(compiled.graph.layers, c.pp * c.chunks);
    const std::string layers =
        is_even ? "even" : fmt::format("[{}]", fmt::join(layers_per_stage(compiled), ", "));
    const Tuning tuning{summary,
                        blocks(c, schedule, split, layers) + recompute_block(compiled),
                        compiled.assembly.fits(memory),
                        compiled.step.seconds,
                        compiled.mfu,
                        compiled.assembly.peak_bytes(),
                        memory};
    if (std::ranges::any_of(done_,
                            [&](const auto& entry) { return entry.first.blocks == tuning.blocks; }))
      return;
    on_plan_(tuning);
    done_.emplace_back(tuning, c);
    std::ranges::stable_sort(done_, {}, [](const auto& entry) {
      const Tuning& t = entry.first;
      return Score::of(t.step_seconds, t.peak_bytes, t.memory_bytes);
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
  int pipelines_fitted_ = 0;
  int others_fitted_ = 0;
  std::set<Candidate> finished_;
  std::set<std::pair<double, Candidate>> open_;  // By guess.
  std::set<std::pair<int64_t, Candidate>> by_memory_;
  std::vector<std::pair<Tuning, Candidate>> done_;
  std::optional<Diagnostic> refusal_;
};

}  // namespace

std::vector<Tuning> tune(Session& session, Target target, int ranks,
                         const std::function<void(const Tuning&)>& on_plan) {
  return Tuner(session, std::move(target), ranks, on_plan).run();
}

}  // namespace ppl

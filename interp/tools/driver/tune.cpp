// A best-first search. A candidate's plan with no recompute and whole backward jobs is quick to
// make, and gives an optimistic guess at its step. The best candidates add their neighbours, those
// whose guess beats the best plan so far have rules fitted to them, and only the best few have
// their order searched. Last, the winner is tried in less memory.

#include "interp/tools/driver/tune.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/compiler/search/choose_cut.h"
#include "interp/tools/driver/cluster.h"
#include "interp/tools/driver/pins.h"
#include "interp/tools/report/layer_range.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/table.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// How many plans of each kind to make for a model of 80 layers, which then takes about fifteen
// seconds. A smaller model gets up to four times as many.
constexpr int guesses = 32;
constexpr int fits_with_a_pipeline = 3;
constexpr int fits_without = 2;
constexpr int fits_of_a_family = 2;
constexpr int fits_of_the_leanest = 3;
constexpr int searches = 1;
// These are the same for every model.
constexpr size_t meshes_shown = 4;
constexpr int leaner_plans = 3;
// With fewer on each rank, `cp` would only make the products smaller.
constexpr int64_t least_tokens_of_cp = 8192;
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
  int cp = 1;
  int ep = 1;

  // Candidates of one family differ too little for more than a few to be worth planning.
  using Family = std::tuple<int, int, int, int, int>;
  Family family() const { return {tp, pp, zero, cp, ep}; }

  std::pair<int, int> mesh() const { return {tp, pp}; }

  template <typename Field>
  Candidate with(Field Candidate::*field, std::type_identity_t<Field> value) const {
    Candidate other = *this;
    other.*field = value;
    return other;
  }

  auto operator<=>(const Candidate&) const = default;
};

// The rest of a plan's blocks. An empty text leaves the setting as the program has it.
struct Way {
  std::string schedule;
  bool split = false;
  std::string layers;
  std::string recompute;
};

struct Entry {
  Tuning tuning;
  Candidate candidate;
  Way way;
};

// Meshes differ in their limits, so those that don't fit compare by their excess.
Score score_of(const Entry& entry) {
  const auto [seconds, peak_bytes] = entry.tuning.outcome;
  return Outcome{seconds, peak_bytes - entry.tuning.memory_bytes}.score(0);
}

// Of entries that are sorted by their scores.
const Entry& choose(const std::vector<Entry>& entries) {
  std::vector<Outcome> fitting;
  for (const Entry& entry : entries) {
    if (entry.tuning.fits()) fitting.push_back(entry.tuning.outcome);
  }
  return entries[fitting.empty() ? 0
                                 : choose_outcome(fitting, std::numeric_limits<int64_t>::max())];
}

std::vector<Tuning> list_alternatives(std::vector<Entry> entries) {
  const Entry best = choose(entries);
  std::vector<Tuning> shown{best.tuning};
  std::erase_if(entries, [](const Entry& entry) { return !entry.tuning.fits(); });
  const auto show = [&](const Entry& entry) {
    if (std::ranges::count(shown, entry.tuning.blocks, &Tuning::blocks) == 0)
      shown.push_back(entry.tuning);
  };
  std::set meshes{best.candidate.mesh()};
  int64_t least_bytes = best.tuning.outcome.peak_bytes;
  int leaner = 0;
  for (const Entry& entry : entries) {
    if (&entry == entries.data()) show(entry);
    if (meshes.size() < meshes_shown && meshes.insert(entry.candidate.mesh()).second) show(entry);
    if (leaner < 2 && entry.tuning.outcome.peak_bytes <= a_tenth_less(least_bytes)) {
      ++leaner;
      least_bytes = entry.tuning.outcome.peak_bytes;
      show(entry);
    }
  }
  return shown;
}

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
        settings_(session.script.program, session.script.file),
        pins_(find_pins(session.script)) {
    if (!settings_.global_batch) throw unset(settings_, "train.global_batch", "16");
    check_pinned_mesh(pins_, settings_, ranks);
  }

  Tuning find_any_fit() && {
    explore(true);
    return done_[0].tuning;
  }

  std::vector<Tuning> tune() && {
    explore(false);
    finish_other_meshes();
    try_dualpipe();
    search_orders();
    lean_out();
    return list_alternatives(std::move(done_));
  }

 private:
  int scaled(int count) const { return count * std::clamp(100 / layers_, 1, 4); }
  bool is_pinned(std::string_view key) const { return pins_.contains(key); }
  bool must_search() const { return is_pinned("pipeline.schedule") && settings_.searches; }

  // With the schedule that stands for all others until the orders are searched.
  Way open_way(const Candidate& c) const {
    return {is_pinned("pipeline.schedule") && !must_search() ? "" : "vpp",
            is_pinned("pipeline.split_backward") ? settings_.splits() : c.pp > 1,
            is_pinned("pipeline.layers") ? "" : "balanced", "recompute { fit }\n"};
  }

  void explore(bool until_one_fits) {
    start();
    while (!open_.empty() && !(until_one_fits && best_fits())) {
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
      finish(lean->second);
    }
    if (!done_.empty()) return;
    throw std::move(refusal_).value_or(no_mesh()).note(
        fmt::format("no mesh of {} ranks can be planned{}", ranks_,
                    pins_.empty() ? "" : fmt::format(" with this `{}`", fmt::join(pins_, "`, `"))));
  }

  // So that there are alternatives to show.
  void finish_other_meshes() {
    std::set<std::pair<int, int>> meshes;
    for (const Entry& entry : done_) meshes.insert(entry.candidate.mesh());
    for (const auto& [guess, candidate] : visited_) {
      if (!best_fits() || meshes.size() >= meshes_shown - 1 ||
          guess > expand_within * best_seconds())
        return;
      if (meshes.insert(candidate.mesh()).second) finish(candidate);
    }
  }

  // It is made for pairs of jobs, so it may win where all-to-alls are long.
  void try_dualpipe() {
    const auto best = std::ranges::find_if(
        done_, [](const Entry& entry) { return entry.candidate.ep > 1 && entry.candidate.pp > 1; });
    if (best != done_.end() && !is_pinned("pipeline.schedule") &&
        (!is_pinned("pipeline.chunks") || settings_.chunks == 2)) {
      finish(best->candidate.with(&Candidate::chunks, 2), "dualpipe_v");
    }
  }

  void search_orders() {
    if (is_pinned("pipeline.schedule") && !must_search()) return;
    std::vector<Candidate> leaders;
    for (const auto& [tuning, candidate, way] : done_) {
      if ((candidate.pp > 1 || must_search()) &&
          tuning.outcome.seconds < finish_within * best_seconds() &&
          std::ssize(leaders) < std::min(scaled(searches), 2) &&
          std::ranges::count(leaders, candidate) == 0)
        leaders.push_back(candidate);
    }
    if (must_search()) done_.clear();
    for (const Candidate& candidate : leaders) finish(candidate, "auto");
    if (done_.empty()) throw std::move(refusal_).value();
  }

  // Fitted rules fill the memory, though its last bytes may gain next to nothing.
  void lean_out() {
    const Entry winner = choose(done_);
    int64_t bytes = winner.tuning.outcome.peak_bytes;
    for (int i = 0; i < leaner_plans && winner.tuning.fits(); ++i) {
      const int64_t budget = a_tenth_less(bytes);
      const std::optional<Outcome> lean = finish(winner.candidate, winner.way.schedule, budget);
      if (!lean || lean->peak_bytes > budget ||
          lean->seconds * (1 - least_gain_for_memory) > best_seconds())
        return;
      bytes = lean->peak_bytes;
    }
  }

  void visit(double guess, const Candidate& c) {
    visited_.emplace(guess, c);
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
      finish(c);
    }
  }

  int dp(const Candidate& c) const { return ranks_ / (c.tp * c.cp * c.pp); }
  int64_t memory_of(const Candidate& c) const {
    const Mesh mesh{.dp = dp(c),
                    .cp = c.cp,
                    .tp = c.tp,
                    .pp = c.pp,
                    .sequence_parallel = c.sequence_parallel,
                    .zero = c.zero,
                    .ep = c.ep};
    return memory_of_each(settings_, target_.machine, mesh);
  }
  bool best_fits() const { return !done_.empty() && done_[0].tuning.fits(); }
  double best_seconds() const {
    return best_fits() ? done_[0].tuning.outcome.seconds : std::numeric_limits<double>::infinity();
  }

  Diagnostic no_mesh() const {
    return Diagnostic(settings_.span_of("train.global_batch"),
                      "a `global_batch` of {} suits no mesh", *settings_.global_batch)
        .help(fmt::format("a multiple of {} suits them all", ranks_));
  }

  std::string blocks(const Candidate& c, const Way& way) const {
    const auto setting = [](std::string_view name, const std::string& value) {
      return value.empty() ? "" : fmt::format("{} = {}; ", name, value);
    };
    return fmt::format(
        "mesh {{ dp = {}; {}{}tp = {}; pp = {}; sequence_parallel = {}; zero = {} }}\n"
        "pipeline {{ {}chunks = {}; {}split_backward = {} }}\ntrain {{ micro_batch = {} }}\n{}",
        dp(c), c.cp > 1 || settings_.mesh.cp > 1 ? setting("cp", std::to_string(c.cp)) : "",
        c.ep > 1 || settings_.mesh.ep > 1 ? setting("ep", std::to_string(c.ep)) : "", c.tp, c.pp,
        c.sequence_parallel, c.zero, setting("schedule", way.schedule), c.chunks,
        setting("layers", way.layers), way.split, c.micro_batch, way.recompute);
  }

  std::optional<Prepared> attempt(Thoroughness thoroughness, const Candidate& c, const Way& way,
                                  int64_t memory_bytes) {
    target_.thoroughness = thoroughness;
    try {
      Prepared prepared = session_.prepare(
          session_.script.with(blocks(c, way) +
                               fmt::format("cluster {{ memory = {} }}\n", memory_bytes)),
          target_);
      require_fit_on_host(prepared);
      return prepared;
    } catch (const Diagnostic& error) {
      if (!refusal_) refusal_ = error;
      return std::nullopt;
    }
  }

  // The least `cp` above the candidate's that suits the batch and the pins.
  std::optional<int> next_cp(Candidate c) const {
    const int replicas = ranks_ / (c.tp * c.pp);
    while (++c.cp <= replicas) {
      const bool is_allowed =
          is_pinned("mesh.cp")
              ? c.cp == settings_.mesh.cp
              : c.cp == 1 || settings_.seq_len.value_or(0) / c.cp >= least_tokens_of_cp;
      if (is_allowed && replicas % c.cp == 0 && *settings_.global_batch % dp(c) == 0 &&
          (!is_pinned("mesh.dp") || dp(c) == settings_.mesh.dp)) {
        return c.cp;
      }
    }
    return std::nullopt;
  }

  // The sizes of `ep` that divide the replicas and the experts, from 1 on.
  std::vector<int> expert_groups(const Candidate& c) const {
    const int64_t most = std::gcd<int64_t>(ranks_ / (c.tp * c.pp), experts_);
    std::vector<int> sizes;
    for (int size = 1; size <= most; ++size) {
      if (most % size == 0) sizes.push_back(size);
    }
    return sizes;
  }

  // The largest whose rows stay within a node.
  int likely_ep(const Candidate& c) const {
    int likely = 1;
    for (const int size : expert_groups(c)) {
      if (size * c.tp <= settings_.per_node.value_or(8)) likely = size;
    }
    return likely;
  }

  // Adds a candidate for each mesh, with a likely count of chunks.
  void start() {
    const Mesh& own = settings_.mesh;
    const auto allows = [&](std::string_view key, int size, int pinned) {
      return !is_pinned(key) || size == pinned;
    };
    // With two sizes pinned, the third is whatever remains.
    const bool is_decided = is_pinned("mesh.tp") || (is_pinned("mesh.dp") && is_pinned("mesh.pp"));
    const int most_tp = is_decided ? ranks_ : std::min(ranks_, settings_.per_node.value_or(8));
    for (int tp = 1; tp <= most_tp; ++tp) {
      if (ranks_ % tp != 0 || !allows("mesh.tp", tp, own.tp)) continue;
      double previous = std::numeric_limits<double>::infinity();
      for (int pp = 1; pp <= std::min<int64_t>(ranks_ / tp, Settings::max_ranks); ++pp) {
        if (ranks_ % (tp * pp) != 0 || !allows("mesh.pp", pp, own.pp)) continue;
        const std::optional<int> cp = next_cp({.tp = tp, .pp = pp, .cp = 0});
        if (!cp) continue;
        if (pp > layers_ && !is_pinned("mesh.pp")) break;
        const bool replicated = ranks_ > tp * pp;
        const int chunks = by_memory_.empty() || pp == 1 ? 1 : std::clamp(layers_ / pp, 1, 4);
        guesses_ = 0;
        Candidate first{tp, pp, chunks, 1, replicated ? 1 : 0, tp > 1, *cp};
        if (const auto* sizes = std::get_if<StageSizes>(&settings_.layers);
            sizes && is_pinned("pipeline.layers"))
          first.chunks = std::max(static_cast<int>(sizes->size()) / pp, 1);
        first.ep = likely_ep(first);
        // A pinned schedule may suit only one count.
        for (const int count : {first.chunks, settings_.chunks, 2}) {
          first.chunks = count;
          if (add(first) || !is_pinned("pipeline.schedule")) break;
        }
        // The very first plan shows the experts.
        if (std::exchange(first.ep, likely_ep(first)) != likely_ep(first)) add(first);
        if (replicated && pp <= 2) add(first.with(&Candidate::zero, 3));
        // Once a deeper pipeline is slower, and well behind, still deeper ones are too.
        const auto best = std::ranges::find(open_, first.mesh(),
                                            [](const auto& entry) { return entry.second.mesh(); });
        if (best == open_.end()) continue;
        if (best->first > std::exchange(previous, best->first) &&
            best->first > expand_within * open_.begin()->first)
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
      if (c.pp > 1 && chunks >= 1 && chunks * c.pp <= layers_ + 2)
        add(c.with(&Candidate::chunks, chunks));
    }
    const std::vector<int64_t> sizes = micro_batches(c);
    const auto own = std::ranges::find(sizes, c.micro_batch);
    if (own + 1 != sizes.end()) add(c.with(&Candidate::micro_batch, own[1]));
    if (own != sizes.begin()) add(c.with(&Candidate::micro_batch, own[-1]));
    for (int zero = 0; zero <= 3 && dp(c) * c.cp > 1; ++zero) {
      if (std::abs(zero - c.zero) == 1 || zero == 3) add(c.with(&Candidate::zero, zero));
    }
    if (c.tp > 1) add(c.with(&Candidate::sequence_parallel, !c.sequence_parallel));
    if (const std::optional<int> cp = next_cp(c)) add(c.with(&Candidate::cp, *cp));
    const std::vector<int> groups = expert_groups(c);
    const auto larger = std::ranges::upper_bound(groups, c.ep);
    if (larger != groups.end()) add(c.with(&Candidate::ep, *larger));
    if (larger - groups.begin() > 1) add(c.with(&Candidate::ep, larger[-2]));
  }

  // Returns whether it could be planned.
  bool add(Candidate c) {
    if (is_pinned("mesh.ep")) c.ep = settings_.mesh.ep;
    if (is_pinned("mesh.zero")) c.zero = settings_.mesh.zero;
    if (is_pinned("mesh.sequence_parallel")) c.sequence_parallel = settings_.mesh.sequence_parallel;
    if (is_pinned("pipeline.chunks")) c.chunks = settings_.chunks;
    if (is_pinned("train.micro_batch")) c.micro_batch = settings_.micro_batch;
    if (*settings_.global_batch % dp(c) != 0 || guesses_ >= scaled(guesses) ||
        !seen_.insert(c).second)
      return false;
    ++guesses_;
    Way way = open_way(c);
    way.split = false;
    way.recompute = "recompute {}\n";
    const std::optional<Prepared> plan = attempt(Thoroughness::guess, c, way, int64_t{1} << 61);
    if (plan) weigh(c, way, *plan);
    return plan.has_value();
  }

  void weigh(const Candidate& c, const Way& way, const Prepared& plan) {
    const Compiled& compiled = plan.compiled;
    layers_ = std::max(compiled.graph.layers, 1);
    experts_ = 0;
    for (const Route& route : list_routes(compiled.graph))
      experts_ = std::gcd(experts_, route.experts);
    experts_ = std::max<int64_t>(experts_, 1);
    if (!compiled.warnings.empty() && c.tp > 1 && !by_memory_.empty() && !is_pinned("mesh.tp"))
      return;  // The warnings say that this `tp` wastes ranks.

    int64_t state_bytes = 0;
    for (const RankUsage& rank : compiled.assembly.ranks)
      state_bytes = std::max(state_bytes, rank.memory.peak() - rank.memory.activations);
    const int64_t room = memory_of(c) - state_bytes;
    const int64_t activation_bytes = compiled.assembly.peak_bytes() - state_bytes;
    // Full recompute leaves about an eighth of the activations.
    by_memory_.emplace(state_bytes + activation_bytes / 8, c);
    if (room < activation_bytes / 8) add(c.with(&Candidate::ep, expert_groups(c).back()));
    if (room < activation_bytes / 8 && dp(c) * c.cp > 1 && c.zero < 3)
      add(c.with(&Candidate::zero, 3));
    if (const std::optional<int> cp = next_cp(c); cp && room > 0 && room < activation_bytes / 2)
      add(c.with(&Candidate::cp, *cp));
    if (room <= 0) return;
    open_.emplace(guess_seconds(compiled, activation_bytes, room), c);
    if (activation_bytes > room) return;

    // It fits as it is, so it is a plan, and without a pipeline nothing would improve on it.
    if (!is_pinned("pipeline.split_backward") || !settings_.splits()) {
      record(c, way, plan);
      if (c.pp == 1) finished_.insert(c);
    }
    // Small kernels gain much from a large micro batch, so jump to the largest that fits.
    int64_t largest = 1;
    for (const int64_t size : micro_batches(c)) {
      if (size <= room / activation_bytes && size * c.pp * dp(c) <= *settings_.global_batch)
        largest = size;
    }
    if (c.micro_batch == 1) add(c.with(&Candidate::micro_batch, largest));
  }

  // Fits a cut and rules to the budget, which is by default all the memory.
  std::optional<Outcome> finish(const Candidate& c, const std::string& schedule = "",
                                std::optional<int64_t> budget = {}) {
    finished_.insert(c);
    Way way = open_way(c);
    if (!schedule.empty()) way.schedule = schedule;
    const bool searches_order = schedule == "auto";
    std::optional<Prepared> plan =
        attempt(Thoroughness::plan, c, way, budget.value_or(memory_of(c)));
    if (plan && budget && !plan->compiled.fits()) return std::nullopt;
    // The blocks that are printed leave the order to be chosen anew, and in all the memory.
    if (plan && (searches_order || budget)) {
      way = settled(way, plan->compiled);
      plan =
          attempt(searches_order ? Thoroughness::report : Thoroughness::plan, c, way, memory_of(c));
    }
    if (!plan) return std::nullopt;
    record(c, way, *plan);
    return outcome_of(plan->compiled);
  }

  // With the plan's own cut and rules.
  Way settled(Way way, const Compiled& compiled) const {
    const Pipeline& pipeline = compiled.assembly.pipeline;
    way.layers = compiled.stage_sizes == even_stages(compiled.graph.layers, pipeline.stages())
                     ? "even"
                     : fmt::format("[{}]", fmt::join(layers_per_stage(compiled), ", "));
    way.recompute = recompute_block(compiled);
    if (way.schedule == "vpp" && !is_pinned("pipeline.split_backward"))
      way.split = count_split_jobs(pipeline) > 0;
    return way;
  }

  void record(const Candidate& c, const Way& open, const Prepared& plan) {
    const Compiled& compiled = plan.compiled;
    Way way = settled(open, compiled);
    if (way.schedule.empty()) way.schedule = settings_.span_of("pipeline.schedule").text();
    const std::string summary = fmt::format(
        "dp {}, {}{}tp {}, pp {}, zero {}, {}, micro batch {}, {}{}{}{}", dp(c),
        c.cp > 1 ? fmt::format("cp {}, ", c.cp) : "", c.ep > 1 ? fmt::format("ep {}, ", c.ep) : "",
        c.tp, c.pp, c.zero, counted(c.chunks, "chunk"), c.micro_batch, shortened(way.schedule, 40),
        way.split && way.schedule != "auto" ? ", split" : "",
        c.sequence_parallel ? ", sequence parallel" : "",
        compiled.recompute.empty() ? "" : ", recompute");
    const Tuning tuning{summary,      blocks(c, way), outcome_of(compiled),
                        compiled.mfu, memory_of(c),   advice_on_precision(settings_, plan.cluster)};
    if (std::ranges::any_of(
            done_, [&](const Entry& entry) { return entry.tuning.blocks == tuning.blocks; }))
      return;
    on_plan_(tuning);
    done_.push_back({tuning, c, way});
    std::ranges::stable_sort(done_, {}, score_of);
  }

  Session& session_;
  Target target_;
  int ranks_;
  std::function<void(const Tuning&)> on_plan_;
  Settings settings_;
  Pins pins_;

  int layers_ = std::numeric_limits<int>::max();  // Until a plan has shown them.
  int64_t experts_ = 1;                           // Likewise. It divides those of every route.
  int guesses_ = 0;
  std::set<Candidate> seen_;
  std::map<Candidate::Family, double> leaders_;
  std::map<Candidate::Family, int> fitted_;
  int pipelines_fitted_ = 0;
  int others_fitted_ = 0;
  std::set<Candidate> finished_;
  std::set<std::pair<double, Candidate>> open_;  // These two are by guess.
  std::set<std::pair<double, Candidate>> visited_;
  std::set<std::pair<int64_t, Candidate>> by_memory_;
  std::vector<Entry> done_;  // By score.
  std::optional<Diagnostic> refusal_;
};

}  // namespace

std::vector<Tuning> tune(Session& session, Target target, int ranks,
                         const std::function<void(const Tuning&)>& on_plan) {
  return Tuner(session, std::move(target), ranks, on_plan).tune();
}

Tuning find_any_fit(Session& session, Target target, int ranks) {
  return Tuner(session, std::move(target), ranks, [](const Tuning&) {}).find_any_fit();
}

}  // namespace ppl

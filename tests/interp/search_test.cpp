#include "interp/compiler/search/orders/search.h"

#include <algorithm>
#include <array>
#include <limits>

#include "interp/compiler/search/orders/random.h"
#include "tests/catch.h"

namespace ppl {
namespace {

constexpr std::array kinds{JobKind::forward, JobKind::backward, JobKind::input, JobKind::weight};
constexpr double never = std::numeric_limits<double>::infinity();

struct Case {
  Costs costs;
  SearchLimits limits;

  Pipeline pipeline(const Order& order) const {
    return {order, limits.chunks, limits.microbatches};
  }
  SearchResult search() const { return search_schedule(costs, limits); }

  int64_t growth(const Job& job) const {
    const StageCost& cost = costs.stages[job.stage];
    if (job.kind == JobKind::forward) return cost.forward_bytes;
    if (job.kind == JobKind::weight) return -cost.weight_bytes;
    return (job.kind == JobKind::input ? cost.weight_bytes : 0) - cost.forward_bytes;
  }

  std::vector<int64_t> resident(const std::vector<int>& rank_of) const {
    std::vector<int64_t> bytes(limits.ranks);
    for (size_t stage = 0; stage < limits.resident_bytes.size(); ++stage) {
      bytes[rank_of[stage]] += limits.resident_bytes[stage];
    }
    return bytes;
  }
};

// Times are whole numbers, so that their sums are exact in any order.
Case random_case(int ranks, int chunks, int microbatches, Random& random) {
  const auto upto = [&](int most) { return random.below(most + 1); };
  Case drawn{.limits = {.ranks = ranks, .chunks = chunks, .microbatches = microbatches}};
  drawn.costs.latency_seconds = upto(2);
  for (int stage = 0; stage < ranks * chunks; ++stage) {
    StageCost cost{1.0 + upto(8), 1.0 * upto(9), 1.0 * upto(9), 2 + upto(3), upto(6)};
    if (upto(2) == 0) cost.overlap_seconds = std::min(cost.input_seconds, cost.weight_seconds);
    drawn.costs.stages.push_back(cost);
    drawn.limits.resident_bytes.push_back(upto(2));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    drawn.limits.memory_bytes.push_back(chunks * (4 + upto(4 * ranks)));
  }
  drawn.limits.split_backward = upto(3) > 0;
  return drawn;
}

Case equal_case(int ranks, int chunks, int microbatches, int64_t memory_bytes) {
  return {{std::vector(ranks * chunks, StageCost{1, 1, 1, 2, 1})},
          {ranks, chunks, microbatches, std::vector(ranks, memory_bytes)}};
}

// Everything that search.h promises of a result, worked out again.
void check_result(const Case& given, const SearchResult& result) {
  const Pipeline pipeline = given.pipeline(result.order);
  REQUIRE_NOTHROW(check_pipeline(pipeline, true, {}));
  CHECK(simulate(pipeline, given.costs).makespan == result.makespan);
  std::vector<int64_t> peaks = given.resident(ranks_of_stages(pipeline));
  bool splits = false;
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    int64_t held = peaks[rank];
    for (const Job& job : result.order[rank]) {
      peaks[rank] = std::max(peaks[rank], held += given.growth(job));
      splits |= job.kind == JobKind::input;
    }
  }
  CHECK(peaks == result.peak_bytes);
  CHECK(result.fits == std::ranges::equal(peaks, given.limits.memory_bytes, std::less_equal()));
  CHECK((given.limits.split_backward || !splits));
}

// Tries every order of one placement, listing the jobs by their starts.
class Exhaustive {
 public:
  Exhaustive(const Case& given, const std::vector<int>& rank_of, double& best)
      : given_(given), rank_of_(rank_of), best_(best) {
    Order order(given.limits.ranks);
    for (int stage = 0; stage < std::ssize(rank_of); ++stage) {
      order[rank_of[stage]].push_back({JobKind::forward, stage, 0});
    }
    done_.resize(rank_of.size());
    held_ = given.resident(rank_of);
    extend(Clock(given.pipeline(order), given.costs), 0);
  }

 private:
  struct Done {
    int forwards = 0, inputs = 0, weights = 0;
  };

  void extend(const Clock& clock, double latest_start) {
    const int count = given_.limits.microbatches;
    std::vector<double> ends;
    for (size_t rank = 0; rank < held_.size(); ++rank) ends.push_back(clock.now(rank));
    for (size_t stage = 0; stage < done_.size(); ++stage) {
      const StageCost& cost = given_.costs.stages[stage];
      const auto [forwards, inputs, weights] = done_[stage];
      ends[rank_of_[stage]] += (count - forwards) * cost.forward_seconds +
                               (count - inputs) * cost.seconds(JobKind::backward) +
                               (inputs - weights) * cost.weight_seconds;
    }
    if (std::ranges::max(ends) >= best_) return;
    if (std::ranges::min(done_, {}, &Done::weights).weights == count) best_ = clock.makespan();
    for (int stage = 0; stage < std::ssize(done_); ++stage) {
      for (const JobKind kind : kinds) attempt(clock, latest_start, stage, kind);
    }
  }

  void attempt(const Clock& clock, double latest_start, int stage, JobKind kind) {
    const Done before = done_[stage];
    const int rank = rank_of_[stage];
    const Job job{kind, stage,
                  kind == JobKind::forward ? before.forwards
                  : kind == JobKind::input ? before.inputs
                                           : before.weights};
    if (job.microbatch == given_.limits.microbatches || !clock.arrival(job)) return;
    if (kind == JobKind::input && !given_.limits.split_backward) return;
    if (kind == JobKind::backward && before.inputs != before.weights) return;
    const double start = std::max(clock.now(rank), *clock.arrival(job));
    if (start < latest_start) return;
    if (held_[rank] + given_.growth(job) > given_.limits.memory_bytes[rank]) return;

    Clock later = clock;
    later.advance(job);
    held_[rank] += given_.growth(job);
    done_[stage].forwards += covers(kind, JobKind::forward);
    done_[stage].inputs += covers(kind, JobKind::input);
    done_[stage].weights += covers(kind, JobKind::weight);
    extend(later, start);
    done_[stage] = before;
    held_[rank] -= given_.growth(job);
  }

  const Case& given_;
  const std::vector<int>& rank_of_;
  double& best_;
  std::vector<Done> done_;
  std::vector<int64_t> held_;
};

double optimum(const Case& given) {
  std::vector<int> rank_of;
  for (int rank = 0; rank < given.limits.ranks; ++rank) {
    rank_of.insert(rank_of.end(), given.limits.chunks, rank);
  }
  double best = never;
  do {
    const Exhaustive search(given, rank_of, best);
  } while (std::ranges::next_permutation(rank_of).found);
  return best;
}

TEST_CASE("on small cases the search is as good as trying every schedule, or nearly") {
  Random random;
  int feasible = 0;
  int optimal = 0;
  for (const auto [ranks, chunks, microbatches] :
       {std::array{2, 1, 3}, {2, 1, 4}, {3, 1, 2}, {3, 1, 3}, {2, 2, 2}}) {
    for (int i = 0; i < 20; ++i) {
      CAPTURE(ranks, chunks, microbatches, i);
      Case given = random_case(ranks, chunks, microbatches, random);
      const SearchResult result = given.search();
      const double best = optimum(given);
      check_result(given, result);
      REQUIRE(result.fits == (best != never));
      if (!result.fits) continue;
      CHECK(result.lower_bound <= best * (1 + 1e-12));
      CHECK(result.makespan >= best);
      CHECK(result.makespan <= best * 1.05);
      ++feasible;
      optimal += result.makespan == best;
    }
  }
  CHECK(feasible >= 80);
  CHECK(optimal >= feasible * 95 / 100);
}

TEST_CASE("every result keeps to its limits, at any effort") {
  Random random;
  for (int i = 0; i < 200; ++i) {
    CAPTURE(i);
    const int ranks = 1 + random.below(6);
    const int chunks = 1 + random.below(4);
    Case given = random_case(ranks, chunks, 1 + random.below(12), random);
    given.limits.effort = random.below(2) * 500'000;
    const bool fixed = random.below(3) == 0;
    for (int stage = 0; fixed && stage < ranks * chunks; ++stage) {
      given.limits.placement.push_back(ranks - 1 - stage % ranks);
    }
    const SearchResult result = given.search();
    check_result(given, result);
    if (fixed) CHECK(ranks_of_stages(given.pipeline(result.order)) == given.limits.placement);
  }
}

TEST_CASE("with equal costs, the search reaches the bound of ZB-H1 and of ZB-V") {
  for (const Case& given : {equal_case(4, 1, 8, 8), equal_case(4, 2, 4, 16)}) {
    const SearchResult result = given.search();
    CHECK(result.makespan == 27);
    CHECK(result.lower_bound == 27);
  }
}

TEST_CASE("a start is never lost, unless it passes the memory") {
  Random random;
  Case given = random_case(4, 3, 12, random);
  given.limits.memory_bytes.assign(4, 50);
  given.limits.effort = default_search_effort / 20;
  const SearchResult good = given.search();
  CHECK(given.search().order == good.order);

  given.limits.effort = 0;
  REQUIRE(given.search().makespan > good.makespan);
  given.limits.starts = {good.order};
  CHECK(given.search().makespan <= good.makespan);

  given.limits.memory_bytes.assign(4, 30);
  REQUIRE(std::ranges::max(good.peak_bytes) > 30);
  const SearchResult tight = given.search();
  CHECK(tight.fits);
  check_result(given, tight);
}

TEST_CASE("a stage's weights go to the rank that has room for them") {
  Case given = equal_case(3, 1, 4, 8);
  given.limits.resident_bytes = {100, 0, 0};
  given.limits.memory_bytes[1] = 102;
  const SearchResult result = given.search();
  CHECK(result.fits);
  CHECK(ranks_of_stages(given.pipeline(result.order))[0] == 1);

  given.limits.memory_bytes[1] = 101;
  const SearchResult failed = given.search();
  CHECK_FALSE(failed.fits);
  CHECK(failed.peak_bytes == std::vector<int64_t>{2, 102, 2});
}

TEST_CASE("a big problem comes near its bound with a twentieth of the effort") {
  for (Case given : {equal_case(64, 1, 512, 128), equal_case(16, 4, 1280, 128)}) {
    given.limits.effort = default_search_effort / 20;
    const SearchResult result = given.search();
    check_result(given, result);
    CHECK(result.makespan <= 1.03 * result.lower_bound);
  }
}

}  // namespace
}  // namespace ppl

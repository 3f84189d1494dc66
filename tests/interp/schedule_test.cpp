#include <algorithm>
#include <random>

#include "interp/compiler/schedule/schedule_weight_jobs.h"
#include "tests/catch.h"

namespace ppl {
namespace {

// Megatron's order, for microbatches that the ranks divide.
Pipeline interleaved(int ranks, int chunks, int microbatches) {
  Pipeline pipeline{Order(ranks), chunks, microbatches};
  const int count = chunks * microbatches;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto list = [&](JobKind kind, int turn) {
      const int chunk = turn / ranks % chunks;
      const int stage = rank + ranks * (kind == JobKind::forward ? chunk : chunks - 1 - chunk);
      pipeline.order[rank].push_back({kind, stage, turn / (ranks * chunks) * ranks + turn % ranks});
    };
    const int behind = ranks - rank - 1;
    const int warmup = std::min(chunks == 1 ? behind : 2 * behind + (chunks - 1) * ranks, count);
    for (int turn = 0; turn < count + warmup; ++turn) {
      if (turn < count) list(JobKind::forward, turn);
      if (turn >= warmup) list(JobKind::backward, turn - warmup);
    }
  }
  return pipeline;
}

Costs equal_costs(const Pipeline& pipeline) {
  return {std::vector(pipeline.stages(), StageCost{1, 1, 1, 2, 1})};
}

SplitOrder schedule(const Pipeline& pipeline, const Costs& costs, Allowance each = {}) {
  return schedule_weight_jobs(pipeline, costs, std::vector(pipeline.ranks(), each));
}

TEST_CASE("with equal costs, splitting takes vpp from 45 units to its bound of 39") {
  const Pipeline pipeline = interleaved(4, 3, 4);
  CHECK(simulate(pipeline, equal_costs(pipeline)).makespan == 45);
  CHECK(schedule(pipeline, equal_costs(pipeline)).makespan == 39);
}

TEST_CASE("splitting gives 1F1B the bubble of ZB-H1, in 1F1B's memory") {
  const Pipeline pipeline = interleaved(4, 1, 8);
  CHECK(simulate(pipeline, equal_costs(pipeline)).makespan == 33);
  const SplitOrder split = schedule(pipeline, equal_costs(pipeline));
  CHECK(split.makespan == 27);
  CHECK(std::ranges::max(split.peak_bytes) == 4 * 2);
}

TEST_CASE("on one rank no W job waits, since none could shorten the step") {
  const Pipeline pipeline = interleaved(1, 1, 2);
  std::string names;
  const SplitOrder split = schedule(pipeline, equal_costs(pipeline));
  for (const Job& job : split.order[0]) names += name_of(job) + " ";
  CHECK(names == "0F0 0I0 0W0 0F1 0I1 0W1 ");
}

TEST_CASE("a split order is valid, within its allowance, and no slower than whole backward jobs") {
  std::mt19937 random(1);
  const auto draw = [&](int least, int most) {
    return least + static_cast<int>(random() % (most - least + 1));
  };
  for (int round = 0; round < 200; ++round) {
    CAPTURE(round);
    const int ranks = draw(1, 5);
    const int chunks = draw(1, 3);
    const Pipeline pipeline = interleaved(ranks, chunks, ranks * draw(1, 3));
    Costs costs{.latency_seconds = 1.0 * draw(0, 3)};
    for (int stage = 0; stage < pipeline.stages(); ++stage) {
      costs.stages.push_back(
          {1.0 * draw(1, 9), 1.0 * draw(0, 9), 1.0 * draw(0, 9), 10, draw(0, 10)});
    }
    const SplitOrder least = schedule(pipeline, costs, {.bytes = 0});
    const int64_t allowed = std::ranges::max(least.peak_bytes) + draw(0, 40);
    const SplitOrder split = schedule(pipeline, costs, {.bytes = allowed});
    const Pipeline result{split.order, chunks, pipeline.microbatches};

    REQUIRE_NOTHROW(check_pipeline(result, true, {}));
    REQUIRE(simulate(result, costs).makespan == split.makespan);
    REQUIRE(std::ranges::max(split.peak_bytes) <= allowed);
    REQUIRE(split.makespan <= least.makespan);
    REQUIRE(least.makespan <= simulate(pipeline, costs).makespan);
  }
}

}  // namespace
}  // namespace ppl

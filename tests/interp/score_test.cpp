#include "interp/compiler/schedule/score.h"

#include <vector>

#include "tests/catch.h"

namespace ppl {
namespace {

size_t choose(const std::vector<Outcome>& outcomes, int64_t memory_bytes = 1000) {
  return choose_outcome(outcomes, memory_bytes);
}

TEST_CASE("a small gain buys no memory, and a large one any") {
  CHECK(choose({{99.5, 173}, {100, 140}}) == 1);
  CHECK(choose({{97.9, 900}, {100, 140}}) == 0);
  CHECK(choose({{99.5, 141}, {100, 140}}) == 0);
}

TEST_CASE("small losses don't add up") {
  CHECK(choose({{100, 800}, {101.5, 400}, {103, 200}, {104.5, 100}}) == 1);
}

TEST_CASE("a plan that fits beats all that don't, and those compare by memory") {
  CHECK(choose({{1, 1001}, {100, 1000}}) == 1);
  CHECK(choose({{1, 1002}, {100, 1001}, {50, 1001}}) == 2);
}

}  // namespace
}  // namespace ppl

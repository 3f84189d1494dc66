#include "kernels/philox.h"
#include "tests/catch.h"

namespace ppl {
namespace {

using Words = std::array<uint32_t, 4>;

TEST_CASE("Philox gives the known answers of Random123's philox4x32-10") {
  constexpr uint64_t ones = ~uint64_t{0};
  CHECK(Philox{0}(0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(Philox{ones}(ones, ones) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(Philox{0x299f31d0'a4093822}(0x85a308d3'243f6a88, 0x03707344'13198a2e) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("a random stream depends on both the seed and the name") {
  CHECK(random_stream(1, "a").key != random_stream(2, "a").key);
  CHECK(random_stream(1, "a").key != random_stream(1, "b").key);
}

}  // namespace
}  // namespace ppl

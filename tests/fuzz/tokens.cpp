// Token files of every format, with the files that go with them.

#include <algorithm>

#include "runtime/data/blend.h"
#include "runtime/data/source.h"
#include "runtime/plan/machine.h"
#include "runtime/python/modules.h"
#include "support/error.h"
#include "tests/fuzz/fuzz.h"

// Only the tokenizing of text asks for these, and the real ones would bring in the kernels and
// Python.
ppl::Machine ppl::host_machine() { return {}; }
std::map<std::string, std::string> ppl::python_modules() { return {}; }

namespace ppl::test {
namespace {

constexpr int64_t seq_len = 5;
constexpr int32_t vocabulary = 50'000;

void read_samples(const TokenFiles& files, bool isolated) try {
  const auto samples =
      open_blend({{{files}}}, {.seq_len = seq_len, .vocabulary = vocabulary, .isolated = isolated});
  Sample sample(seq_len);
  const auto in_vocabulary = [](int32_t token) { return token >= 0 && token < vocabulary; };
  for (int64_t index = 0; index < 8; ++index) {
    samples->read(index, sample);
    require(std::ranges::all_of(sample.tokens, in_vocabulary) &&
                std::ranges::all_of(sample.targets, in_vocabulary),
            "tokens are in the vocabulary");
    require(sample.documents[0] == 0 && std::ranges::is_sorted(sample.documents),
            "documents count up from 0");
  }
} catch (const RunError&) {
  return;
}

}  // namespace

void fuzz(std::string_view input) {
  const std::filesystem::path& folder =
      unpack(input, {"a.bin", "a.idx", "a.lsm", "a_ids.npy", "a_idx.npz"});
  const char* name = exists(folder / "a_ids.npy") || exists(folder / "a.idx") ? "a" : "a.bin";
  for (const bool isolated : {false, true}) read_samples({{{folder, name}}}, isolated);
  read_samples({{{folder, name}}, 7}, true);
}

}  // namespace ppl::test

// Usage: embed_host FILE TIMEOUT_SECONDS
// Trains in a team, on batches of its own. It prints how each call ended, and always returns 0.

#include <ppl/ppl.h>

#include <cstdio>
#include <numeric>
#include <optional>
#include <string>

namespace {

template <typename Action>
void attempt(int rank, Action action) {
  try {
    action();
  } catch (const ppl::api::Error& error) {
    const char* const kinds[] = {"failure", "elsewhere", "abandoned"};
    std::printf("%d %s: %s\n", rank, kinds[static_cast<int>(error.kind())],
                error.message().headline.c_str());
  }
  std::fflush(stdout);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  // The team and the run are static, so that they outlive the library's own statics.
  static ppl::api::Team team({ppl::api::Device::cpu, 1, std::stod(argv[2])});
  const int rank = team.rank();
  const auto program = ppl::api::Program::from_file(argv[1]).take_batches_from_host();
  static std::optional<ppl::api::Run> run;
  for (const int shift : {rank, 0}) {
    attempt(rank, [&] {
      run.reset();
      const ppl::api::Plan& plan = run.emplace(program, team).plan();
      ppl::api::Batch batch{std::vector<int32_t>(plan.global_batch * (plan.seq_len + 1))};
      std::iota(batch.tokens.begin(), batch.tokens.end(), shift);
      for (int32_t& token : batch.tokens) token %= static_cast<int32_t>(plan.vocabulary);
      while (!run->done()) std::printf("%d loss: %a\n", rank, run->step(batch).loss);
      run->weight(run->weight_paths().front());
    });
  }
  return 0;
}

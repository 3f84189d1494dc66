// What the command can't show, since it ends at the failure: the state that a bad step leaves.

#include "interp/tools/driver/training.h"

#include <algorithm>

#include "interp/tools/driver/session.h"
#include "tests/catch.h"

namespace ppl {
namespace {

constexpr const char* training_program = R"(
  model llama(layers = 2, dim = 8, heads = 2, ffn = 8, vocab = 9)
  mesh { pp = 2; dp = 2; zero = 1 }
  data { seq_len = 4 }
  train { steps = 9; global_batch = 4; precision = bf16 }
  # 0 for the target 0, and else 1.
  fn sound(targets) = sum(embedding(concat([full([1, 1], 0), full([8, 1], 1)], 0), targets))
)";

// Only the last sample, which one replica takes, has the given target.
class Batches : public Samples {
 public:
  explicit Batches(int32_t last_target) : last_target_(last_target) {}

  void read(int64_t index, Sample& sample) const override {
    std::ranges::fill(sample.tokens, index + 1);
    std::ranges::fill(sample.targets, index == 3 ? last_target_ : 2);
  }
  bool masks() const override { return false; }

 private:
  int32_t last_target_;
};

Record weights_after(const std::string& loss, const std::string& failure) {
  Session session({.machine = test_machine(), .runs = true});
  session.script.load(
      make_source({.name = "p.ppl",
                   .text = fmt::format("{}train {{ loss = fn(logits, targets) = {} }}",
                                       training_program, loss)}));
  const Prepared prepared = session.prepare();
  Processes alone(200);
  Training training(session.script.evaluator, session.script.program, prepared, alone,
                    {.given_batches = true});
  training.connect();
  const Batches good(1);
  const Batches bad(0);
  training.step(&good);
  if (!failure.empty()) REQUIRE_THROWS_WITH(training.step(&bad), failure);
  training.step(&good);
  return training.weights();
}

TEST_CASE("a step that isn't finite on one replica leaves no trace") {
  const auto [loss, failure] = GENERATE(table<std::string, std::string>(
      {{"cross_entropy(logits, targets) / sound(targets)",
        "step 2: the gradient of `model.embed_tokens.weight` is not finite (the loss is inf)"},
       {"cross_entropy(logits, targets) + 1 / sound(targets)",
        "step 2: the loss is inf, which is not finite"}}));
  CHECK(agree(weights_after(loss, failure), weights_after(loss, "")));
}

}  // namespace
}  // namespace ppl

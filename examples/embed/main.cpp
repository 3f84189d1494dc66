// Teaches a small Llama to count, on two pipeline ranks, with batches that this program makes.
#include <ppl/ppl.h>

#include <iostream>

int main() try {
  auto program = ppl::api::Program::from_text(R"(
    model llama(layers = 2, dim = 32, heads = 2, ffn = 64, vocab = 50)
    data { seq_len = 16 }
    train { steps = 60; global_batch = 4; optimizer = adamw(lr = 1e-2) })");
  program.set("mesh.pp", 2).set_expression("pipeline.schedule", "zb_h1").take_batches_from_host();

  ppl::api::Run run(program);
  const ppl::api::Plan& plan = run.plan();
  std::cout << plan.parameters << " parameters, with a bubble of " << plan.bubble << '\n';

  for (int64_t next = 0; !run.done();) {
    ppl::api::Batch batch{std::vector<int32_t>(plan.global_batch * (plan.seq_len + 1))};
    for (int32_t& token : batch.tokens) token = static_cast<int32_t>(next++ % plan.vocabulary);
    const ppl::api::Step step = run.step(batch);
    if (step.step % 20 == 0) std::cout << "step " << step.step << ": loss " << step.loss << '\n';
  }

  const ppl::api::Weight norm = run.weight("model.norm.weight");
  std::cout << "the last norm's first weight is " << norm.values[0] << '\n';
  return 0;
} catch (const ppl::api::Error& error) {
  std::cerr << error.what();
  return 1;
}

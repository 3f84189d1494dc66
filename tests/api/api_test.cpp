#include <ppl/ppl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <functional>

#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl::api {
namespace {

using testing::contains;

constexpr int64_t rows = 4;
constexpr int64_t seq_len = 8;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int deep_calls = 2000;  // The evaluator's limit is lower under these.
#else
constexpr int deep_calls = 4000;
#endif

Program tiny(const std::string& more = "") {
  return Program::from_text(R"(
    let width = 16
    model llama(layers = 2, dim = width, heads = 2, ffn = 16, vocab = 256)
    data { source = random_tokens(); seq_len = 8; shuffle = false }
    train { steps = 3; global_batch = 4; optimizer = adamw(lr = 1e-2) }
    )" + more);
}

std::string quoted(const std::filesystem::path& path) { return '"' + path.string() + '"'; }

// What `text` makes of bytes that count up, without shuffling.
Batch counting(int64_t step) {
  Batch batch;
  for (int64_t row = (step - 1) * rows; row < step * rows; ++row) {
    for (int64_t i = 0; i <= seq_len; ++i) batch.tokens.push_back(33 + (row * seq_len + i) % 90);
  }
  return batch;
}

Batch with_targets(const Batch& shifted) {
  Batch batch;
  for (size_t i = 0; i < shifted.tokens.size(); ++i) {
    if (i % (seq_len + 1) != seq_len) batch.tokens.push_back(shifted.tokens[i]);
    if (i % (seq_len + 1) != 0) batch.targets.push_back(shifted.tokens[i]);
  }
  return batch;
}

std::vector<double> losses(Run& run) {
  std::vector<double> losses;
  while (!run.done()) losses.push_back(run.step().loss);
  return losses;
}

std::vector<double> losses(const Program& program) {
  Run run(program);
  return losses(run);
}

Message failure(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    CHECK(error.kind() == Error::Kind::failure);
    CHECK(error.what() == error.message().text);
    return error.message();
  }
  return {"no error"};
}

TEST_CASE("the plan follows the values that are set") {
  const Plan plan = tiny("pipeline { layers = even }")
                        .set("mesh.pp", 2)
                        .set_expression("pipeline.schedule", "gpipe")
                        .plan();
  CHECK(plan.parameters == 2 * 256 * 16 + 2 * (7 * 16 * 16 + 2 * 16) + 16);
  CHECK(std::tuple(plan.pp, plan.microbatches, plan.vocabulary) == std::tuple(2, 4, 256));
  CHECK(plan.stages.at(1).rank == 1);
  CHECK(plan.stages[0].layers.size() + plan.stages[1].layers.size() == 2);
  CHECK(plan.ranks.at(1).jobs.at(3) == "1F3");
  const Plan::Memory& memory = plan.ranks[0].memory;
  CHECK(memory.peak == memory.weights + memory.gradients + memory.optimizer + memory.activations +
                           memory.workspace);
  CHECK_THAT(plan.json, contains(R"("peak":)" + std::to_string(memory.peak)));
  CHECK_THAT(plan.csv, contains("\n1F0,1F1,1F2,1F3,"));
  CHECK(tiny().set("width", 32).plan().parameters > 2 * plan.parameters);

  const Program tight = tiny().set_expression("cluster.memory", "1KiB");
  CHECK_FALSE(tight.plan().fits);
  CHECK_THAT(failure([&] { tight.check(); }).headline, contains("doesn't fit"));
}

template <typename Value>
constexpr bool can_be_set = requires(Program program, Value value) {
  program.set("v", value);
};
static_assert(can_be_set<int8_t> && !can_be_set<char>);

TEST_CASE("a value arrives as it was given") {
  const Program program = tiny(
      "let v = none\nlet wanted = none\n"
      "let _ = if v == wanted then 0 else error(\"differs\")");
  const auto arrives = [](Program given, const char* wanted) {
    return failure([&] { given.set_expression("wanted", wanted).plan(); }).headline == "no error";
  };
  CHECK(arrives(Program(program).set("v", 0.1 + 0.2), "0.1 + 0.2"));
  CHECK(arrives(Program(program).set("v", -1e-30), "-1e-30"));
  CHECK(arrives(Program(program).set("v", true), "true"));
  CHECK(arrives(Program(program).set("v", "a\"\\\n\r#é"), R"("a\"\\\n\r#é")"));
  CHECK(arrives(Program(program).set("v", std::string("1 + 1")), R"("1 + 1")"));
  CHECK_FALSE(arrives(Program(program).set("v", 0.3), "0.1 + 0.2"));
}

TEST_CASE("a mistake is an error with its place") {
  const Message message = failure([] { Program::from_text("\nmesh { pq = 2 }", "a.ppl").plan(); });
  CHECK(std::tuple(message.file, message.line, message.column) == std::tuple("a.ppl", 2, 8));
  CHECK_THAT(message.text, contains("mesh { pq = 2 }"));
  CHECK_THAT(failure([] { Run(Program::from_file("absent.ppl")); }).headline, contains("absent"));
  CHECK_THAT(failure([] { tiny().set("widht", 1).plan(); }).text, contains("`width`"));
  CHECK_THAT(failure([] { tiny().plan({.threads = 0}); }).headline, contains("`threads` is 0"));
  CHECK_THAT(failure([] { Run(tiny(), {.timeout_seconds = NAN}); }).headline, contains("above 0"));
  CHECK_THAT(failure([] { Run(tiny()).save(); }).headline, contains("`checkpoint.dir` is not set"));
  CHECK_THAT(failure([] { Run(tiny()).weight("lm_head.weigh"); }).text, contains("lm_head.weight"));
}

TEST_CASE("an error that was moved from keeps its message") {
  Error error(Error::Kind::failure, {.text = "kept"});
  const Error other = std::move(error);         // NOLINT(performance-move-const-arg)
  CHECK(error.what() == other.message().text);  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("a program's files stay where they were when the host changes its directory") {
  const test::Scratch scratch;
  scratch.write("a.ppl", "import \"./b.ppl\"\nerror_here { x = one }");
  scratch.write("b.ppl", "let one = 1");
  const std::filesystem::path own = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path());
  const Program program = Program::from_file("a.ppl");
  std::filesystem::current_path(own);
  const Message message = failure([&] { program.plan(); });
  CHECK(std::tuple(message.file, message.line) == std::tuple("a.ppl", 2));
}

TEST_CASE("only check_data opens the data") {
  const Program program = tiny("data { source = text(\"absent.txt\") }");
  CHECK(program.check().fits);
  CHECK_THAT(failure([&] { program.check_data(); }).headline, contains("absent.txt"));
}

TEST_CASE("a notice handler is held until it is replaced") {
  const auto text = std::make_shared<std::string>();
  set_notice_handler([text](std::string_view notice) { *text += notice; });
  CHECK(text.use_count() == 2);
  set_notice_handler({});
  CHECK(text.use_count() == 1);
}

TEST_CASE("the host's batches train as a file's do, on any pipeline") {
  const test::Scratch scratch;
  std::string text;
  for (int i = 0; i < 200; ++i) text += static_cast<char>(33 + i % 90);
  scratch.write("a.txt", text);
  Run file(tiny().set_expression("data.source", "text(" + quoted(scratch.path() / "a.txt") + ")"));
  Run host(tiny().set("mesh.pp", 2).take_batches_from_host());
  CHECK(host.step(counting(1)).loss == file.step().loss);
  CHECK(host.step(with_targets(counting(2))).grad_norm == file.step().grad_norm);
  CHECK(host.step(counting(3)).loss == file.step().loss);
  REQUIRE(host.weight_paths() == file.weight_paths());
  for (const std::string& path : host.weight_paths()) {
    CHECK(host.weight(path).values == file.weight(path).values);
  }
  CHECK(host.weight("lm_head.weight").shape == std::vector<int64_t>{256, 16});
  CHECK(failure([&] { file.step(); }).headline == "the run is done, after 3 of 3 steps");
}

TEST_CASE("ignored targets leave the mean, and documents stay apart") {
  const auto loss = [](const Batch& batch, const char* more) {
    return Run(tiny(more).take_batches_from_host()).step(batch).loss;
  };
  const Batch all = with_targets(counting(1));
  Batch few = all;
  Batch rest = all;
  std::fill(few.targets.begin() + 3, few.targets.end(), Batch::ignored);
  std::fill_n(rest.targets.begin(), 3, Batch::ignored);
  // Each side is a mean of 32 values near 5.5 in fp32.
  const char* replicas = "mesh { dp = 2 }";
  CHECK(std::abs((3 * loss(few, replicas) + 29 * loss(rest, replicas)) / 32 - loss(all, "")) <
        1e-5);

  rest.documents.assign(rows * seq_len, 7);
  std::fill_n(rest.documents.begin(), 3, 9);
  Batch other = rest;
  other.tokens[1] = 0;
  const char* isolated = "data { documents = isolated }";
  CHECK(loss(other, isolated) == loss(rest, isolated));
  other.documents.clear();
  CHECK(loss(other, isolated) != loss(rest, isolated));
}

TEST_CASE("a batch that is refused changes nothing") {
  Run run(tiny().take_batches_from_host());
  const auto refusal = [&](const auto& change) {
    Batch batch = counting(1);
    change(batch);
    return failure([&] { run.step(batch); }).headline;
  };
  CHECK(refusal([](Batch& b) { b.tokens.pop_back(); }) ==
        "the batch has 35 `tokens`, and needs 36");
  CHECK_THAT(refusal([](Batch& b) { b.tokens[20] = 256; }), contains("256 in row 2, column 2"));
  CHECK_THAT(refusal([](Batch& b) { b.tokens[1] = Batch::ignored; }), contains("-100 in row 0"));
  CHECK_THAT(refusal([](Batch& b) { (b = with_targets(b)).targets[8] = -1; }),
             contains("`targets`"));
  CHECK_THAT(refusal([](Batch& b) { b.documents.resize(32); }), contains("joins them"));
  CHECK_THAT(failure([&] { run.step(); }).headline, contains("from the host"));
  CHECK_THAT(failure([] { Run(tiny()).step(counting(1)); }).text,
             contains("take_batches_from_host"));
  CHECK(run.steps_taken() == 0);
  CHECK(run.step(counting(1)).loss == Run(tiny().take_batches_from_host()).step(counting(1)).loss);
}

TEST_CASE("a stopped run saves, and resumes on the same bits") {
  const test::Scratch scratch;
  const Program program = tiny().set("checkpoint.dir", scratch.path() / "saved");
  std::atomic<bool> stop = false;
  std::vector<double> seen;
  {
    Run run(program, {.stop = &stop});
    seen.push_back(run.step().loss);
    stop = true;
    seen.push_back(run.step().loss);
    CHECK(run.done());
    CHECK_THAT(failure([&] { Run second(program); }).headline, contains("saved"));
  }
  Run run(program);
  REQUIRE(run.steps_taken() == 2);
  CHECK_THAT(run.notes().at(0), contains("after step 2"));
  seen.push_back(run.step().loss);
  CHECK(seen == losses(tiny()));
  CHECK(exists(run.save().value() / "manifest.json"));
}

TEST_CASE("a skipped step says so, and a failed one keeps the weights") {
  Run skipping(tiny("train { skip = [1] }"));
  CHECK(skipping.step().skipped);
  CHECK(skipping.step().step == 2);

  Run run(tiny("train { optimizer = adamw(lr = 1e30) }"));
  const std::string first = failure([&] { losses(run); }).headline;
  CHECK_THAT(first, contains("not finite"));
  CHECK(failure([&] { run.step(); }).headline == first);
  CHECK(std::ranges::all_of(run.weight("lm_head.weight").values,
                            [](float value) { return std::isfinite(value); }));
}

TEST_CASE("a generation gives its tokens one by one, and an evaluation its means") {
  const Program program = tiny("data { validation = random_tokens() }\ntrain { eval_samples = 4 }");
  const auto tokens = [&](uint64_t seed) {
    Generation generation(program, {.text = "abc", .tokens = 5, .temperature = 1, .seed = seed});
    std::vector<int32_t> ids;
    while (const std::optional<Token> token = generation.next()) ids.push_back(token->id);
    CHECK_FALSE(generation.next());
    return ids;
  };
  CHECK(tokens(1).size() == 5);
  CHECK(tokens(1) == tokens(1));
  CHECK(tokens(1) != tokens(2));
  CHECK_THAT(failure([&] { Generation(program, {.text = "\xff"}).next(); }).headline,
             contains("the prompt is"));

  const Validation validation = evaluate(program);
  CHECK(validation.step == 0);
  CHECK(std::abs(validation.values.at("val_loss") - std::log(256)) < 0.1);
}

TEST_CASE("the host's stack, rounding mode and signals don't matter") {
  static std::vector<double> seen;
  static std::string too_deep;
  const auto work = [](void*) -> void* {
    std::fesetround(FE_UPWARD);
    seen = losses(tiny("fn down(n) = if n == 0 then 0 else 1 + down(n - 1)\nlet deep = down(" +
                       std::to_string(deep_calls) + ")"));
    too_deep = failure([] { tiny("fn f(n) = 1 + f(n)\nlet x = f(0)").plan(); }).headline;
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{1} << 20);
  pthread_t thread{};
  // Catch2 allows assertions on one thread at a time.
  if (pthread_create(&thread, &attributes, work, nullptr) == 0) pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(seen == losses(tiny()));
  CHECK_THAT(too_deep, contains("deep"));

  int ends[2];
  REQUIRE(pipe(ends) == 0);
  Run run(tiny(), {}, {.log = "/dev/fd/" + std::to_string(ends[1])});
  for (const int end : ends) close(end);
  CHECK_THAT(failure([&] { run.step(); }).headline, contains("Broken pipe"));
}

}  // namespace
}  // namespace ppl::api

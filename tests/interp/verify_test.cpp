// The verifier passes every plan that the compiler makes. Here it gets plans with a planted fault.

#include "interp/compiler/lower/verify.h"

#include <algorithm>

#include "interp/tools/driver/session.h"
#include "tests/catch.h"

namespace ppl {
namespace {

constexpr const char* sound_program = R"(
  model llama(layers = 4, dim = 8, heads = 2, ffn = 8, vocab = 9)
  mesh { pp = 2 }
  fn in_parts(rank, ranks, chunks, count) = [job(rank, m) for job in [F, I, W] for m in 0..count]
  pipeline { schedule = in_parts; layers = even }
  data { seq_len = 4 }
  train { global_batch = 3 }
)";

Assembly sound_assembly(const std::string& more = "") {
  Session session({test_machine()});
  session.script.load(make_source({.name = "sound.ppl", .text = sound_program + more}));
  return session.prepare().compiled.assembly;
}

template <typename Kind>
auto nth(std::vector<Instruction>& step, int n) {
  return std::ranges::find_if(step, [&](const Instruction& instruction) {
    return std::holds_alternative<Kind>(instruction) && n-- == 0;
  });
}

TEST_CASE("the verifier finds planted faults") {
  Assembly assembly = sound_assembly();
  REQUIRE_NOTHROW(verify(assembly));
  std::vector<Instruction>& first = assembly.plan.ranks[0].step;
  std::vector<Instruction>& second = assembly.plan.ranks[1].step;
  std::string complaint;

  SECTION("a job that is dropped") {
    first.erase(nth<Run>(first, 1));
    complaint = "out of turn";
  }
  SECTION("a job that doesn't await its input") {
    second.erase(nth<Await>(second, 0));
    complaint = "1F0 doesn't find its tensor";
  }
  SECTION("a job that takes slots which are still in use") {
    std::get<Run>(*nth<Run>(second, 1)).slots[1] = std::get<Run>(*nth<Run>(second, 0)).slots[1];
    complaint = "doesn't find its tensor";
  }
  SECTION("a send of another microbatch") {
    std::get<Start>(*nth<Start>(first, 1)).tensors = std::get<Start>(*nth<Start>(first, 0)).tensors;
    complaint = "1F1 doesn't find its tensor";
  }
  SECTION("two ranks that both wait to receive") {
    std::get<Start>(*nth<Start>(first, 0)).what = Transfer{Transfer::Direction::receive, 1};
    complaint = "waits for ever";
  }
  SECTION("a message whose ends differ") {
    std::get<Start>(*nth<Start>(first, 0)).tensors[0].bytes /= 2;
    complaint = "differ in size";
  }
  SECTION("temporaries that overlap") {
    std::vector<Temporary>& temporaries = assembly.ranks[0].footprints[0].temporaries;
    for (Temporary& temporary : temporaries) temporary.address = temporaries[0].address;
    complaint = "overlaps a live buffer";
  }
  CHECK_THROWS_WITH(verify(assembly), testing::contains(complaint));
}

TEST_CASE("the verifier finds collectives that race") {
  Assembly assembly =
      sound_assembly("mesh { dp = 3; tp = 2; zero = 1 }; train { global_batch = 9 }");
  REQUIRE_NOTHROW(verify(assembly));
  RankPlan& plan = assembly.plan.ranks[1];
  const auto find = [&](JobKind kind) {
    return std::ranges::find_if(plan.step, [&](const Instruction& instruction) {
      const auto* run = std::get_if<Run>(&instruction);
      return run && run->job.kind == kind;
    });
  };
  std::string complaint;

  SECTION("a result that is read at once") {
    std::vector<Action>& actions = plan.bodies[std::get<Run>(*find(JobKind::forward)).body].actions;
    actions.erase(std::ranges::find_if(
        actions, [](const Action& action) { return std::holds_alternative<Await>(action); }));
    complaint = "used before it is awaited";
  }
  SECTION("an input that is given up as its collective starts") {
    const int32_t body = std::get<Run>(*find(JobKind::forward)).body;
    for (Temporary& temporary : assembly.ranks[1].footprints[body].temporaries) {
      if (std::holds_alternative<Await>(plan.bodies[body].actions[temporary.lifetime.last]))
        --temporary.lifetime.last;
    }
    complaint = "given up before it is awaited";
  }
  SECTION("a first job that doesn't await its weights") {
    const Run& gather = std::get<Run>(*find(JobKind::gather_weights));
    const int32_t event = std::get<Start>(plan.bodies[gather.body].actions[0]).event;
    std::erase_if(plan.step, [&](const Instruction& instruction) {
      const auto* await = std::get_if<Await>(&instruction);
      return await && await->event == event;
    });
    complaint = "1F0 uses a tensor of `gather 1` before that has ended";
  }
  SECTION("a reduction before the last W job") {
    const auto reduction = find(JobKind::reduce_gradients);
    std::rotate(find(JobKind::weight), reduction, reduction + 1);
    complaint = "1W0 uses a tensor of `reduce 1";
  }
  SECTION("an update that doesn't await the reduction") {
    plan.step.erase(find(JobKind::measure_gradient) - 1);
    complaint = "`gradient norm` runs before the gradients are whole";
  }
  CHECK_THROWS_WITH(verify(assembly), testing::contains(complaint));
}

TEST_CASE("the verifier finds rounds that can't repeat") {
  Assembly assembly = sound_assembly(R"(
    model mixtral(layers = 2, dim = 8, heads = 2, ffn = 8, vocab = 9)
    mesh { dp = 2; ep = 2 }
    train { global_batch = 4 }
  )");
  REQUIRE_NOTHROW(verify(assembly));
  RankPlan& plan = assembly.plan.ranks[0];
  const auto forward = std::ranges::find_if(plan.step, [](const Instruction& instruction) {
    const auto* run = std::get_if<Run>(&instruction);
    return run && run->job.kind == JobKind::forward;
  });
  const int32_t body = std::get<Run>(*forward).body;
  std::vector<Action>& actions = plan.bodies[body].actions;
  const auto loop = std::ranges::find_if(
      actions, [](const Action& action) { return std::holds_alternative<Repeat>(action); });
  Repeat& repeat = std::get<Repeat>(*loop);
  std::string complaint;

  SECTION("a loop that ends before it awaits its rows") {
    while (!std::holds_alternative<Start>(actions[repeat.end - 1])) --repeat.end;
    complaint = "outlives its loop";
  }
  SECTION("a tensor that only a loop makes") {
    for (Temporary& temporary : assembly.ranks[0].footprints[body].temporaries) {
      if (temporary.lifetime.first > loop - actions.begin() &&
          temporary.lifetime.last == repeat.end - 1)
        ++temporary.lifetime.last;
    }
    complaint = "is used after it";
  }
  SECTION("counts that nobody reads") {
    ++repeat.route;
    complaint = "whose counts the host hasn't read";
  }
  CHECK_THROWS_WITH(verify(assembly), testing::contains(complaint));
}

}  // namespace
}  // namespace ppl

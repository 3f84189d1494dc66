// What a run of several processes needs, as far as one process can show it.

#include <cstdlib>
#include <map>
#include <thread>

#include "runtime/execute/stall.h"
#include "runtime/processes/folder_mailbox.h"
#include "support/error.h"
#include "support/fingerprint.h"
#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl {
namespace {

using Variables = std::map<std::string, std::string>;

// Where two have a variable, the first counts.
Variables operator+(Variables first, const Variables& second) {
  first.insert(second.begin(), second.end());
  return first;
}

std::string launcher_in(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::string found = "none";
  try {
    if (const std::optional<Launcher> l = find_launcher()) {
      found = fmt::format("{} {}/{} local {}{}{}", l->name, l->rank, l->processes, l->local_rank,
                          l->one_node ? ", one node" : "", l->offers_mpi ? ", MPI" : "");
    }
  } catch (const RunError& error) {
    found = error.what();
  }
  for (const auto& variable : variables) unsetenv(variable.first.c_str());
  return found;
}

TEST_CASE("a launcher is known by its variables") {
  const Variables torchrun{{"RANK", "5"}, {"WORLD_SIZE", "8"}, {"LOCAL_RANK", "1"}};
  const Variables open_mpi{{"OMPI_COMM_WORLD_RANK", "2"},
                           {"OMPI_COMM_WORLD_SIZE", "4"},
                           {"OMPI_COMM_WORLD_LOCAL_RANK", "2"},
                           {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}};
  const Variables sbatch{{"SLURM_PROCID", "5"}, {"SLURM_NTASKS", "8"}, {"SLURM_LOCALID", "1"}};
  const Variables srun = sbatch + Variables{{"SLURM_STEP_NODELIST", "n[001,007]"}};
  const Variables pmix{{"PMIX_RANK", "5"}};

  CHECK(launcher_in({}) == "none");
  CHECK(launcher_in(torchrun) == "torchrun 5/8 local 1");
  CHECK(launcher_in(open_mpi) == "mpirun 2/4 local 2, one node, MPI");
  CHECK(launcher_in({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "0"}}) ==
        "mpirun 1/2 local 0, MPI");
  CHECK(launcher_in(srun) == "srun 5/8 local 1");
  CHECK(launcher_in(srun + pmix) == "srun 5/8 local 1, MPI");
  CHECK(launcher_in(sbatch + Variables{{"SLURM_STEP_NODELIST", "n1"}}) ==
        "srun 5/8 local 1, one node");

  SECTION("a batch script, a step of one task and a stray variable are no launchers") {
    CHECK(launcher_in(sbatch) == "none");
    CHECK(launcher_in(Variables{{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}} + srun) ==
          "none");
    CHECK(launcher_in({{"RANK", "1"}}) == "none");
  }
  SECTION("the innermost counts, unless it only repeats one that has MPI") {
    CHECK(launcher_in(open_mpi + srun) == "mpirun 2/4 local 2, one node, MPI");
    CHECK(launcher_in(Variables{{"SLURM_NTASKS", "6"}} + torchrun + srun + pmix) ==
          "torchrun 5/8 local 1");
    CHECK(launcher_in(torchrun + srun + pmix) == "srun 5/8 local 1, MPI");
  }
  SECTION("nonsense is refused") {
    CHECK(launcher_in(Variables{{"RANK", "8"}} + torchrun) ==
          "the launcher's variable RANK is 8, and must be below WORLD_SIZE, which is 8");
    for (const char* text : {"", "-1", "2x", "99999999999"}) {
      CHECK_THAT(launcher_in(Variables{{"RANK", text}} + torchrun),
                 testing::contains("must be a whole number"));
    }
  }
}

TEST_CASE("ranks meet in a folder, whatever an earlier run left there") {
  const test::Scratch scratch;
  const std::string job = "job";
  scratch.write(fmt::format("ppl-{:016x}.run", Fingerprint().add(job).value()), "stale");
  scratch.write("ppl-stale.0-1.0", "an old id");

  std::vector<std::string> heard(3);
  const auto meet = [&](int rank) {
    Watchdog watchdog(600, false);
    const auto mailbox =
        meet_in_folder(scratch.path(), {.rank = rank, .processes = 3, .job = job}, watchdog);
    if (rank > 0) {
      heard[rank] = mailbox->receive(0);
      mailbox->send(0, "");
      mailbox->send(0, std::to_string(rank));
      return;
    }
    for (const int peer : {1, 2}) mailbox->send(peer, std::string("i\0d", 3));
    for (const int peer : {1, 1, 2, 2}) heard[0] += mailbox->receive(peer) + ";";
  };
  {
    const std::jthread one(meet, 1);
    // Rank 1 answers the stale notice before rank 0 replaces it.
    while (!exists(scratch.path() / "ppl-stale.hello.1")) std::this_thread::yield();
    const std::jthread two(meet, 2);
    meet(0);
  }
  CHECK(heard == std::vector<std::string>{";1;;2;", {"i\0d", 3}, {"i\0d", 3}});
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 1);
}

// Rank 0 sends the results of two jobs, through one event.
Plan two_ranks() {
  const auto forward = [](int stage, int m) { return Run{{JobKind::forward, stage, m}}; };
  const Start send{.what = Transfer{Transfer::Direction::send, 1}};
  const Start receive{.what = Transfer{Transfer::Direction::receive, 0}};
  const Run norm{{JobKind::measure_gradient}, 1};
  Plan plan{.mesh = {.pp = 2}, .ranks = std::vector<RankPlan>(2)};
  plan.ranks[0].step = {forward(4, 2), send, Await{0}, forward(4, 3), send, Await{0}, norm};
  plan.ranks[1].step = {receive, Await{0}, forward(5, 2), receive, Await{0}, forward(5, 3)};
  plan.ranks[0].bodies = {{}, {{Start{Collective{.over = plan.mesh.pipeline_axis()}}}}};
  plan.ranks[1].bodies = {{{Launch{.kernel = {.operation = kernel::fill(1)}, .operands = {{}}}}}};
  return plan;
}

TEST_CASE("a stall is told in terms of jobs and ranks") {
  const Plan plan = two_ranks();
  CHECK(describe_stall(plan, 1, 1, "600 s") == "rank 1 waited 600 s for 4F2 from rank 0");
  CHECK(describe_stall(plan, 1, 4, "600 s") == "rank 1 waited 600 s for 4F3 from rank 0");
  CHECK(describe_stall(plan, 1, 5, "9 s") == "rank 1 waited 9 s for its own job 5F3 to end");
  CHECK(describe_stall(plan, 0, 5, "9 s") ==
        "rank 0 waited 9 s for an acknowledgement of 4F3 from rank 1");
  CHECK(describe_stall(plan, 0, 6, "9 s") == "rank 0 waited 9 s for the gradient norm from rank 1");
}

TEST_CASE("a stall on a mesh names the ranks that share the collective") {
  Plan plan = two_ranks();
  const auto reduce = [](MeshAxis over, int32_t event) {
    return Start{.what = Collective{.over = over}, .event = event};
  };
  const auto reduce_over = [&](const Mesh& mesh) {
    plan.mesh = mesh;
    plan.ranks[1].bodies = {{{reduce(mesh.tensor_axis(), 1), Await{1}}},
                            {{reduce(mesh.data_axis(), 2)}},
                            {{reduce(mesh.pipeline_axis(), 3)}}};
  };
  std::vector<Instruction>& step = plan.ranks[1].step;
  step.insert(step.end(), {Run{{JobKind::reduce_gradients, 5}, 1}, Run{{JobKind::weight, 4, 3}},
                           Await{2}, Run{{JobKind::measure_gradient}, 2}});
  const auto awaited = [&](int rank, size_t instruction) {
    const std::string told = describe_stall(plan, rank, instruction, "9 s");
    return told.substr(told.find("for ") + 4);
  };

  reduce_over({.dp = 3, .tp = 2, .pp = 2});
  CHECK(awaited(9, 1) == "4F2 from rank 3");
  CHECK(awaited(9, 2) == "the collectives of job 5F2 with rank 8");
  CHECK(awaited(9, 8) == "the collectives of job reduce 5 with ranks 7, 11");
  CHECK(awaited(9, 9) == "the gradient norm from rank 3");
  reduce_over({.dp = 128, .tp = 8, .pp = 2});
  CHECK(awaited(1024, 8) == "the collectives of job reduce 5 with 127 ranks between 1032 and 2040");
}

TEST_CASE("a fingerprint sees a change at any depth of a plan") {
  const auto after = [](auto change) {
    Plan plan = two_ranks();
    change(plan, std::get<Launch>(plan.ranks[1].bodies[0].actions[0]));
    return Fingerprint().add(plan).value();
  };
  const uint64_t same = after([](Plan&, Launch&) {});
  CHECK(same == Fingerprint().add(two_ranks()).value());
  CHECK(same != after([](Plan&, Launch& launch) { launch.kernel.operation = kernel::fill(2); }));
  CHECK(same != after([](Plan&, Launch& launch) { launch.operands[0].offset = 256; }));
  CHECK(same != after([](Plan& plan, Launch&) { plan.ranks[0].variables.emplace_back(); }));
  CHECK(same != after([](Plan& plan, Launch&) { std::swap(plan.ranks[0], plan.ranks[1]); }));
}

}  // namespace
}  // namespace ppl

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "kernels/map.h"
#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/cuda/splits.h"
#include "runtime/devices/cuda/stream.h"
#include "runtime/execute/captures.h"
#include "runtime/links/topology.h"
#include "support/error.h"
#include "tests/catch.h"
#include "tests/cuda/standin/machine.h"

namespace ppl {
namespace {

using testing::contains;

TEST_CASE("GPUs are found, with a reserve taken from their memory") {
  const Gpus gpus = find_gpus();
  REQUIRE(gpus.count == 4);
  CHECK(gpus.memory_bytes == int64_t{79} << 30);
  CHECK(std::set(gpus.ids.begin(), gpus.ids.end()).size() == 4);
}

TEST_CASE("a device serves any thread, whichever GPU is current there") {
  const auto device = make_cuda_device(1);
  const auto other = make_cuda_device(2);
  const auto arena = device->allocate(300);
  const auto pinned = other->allocate_host(300);
  const auto event = device->make_event();
  const auto stream = device->make_stream(Purpose::compute);
  CHECK(event->reached());

  std::fill_n(pinned->base(), 300, std::byte{1});
  std::jthread([&] {
    stream->copy(pinned->base(), arena->base(), 300);
    stream->record(*event);
  }).join();
  other->make_event();
  stream->synchronize();
  CHECK(event->reached());
  CHECK(std::count(pinned->base(), pinned->base() + 300, std::byte{0}) == 300);
}

TEST_CASE("communication goes ahead of compute") {
  const auto device = make_cuda_device(0);
  const auto priority = [&](Purpose purpose) {
    const auto stream = device->make_stream(purpose);
    cudaStream_t handle = static_cast<cuda::CudaStream&>(*stream).handle();
    return standin::Machine::Lock()->stream(handle, "the test").priority;
  };
  CHECK(priority(Purpose::communication) < priority(Purpose::compute));
}

TEST_CASE("an arena that doesn't fit is refused, with what is free") {
  const auto device = make_cuda_device(2);
  const auto taken = device->allocate(1000);
  CHECK_THROWS_AS(device->allocate(int64_t{80} << 30), RunError);
  CHECK_THROWS_WITH(device->allocate(int64_t{80} << 30),
                    "GPU 2: can't take an arena of 85899345920 bytes: 85899344920 of 85899345920 "
                    "are free");
  CHECK_THROWS_WITH(device->allocate_host(int64_t{81} << 30), contains("can't pin"));
}

TEST_CASE("peer access can be asked for twice, and where there is no link") {
  enable_peer_access(3);
  enable_peer_access(3);
  CHECK(cudaGetLastError() == cudaSuccess);
  const standin::Machine::Lock machine;
  CHECK(machine->gpus[0].peers == 0b10);
  CHECK(machine->gpus[1].peers == 0b01);
  CHECK(machine->gpus[2].peers == 0);
}

// Of a plan that has a collective over each axis, and sends to the next rank and the one before.
Topology topology_on(Mesh mesh) {
  Body body;
  for (const MeshAxis axis : {mesh.tensor_axis(), mesh.data_axis(), mesh.pipeline_axis()}) {
    if (axis.size > 1) body.actions.emplace_back(Start{Collective{.over = axis}});
  }
  Plan plan{.mesh = mesh, .ranks = std::vector(mesh.pp, RankPlan{.bodies = {body}})};
  for (int rank = 1; rank < mesh.pp; ++rank) {
    plan.ranks[rank - 1].step.emplace_back(Start{Transfer{.peer = rank}});
    plan.ranks[rank].step.emplace_back(Start{Transfer{.peer = rank - 1}});
  }
  return topology_of(plan);
}

TEST_CASE("a group's blocks follow from its axis, whatever pp is") {
  using Blocks = std::vector<int>;
  const auto blocks_of_rank_0 = [](Mesh mesh) {
    const Topology topology = topology_on(mesh);
    Blocks blocks;
    for (size_t group = 0; group < topology.groups.size(); ++group) {
      if (topology.groups[group][0] == 0) blocks.push_back(topology.blocks[group]);
    }
    return blocks;
  };
  CHECK(blocks_of_rank_0({.dp = 2}) == Blocks{16});
  CHECK(blocks_of_rank_0({.tp = 2}) == Blocks{24});
  CHECK(blocks_of_rank_0({.pp = 2}) == Blocks{1});
  CHECK(blocks_of_rank_0({.dp = 2, .pp = 2}) == Blocks{1, 16, 1});
  CHECK(blocks_of_rank_0({.dp = 2, .tp = 8}) == Blocks{1, 24, 4});
  CHECK(blocks_of_rank_0({.dp = 2, .tp = 8, .pp = 2}) == Blocks{1, 24, 4, 1});
}

TEST_CASE("only links between nodes keep a thread of NCCL's busy") {
  CHECK(most_network_links(topology_on({.dp = 2, .tp = 2, .pp = 2}), 8) == 0);
  CHECK(most_network_links(topology_on({.dp = 16}), 8) == 1);
  CHECK(most_network_links(topology_on({.pp = 16}), 8) == 2);
  CHECK(most_network_links(topology_on({.dp = 4, .tp = 8, .pp = 4}), 8) == 5);
}

// Captures a step with a run for each address, of a body with a kernel for each letter: `s` is
// small, `L` large, and `d` has dropout. A `|` is a wait.
std::vector<std::vector<Capture>> captures_of(std::string_view letters,
                                              const std::vector<int64_t>& addresses) {
  RankPlan program{.bodies = {{}}};
  for (const char letter : letters) {
    kernel::Map map = kernel::fill(1);
    map.mask.rate = letter == 'd' ? 0.5 : 0;
    const Tensor tensor = Tensor::dense(DType::f32, {letter == 'L' ? 1 << 30 : 16});
    const Launch launch{{map, {tensor}}, {{.slot = 0}}};
    program.bodies[0].actions.push_back(letter == '|' ? Action(Await{}) : Action(launch));
  }
  const auto end = static_cast<int32_t>(letters.size());
  for (const int64_t at : addresses) program.step.emplace_back(Run{.slots = {at}, .end = end});
  const auto device = make_cuda_device(0);
  const auto stream = device->make_stream(Purpose::compute);
  return capture_jobs(program, false, *device, *stream,
                      [](const Run& /*job*/, int64_t /*action*/) {});
}

TEST_CASE("a capture holds short kernels, and neither a wait nor dropout") {
  const auto stretches = [](std::string_view letters) {
    const auto captures = captures_of(letters, {0});
    std::string text;
    for (const Capture& each : captures[0]) text += fmt::format("{}..{} ", each.first, each.end);
    return text;
  };
  CHECK(stretches("sssss") == "0..5 ");
  CHECK(stretches("ssss|sss|ssssdssss") == "0..4 9..13 14..18 ");
  CHECK(stretches("ssLs|ssss") == "5..9 ");
}

TEST_CASE("runs share a capture only if their addresses are the same, and captures are bounded") {
  const auto captures = captures_of("ssss", {0, 256, 0});
  CHECK(captures[0][0].routine == captures[2][0].routine);
  CHECK(captures[0][0].routine != captures[1][0].routine);

  const auto many = captures_of(std::string(3000, 's'), {0, 256, 512, 0});
  CHECK(many[2].empty());
  CHECK(many[3].size() == 1);
}

// Pipelines that are rings, with traffic both ways, and a group across them at each stage.
Topology rings(int length, int count) {
  Topology topology{length * count, {}, {std::vector<int>(length * count)}};
  std::iota(topology.groups[0].begin(), topology.groups[0].end(), 0);
  topology.groups.resize(1 + length);
  for (int rank = 0; rank < topology.ranks; ++rank) {
    const int next = rank - rank % length + (rank + 1) % length;
    topology.routes.insert(topology.routes.end(), {{rank, next}, {next, rank}});
    topology.groups[1 + rank % length].push_back(rank);
  }
  std::ranges::sort(topology.routes);
  return topology;
}

TEST_CASE("each link is made in one split, with its members in order") {
  const Topology topology = rings(5, 3);
  std::vector<std::vector<int>> expected = topology.groups;
  expected[0].clear();
  for (const auto& [from, to] : topology.routes) expected.push_back({from, to});

  std::vector<std::vector<int>> links(expected.size());
  std::set<std::pair<int, size_t>> splits_of_links;
  for (int rank = 0; rank < topology.ranks; ++rank) {
    const std::vector<cuda::Share> shares = cuda::plan_splits(topology, rank);
    for (size_t split = 0; split < shares.size(); ++split) {
      const auto [link, place] = shares[split];
      if (link == cuda::Share::none) continue;
      links[link].resize(expected[link].size(), -1);
      links[link].at(place) = rank;
      splits_of_links.emplace(link, split);
    }
  }
  CHECK(links == expected);
  CHECK(splits_of_links.size() == links.size() - 1);
}

TEST_CASE("a rank with five links takes part in five splits, among 16,384 ranks") {
  CHECK(cuda::plan_splits(rings(16, 1024), 77).size() == 5);
}

}  // namespace
}  // namespace ppl

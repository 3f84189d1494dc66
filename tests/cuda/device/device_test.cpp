#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "runtime/devices/cuda/gpus.h"
#include "runtime/devices/cuda/splits.h"
#include "runtime/devices/cuda/stream.h"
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
  CHECK(gpus.memory_bytes == int64_t{76} << 30);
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

TEST_CASE("a group is light unless it is one of tp or dp") {
  using Groups = std::vector<std::vector<int>>;
  const auto light_groups = [](Mesh mesh) {
    Body body;
    for (const MeshAxis axis : {mesh.tensor_axis(), mesh.data_axis(), mesh.pipeline_axis()}) {
      if (axis.size > 1) body.actions.emplace_back(Start{Collective{.over = axis}});
    }
    const Topology topology =
        topology_of({.mesh = mesh, .ranks = std::vector(mesh.pp, RankPlan{.bodies = {body}})});
    Groups groups;
    for (const int group : topology.light_groups) groups.push_back(topology.groups[group]);
    return groups;
  };
  CHECK(light_groups({.dp = 2}).empty());
  CHECK(light_groups({.tp = 2}).empty());
  CHECK(light_groups({.pp = 2}) == Groups{{0, 1}});
  CHECK(light_groups({.dp = 2, .tp = 2}) == Groups{{0, 1, 2, 3}});
  CHECK(light_groups({.dp = 2, .pp = 2}) == Groups{{0, 1, 2, 3}, {0, 2}, {1, 3}});
  CHECK(light_groups({.dp = 2, .tp = 2, .pp = 2}).size() == 1 + 4);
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

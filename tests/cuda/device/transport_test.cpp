// Every call of a transport between GPUs. These tests run on the stand-in and on real GPUs alike.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <stdexcept>

#include "runtime/devices/cuda/gpus.h"
#include "runtime/links/local_transport.h"
#include "runtime/processes/processes.h"
#include "support/barrier.h"
#include "tests/catch.h"

namespace ppl {
namespace {

// A ring with traffic both ways; everybody, twice; and the even ranks and the odd ones.
Topology topology_of(int ranks) {
  Topology topology{ranks, {}, std::vector<std::vector<int>>(4), {1, 16, 4, 4}};
  for (int rank = 0; rank < ranks; ++rank) {
    for (const int group : {0, 1, 2 + rank % 2}) topology.groups[group].push_back(rank);
    for (int peer = 0; peer < ranks; ++peer) {
      if ((rank + 1) % ranks == peer || (peer + 1) % ranks == rank) {
        topology.routes.emplace_back(rank, peer);
      }
    }
  }
  return topology;
}

// What a rank starts with. Sums of these are exact in bf16 too, so they have no order.
float value_of(int rank, int64_t index) { return static_cast<float>((index * 7 + rank) % 61 - 30); }

// Takes all its memory before any rank communicates, as a trainer does.
class Rank {
 public:
  Rank(Device& device, int rank, int ranks, int64_t count)
      : rank_(rank),
        topology_(topology_of(ranks)),
        count_(count),
        half_bytes_(ranks * count * size_of(DType::f32)),
        arena_(device.allocate(2 * half_bytes_)),
        host_(device.allocate_host(half_bytes_)),
        event_(device.make_event()),
        first_(device.make_stream(Purpose::compute)),
        second_(device.make_stream(Purpose::communication)) {}

  // A line for each call whose result was wrong.
  std::string try_all(Transport& transport) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      dtype_ = dtype;
      for (const auto& [from, to] : topology_.routes) try_route(transport, from, to);
      for (const int group : {0, 1, 2 + rank_ % 2}) {
        for (const bool in_place : {false, true}) try_group(transport, group, in_place);
      }
      try_two_streams(transport);
    }
    return wrong_;
  }

 private:
  std::byte* input(int64_t index = 0) const { return arena_->base() + index * size_of(dtype_); }
  std::byte* output() const { return arena_->base() + half_bytes_; }

  void upload() {
    for (int64_t i = 0; i < topology_.ranks * count_; ++i) {
      const float value = value_of(rank_, i);
      if (dtype_ == DType::f32) reinterpret_cast<float*>(host_->base())[i] = value;
      if (dtype_ == DType::bf16) reinterpret_cast<Bf16*>(host_->base())[i] = narrow(value);
    }
    first_->copy(input(), host_->base(), half_bytes_);
    first_->clear(output(), half_bytes_);
  }

  template <typename Expected>
  void expect(const std::string& call, const std::byte* result, int64_t count, Expected expected) {
    first_->copy(host_->base(), result, count * size_of(dtype_));
    first_->synchronize();
    for (int64_t i = 0; i < count; ++i) {
      const float found = dtype_ == DType::f32 ? reinterpret_cast<float*>(host_->base())[i]
                                               : widen(reinterpret_cast<Bf16*>(host_->base())[i]);
      if (found == expected(i)) continue;
      wrong_ += fmt::format("{} in {}, on rank {}: element {} is {}, not {}\n", call,
                            name_of(dtype_), rank_, i, found, expected(i));
      return;
    }
  }

  float sum_of(int group, int64_t index) const {
    float sum = 0;
    for (const int member : topology_.groups[group]) sum += value_of(member, index);
    return sum;
  }

  void try_route(Transport& transport, int from, int to) {
    if (rank_ != from && rank_ != to) return;
    upload();
    if (rank_ == from) {
      transport.send(*first_, to, input(), count_ * size_of(dtype_));
      return first_->synchronize();
    }
    transport.receive(*first_, from, output(), count_ * size_of(dtype_));
    expect("a transfer", output(), count_, [&](int64_t i) { return value_of(from, i); });
  }

  void try_group(Transport& transport, int group, bool in_place) {
    const std::vector<int>& members = topology_.groups[group];
    const int64_t own = (std::ranges::find(members, rank_) - members.begin()) * count_;
    const std::string where = fmt::format(" over group {}{}", group, in_place ? " in place" : "");
    std::byte* whole = in_place ? input() : output();
    std::byte* part = in_place ? input(own) : output();

    upload();
    transport.collective(Collective::Kind::all_gather, *first_, group, input(own), whole, count_,
                         dtype_);
    expect("all_gather" + where, whole, std::ssize(members) * count_,
           [&](int64_t i) { return value_of(members[i / count_], i); });
    upload();
    transport.collective(Collective::Kind::reduce_scatter, *first_, group, input(), part, count_,
                         dtype_);
    expect("reduce_scatter" + where, part, count_,
           [&](int64_t i) { return sum_of(group, own + i); });
    upload();
    transport.collective(Collective::Kind::all_reduce, *first_, group, input(), whole, count_,
                         dtype_);
    expect("all_reduce" + where, whole, count_, [&](int64_t i) { return sum_of(group, i); });
  }

  // Only the group's own order makes the second call follow the first.
  void try_two_streams(Transport& transport) {
    upload();
    transport.collective(Collective::Kind::all_reduce, *first_, 1, input(), input(), count_,
                         dtype_);
    transport.collective(Collective::Kind::all_gather, *second_, 1, input(), output(), count_,
                         dtype_);
    second_->record(*event_);
    first_->wait(*event_);
    expect("two calls on two streams", output(), topology_.ranks * count_,
           [&](int64_t i) { return sum_of(1, i % count_); });
  }

  int rank_;
  Topology topology_;
  int64_t count_;
  int64_t half_bytes_;
  DType dtype_ = DType::f32;
  std::string wrong_;
  std::unique_ptr<Arena> arena_;
  std::unique_ptr<Arena> host_;
  std::unique_ptr<Event> event_;
  std::unique_ptr<Stream> first_;
  std::unique_ptr<Stream> second_;
};

void check_none(const std::string& wrong) {
  INFO(wrong);
  CHECK(wrong.empty());
}

int count_gpus() {
  const Gpus gpus = find_gpus();
  REQUIRE(gpus.missing.empty());
  return gpus.count;
}

// Ranks that are threads. They use NCCL if each has a GPU.
void try_threads(int ranks, int gpus, int64_t count) {
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<std::unique_ptr<Transport>> transports(ranks);
  std::vector<Rank> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    all.emplace_back(*devices.emplace_back(make_cuda_device(rank % gpus)), rank, ranks, count);
  }
  if (gpus < ranks) {
    enable_peer_access(gpus);
    transports = connect_locally(devices, topology_of(ranks));
  }
  Barrier threads(ranks);
  const std::vector id = gpus < ranks ? std::vector<std::byte>() : make_nccl_id();

  std::vector<std::future<std::string>> results(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    results[rank] = std::async(std::launch::async, [&, rank] {
      std::unique_ptr<Transport>& own = transports[rank];
      if (!own) own = connect_nccl(*devices[rank], id, rank, topology_of(ranks), threads);
      return all[rank].try_all(*own);
    });
  }
  for (auto& result : results) check_none(result.get());
}

// This process is one rank, as torchrun's variables say.
void try_process(int64_t count) {
  const std::optional<Launcher> launcher = find_launcher();
  const char* folder = std::getenv("PPL_TEST_RENDEZVOUS");
  if (!launcher || !folder) throw std::logic_error("test_processes.py starts this test");
  const auto device = make_cuda_device(launcher->local_rank % count_gpus());
  Rank rank(*device, launcher->rank, launcher->processes, count);

  Processes processes(*launcher, folder, 60);
  const std::vector made = launcher->rank == 0 ? make_nccl_id() : std::vector<std::byte>();
  const std::string id =
      processes.broadcast("the id", {reinterpret_cast<const char*>(made.data()), made.size()});
  Barrier alone(1);
  const auto transport = connect_nccl(*device, std::as_bytes(std::span(id)), launcher->rank,
                                      topology_of(launcher->processes), alone);
  check_none(rank.try_all(*transport));
  processes.leave();
}

// In fp32 it is over 32 MiB, far more than NCCL buffers.
constexpr int64_t large = (int64_t{1} << 23) + 1001;

TEST_CASE("ranks that share a GPU exchange and add", "[one_gpu]") {
  REQUIRE(count_gpus() > 0);
  for (const int64_t count : {1, 1001}) try_threads(3, 1, count);
}

TEST_CASE("ranks that share two GPUs exchange and add", "[several_gpus]") {
  REQUIRE(count_gpus() > 1);
  for (const int64_t count : {1, 1001}) try_threads(4, 2, count);
}

TEST_CASE("threads exchange and add through NCCL", "[several_gpus]") {
  const int gpus = std::min(count_gpus(), 4);
  REQUIRE(gpus > 1);
  for (const int64_t count : {1, 1001}) try_threads(gpus, gpus, count);
}

TEST_CASE("processes exchange and add through NCCL", "[.][small_messages]") { try_process(1001); }

TEST_CASE("processes exchange large messages through NCCL", "[.][large_messages]") {
  try_process(large);
}

}  // namespace
}  // namespace ppl

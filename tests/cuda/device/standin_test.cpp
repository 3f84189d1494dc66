// The stand-in is worth only what it reports. Each test breaks one rule, in a process of its own.

#include "tests/cuda/standin/standin.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "kernels/map.h"
#include "runtime/devices/cuda/gpus.h"
#include "support/barrier.h"
#include "tests/catch.h"
#include "tests/cuda/standin/nccl_setup.h"
#include "tests/cuda/standin/settings.h"

namespace ppl {
namespace {

using testing::contains;

// What the stand-in says of `misdeed`: nothing, if it lets it pass.
std::string verdict(const std::function<void()>& misdeed) {
  std::array<int, 2> pipe_ends{};
  REQUIRE(pipe(pipe_ends.data()) == 0);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    dup2(pipe_ends[1], STDERR_FILENO);
    alarm(60);  // A missed deadlock must not hang the test.
    find_gpus();
    misdeed();
    std::_Exit(0);
  }
  close(pipe_ends[1]);
  std::string said;
  for (char letter = 0; read(pipe_ends[0], &letter, 1) == 1;) said += letter;
  close(pipe_ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  CHECK(WEXITSTATUS(status) == (said.empty() ? 0 : standin::violation_status));
  return said;
}

struct Rank {
  explicit Rank(int gpu = 0) : device(make_cuda_device(gpu)) {}

  void fill(Stream& stream, int64_t step = 1) const {
    stream.launch(*routine, std::array{bytes}, nullptr, {.step = step});
  }

  std::unique_ptr<Device> device;
  std::unique_ptr<Arena> arena = device->allocate(1024);
  std::unique_ptr<Arena> pinned = device->allocate_host(1024);
  std::byte* bytes = arena->base();
  std::unique_ptr<Routine> routine =
      device->prepare({kernel::fill(1), {Tensor::dense(DType::f32, {16})}}, std::array{256});
  std::unique_ptr<Event> event = device->make_event();
  std::unique_ptr<Stream> first = device->make_stream(Purpose::compute);
  std::unique_ptr<Stream> second = device->make_stream(Purpose::communication);
};

void on_two_ranks(const std::function<void(Rank&, Transport&, int peer)>& action) {
  const std::vector<std::byte> id = make_nccl_id();
  Barrier threads(2);
  const auto run = [&](int index) {
    Rank rank(index);
    const auto transport = connect_nccl(*rank.device, id, index,
                                        {2, {{0, 1}, {1, 0}}, {{0, 1}, {0, 1}}, {1, 1}}, threads);
    action(rank, *transport, 1 - index);
    rank.first->synchronize();
    rank.second->synchronize();
  };
  const std::jthread other(run, 1);
  run(0);
}

TEST_CASE("a read that nothing orders after a kernel's write is a race") {
  const auto read_after_write = [](bool waits, int64_t offset) {
    return verdict([&] {
      const Rank rank;
      rank.first->begin("5F3");
      rank.fill(*rank.first);
      rank.first->end();
      rank.first->record(*rank.event);
      if (waits) rank.second->wait(*rank.event);
      rank.second->copy(rank.pinned->base(), rank.bytes + offset, 4);
    });
  };
  CHECK_THAT(read_after_write(false, 60), contains("a race") && contains("Map of 5F3"));
  CHECK(read_after_write(true, 60).empty());
  CHECK(read_after_write(false, 64).empty());
}

TEST_CASE("a wait binds to the record before it, and not to a later one") {
  CHECK_THAT(verdict([] {
               const Rank rank;
               rank.second->wait(*rank.event);
               rank.fill(*rank.first);
               rank.first->record(*rank.event);
               rank.fill(*rank.second);
             }),
             contains("a race"));
}

TEST_CASE("ranks that both send first are a deadlock, even on streams of their own") {
  const auto cross = [](bool both_send_first) {
    return verdict([&] {
      on_two_ranks([&](Rank& rank, Transport& transport, int peer) {
        const bool sends_first = both_send_first || peer == 1;
        if (sends_first) transport.send(*rank.first, peer, rank.bytes, 8);
        transport.receive(*rank.second, peer, rank.bytes + 8, 8);
        if (!sends_first) transport.send(*rank.first, peer, rank.bytes, 8);
      });
    });
  };
  CHECK_THAT(cross(true), contains("a deadlock") && contains(": ncclSend with GPU 0") &&
                              contains(": ncclSend with GPU 1"));
  CHECK(cross(false).empty());
}

TEST_CASE("ranks that each wait for what the other never sends are a deadlock") {
  CHECK_THAT(verdict([] {
               on_two_ranks([](Rank& rank, Transport& transport, int peer) {
                 transport.receive(*rank.first, peer, rank.bytes, 8);
               });
             }),
             contains("a deadlock"));
}

void sum(Transport& transport, Stream& stream, int group, std::byte* bytes) {
  transport.collective(Collective::Kind::all_reduce, stream, group, bytes, bytes, 1, DType::f32);
}

// The second call of group 0 starts only when the first has ended, and group 1's only after that.
TEST_CASE("a call waits for the GPU's earlier calls of other communicators") {
  const auto cross = [](bool in_one_order) {
    return verdict([&] {
      on_two_ranks([&](Rank& rank, Transport& transport, int peer) {
        const bool group_1_is_last = in_one_order || peer == 1;
        if (!group_1_is_last) sum(transport, *rank.second, 1, rank.bytes + 8);
        if (!group_1_is_last) rank.second->record(*rank.event);
        rank.first->wait(*rank.event);
        for (int call = 0; call < 2; ++call) sum(transport, *rank.first, 0, rank.bytes);
        if (group_1_is_last) sum(transport, *rank.second, 1, rank.bytes + 8);
      });
    });
  };
  CHECK_THAT(cross(false), contains("a deadlock"));
  CHECK(cross(true).empty());
}

TEST_CASE("calls that are queued ahead of another communicator's are counted") {
  enum class Between : uint8_t { nothing, kernels, a_wait };
  const auto queue_three = [](Between between) {
    return verdict([&] {
      standin::settings().most_queued = 2;
      on_two_ranks([&](Rank& rank, Transport& transport, int /*peer*/) {
        for (int call = 0; call < 3; ++call) {
          if (between == Between::kernels) rank.fill(*rank.first);
          sum(transport, *rank.second, 0, rank.bytes + 64);
        }
        rank.second->record(*rank.event);
        if (between == Between::a_wait) rank.first->wait(*rank.event);
        sum(transport, *rank.first, 1, rank.bytes);
      });
    });
  };
  CHECK_THAT(queue_three(Between::nothing), contains("waits behind 3 queued calls"));
  CHECK(queue_three(Between::kernels).empty());
  CHECK(queue_three(Between::a_wait).empty());
}

TEST_CASE("a communicator that starts a thread for each call is refused") {
  CHECK_THAT(verdict([] {
               unsetenv("NCCL_COMM_BLOCKING");
               ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
               config.blocking = 0;
               const standin::NcclSetup setup(&config);
             }),
             contains("starts a thread for every call"));
}

TEST_CASE("a capture runs nothing until it is launched, and then each time") {
  const Rank rank;
  const auto first_float = [&] {
    rank.first->copy(rank.pinned->base(), rank.bytes, 4);
    rank.first->clear(rank.bytes, 4);
    rank.first->synchronize();
    return *reinterpret_cast<float*>(rank.pinned->base());
  };
  rank.fill(*rank.first);
  first_float();
  const auto graph = rank.device->capture(*rank.first, [&] { rank.fill(*rank.first); });
  CHECK(first_float() == 0);
  for (int launch = 0; launch < 2; ++launch) {
    rank.first->launch(*graph, {}, nullptr, {});
    CHECK(first_float() == 1);
  }
}

TEST_CASE("capture's rules are enforced") {
  const auto captured = [](const auto& action) {
    return verdict([&] {
      const Rank rank;
      rank.device->capture(*rank.first, [&] { action(rank); });
    });
  };
  CHECK_THAT(captured([](const Rank& rank) { rank.first->synchronize(); }),
             contains("cudaStreamSynchronize uses a stream that is being captured"));
  CHECK_THAT(captured([](const Rank& rank) { rank.first->record(*rank.event); }),
             contains("cudaEventRecord uses a stream that is being captured"));
  CHECK_THAT(captured([](const Rank& rank) { rank.device->allocate(8); }),
             contains("cudaMalloc during a capture"));
  CHECK_THAT(
      captured([](const Rank& rank) { rank.first->copy(rank.bytes, rank.pinned->base(), 8); }),
      contains("from the host is captured"));
  CHECK_THAT(verdict([] {
               on_two_ranks([](Rank& rank, Transport& transport, int /*peer*/) {
                 rank.device->capture(*rank.first,
                                      [&] { sum(transport, *rank.first, 0, rank.bytes); });
               });
             }),
             contains("ncclAllReduce uses a stream that is being captured"));
  CHECK_THAT(verdict([] {
               const Rank rank;
               const auto graph =
                   rank.device->capture(*rank.first, [&] { rank.fill(*rank.first); });
               rank.first->launch(*graph, {}, nullptr, {});
               rank.fill(*rank.second);
             }),
             contains("a race"));
}

TEST_CASE("NCCL's rules are enforced") {
  const auto on_both = [](const auto& action) { return verdict([&] { on_two_ranks(action); }); };
  CHECK_THAT(on_both([](Rank& rank, Transport& transport, int peer) {
               transport.collective(Collective::Kind::all_reduce, *rank.first, 0, rank.bytes,
                                    rank.bytes, 1 + peer, DType::f32);
             }),
             contains("meets an all-reduce of"));
  CHECK_THAT(on_both([](Rank& rank, Transport& transport, int /*peer*/) {
               transport.collective(Collective::Kind::all_gather, *rank.first, 0, rank.bytes,
                                    rank.bytes, 1, DType::f32);
             }),
             contains("is not in place"));
  CHECK_THAT(on_both([](Rank& rank, Transport& transport, int peer) {
               if (peer == 0) return;
               transport.send(*rank.first, peer, rank.bytes, 8);
               transport.send(*rank.second, peer, rank.bytes, 8);
             }),
             contains("a communicator that another stream is using"));
  CHECK_THAT(on_both([](Rank& rank, Transport& transport, int peer) {
               if (peer == 0) return;
               transport.send(*rank.first, peer, rank.bytes, 8);
               rank.device->allocate(8);
             }),
             contains("cudaMalloc on GPU 0, whose communication is in flight"));
}

TEST_CASE("the runtime's rules are enforced") {
  const auto on_one = [](const auto& action) { return verdict([&] { action(Rank()); }); };
  CHECK_THAT(on_one([](const Rank& rank) { cudaMemsetAsync(rank.bytes, 0, 8, nullptr); }),
             contains("stream 0"));
  CHECK_THAT(on_one([](const Rank& rank) {
               rank.first->copy(rank.bytes, std::array<std::byte, 8>().data(), 8);
             }),
             contains("pageable"));
  CHECK_THAT(on_one([](const Rank& rank) { rank.first->clear(rank.bytes + 1020, 8); }),
             contains("past the end"));
  CHECK_THAT(on_one([](const Rank& rank) { Rank(1).first->clear(rank.bytes, 8); }),
             contains("memory that is elsewhere"));
  CHECK_THAT(on_one([](const Rank& rank) { Rank(1).first->record(*rank.event); }),
             contains("an event of GPU 0 is recorded on GPU 1"));
  CHECK_THAT(on_one([](const Rank& rank) {
               rank.first->copy(rank.bytes, rank.pinned->base(), 8);
               rank.pinned->base()[7] = std::byte{1};
             }),
             contains("the host changed pinned memory"));
}

TEST_CASE("a step waits at most once, and allocates nothing") {
  const auto three_steps = [](const auto& in_each) {
    return verdict([&] {
      const Rank rank;
      for (int64_t step = 1; step <= 3; ++step) {
        rank.fill(*rank.first, step);
        in_each(rank);
        rank.fill(*rank.first, step);
        rank.first->synchronize();
      }
    });
  };
  CHECK(three_steps([](const Rank& /*rank*/) {}).empty());
  CHECK_THAT(three_steps([](const Rank& rank) { rank.first->synchronize(); }),
             contains("the host waits 2 times in step 2"));
  CHECK_THAT(three_steps([](const Rank& rank) { rank.device->make_event(); }),
             contains("cudaEventCreate in step 2"));
}

}  // namespace
}  // namespace ppl

// One set of checks, for ranks that are threads and for ranks that mpirun starts.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

#include "runtime/devices/cpu/device.h"
#include "runtime/devices/rank_threads.h"
#include "runtime/links/local_transport.h"
#include "runtime/links/mpi/links.h"
#include "runtime/processes/launcher.h"
#include "tests/catch.h"

namespace ppl {
namespace {

using Bytes = std::vector<std::byte>;

// Groups overlap, one is listed twice, and one has a single member.
Topology four_ranks() {
  return {.ranks = 4,
          .routes = {{0, 1}, {1, 0}, {2, 3}, {3, 2}},
          .groups = {{0, 1, 2, 3}, {0, 2}, {1, 3}, {1, 2, 3}, {1, 3}, {2}}};
}

// Sizes differ widely, so a sum in another order or at another precision has other bits.
float value_of(int rank, int64_t index, DType dtype) {
  uint64_t word = (index * 4 + rank + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ word >> 29) * 0xbf58476d1ce4e5b9;
  const auto value = static_cast<float>(static_cast<int32_t>(word >> 32)) /
                     static_cast<float>(1 << (word >> 20 & 7));
  return dtype == DType::f32 ? value : widen(narrow(value));
}

void append(Bytes& bytes, float value, DType dtype) {
  const Bf16 half = narrow(value);
  bytes.resize(bytes.size() + size_of(dtype));
  std::memcpy(&bytes[bytes.size() - size_of(dtype)],
              dtype == DType::f32 ? static_cast<const void*>(&value) : &half, size_of(dtype));
}

Bytes joined(const std::vector<int>& ranks, int64_t count, DType dtype) {
  Bytes bytes;
  for (const int rank : ranks) {
    for (int64_t i = 0; i < count; ++i) append(bytes, value_of(rank, i, dtype), dtype);
  }
  return bytes;
}

Bytes summed(const std::vector<int>& ranks, int64_t first, int64_t count, DType dtype) {
  Bytes bytes;
  for (int64_t i = first; i < first + count; ++i) {
    float sum = 0;
    for (const int rank : ranks) sum += value_of(rank, i, dtype);
    append(bytes, sum, dtype);
  }
  return bytes;
}

// One rank's side. Catch2's assertions are not for threads, so it collects its failures.
class Checker {
 public:
  Checker(int rank, Device& device, Transport& transport)
      : rank_(rank),
        transport_(transport),
        first_(device.make_stream(Purpose::compute)),
        second_(device.make_stream(Purpose::communication)) {}

  std::string run() {
    cross_messages();
    for (int group = 0; group < std::ssize(topology_.groups); ++group) {
      if (std::ranges::count(topology_.groups[group], rank_) == 0) continue;
      for (const DType dtype : {DType::f32, DType::bf16}) {
        for (const bool in_place : {false, true}) {
          // Fewer elements than members, and parts that are uneven.
          for (const int64_t count : {1, 2, 1031}) collectives(group, count, dtype, in_place);
        }
      }
    }
    // Several pieces, of which the last is short. In all_reduce only one member has that one.
    if (rank_ > 0) collectives(3, 3 * 43'648 + 1, DType::f32, true);
    collectives(0, 70'001, DType::bf16, false);
    two_streams();
    transport_.check();
    return failures_;
  }

 private:
  // Makes one rank's stream late, so that a peer that didn't wait for it would read stale bytes.
  void delay(Stream& stream, int rank) const {
    if (rank_ != rank) return;
    enqueue(stream, HostTask([] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }));
  }

  void expect(const Bytes& found, const Bytes& expected, const std::string& what) {
    if (found != expected) failures_ += fmt::format("rank {}: {}\n", rank_, what);
  }

  // The stream itself writes the input just before the call, and wipes it just after.
  template <typename Call>
  Bytes result_of(const Bytes& input, int64_t output_bytes, bool in_place, int64_t place,
                  Call call) {
    const int64_t input_bytes = std::ssize(input);
    Bytes memory(input_bytes + output_bytes, std::byte{0xff});
    std::byte* from = memory.data();
    std::byte* to = in_place ? from : from + input_bytes;
    if (in_place && input_bytes < output_bytes) from += place * input_bytes;
    if (in_place && input_bytes > output_bytes) to += place * output_bytes;

    Bytes result(output_bytes);
    delay(*first_, 2);
    first_->copy(from, input.data(), input_bytes);
    call(from, to);
    first_->copy(result.data(), to, output_bytes);
    first_->clear(memory.data(), std::ssize(memory));
    first_->synchronize();
    return result;
  }

  void collectives(int group, int64_t count, DType dtype, bool in_place) {
    const std::vector<int>& ranks = topology_.groups[group];
    const int64_t members = std::ssize(ranks);
    const int64_t place = std::ranges::find(ranks, rank_) - ranks.begin();
    const auto check = [&](Collective::Kind kind, int64_t inputs, const Bytes& expected) {
      const auto issue = [&](const std::byte* from, std::byte* to) {
        transport_.collective(kind, *first_, group, from, to, count, dtype);
      };
      expect(
          result_of(joined({rank_}, inputs, dtype), std::ssize(expected), in_place, place, issue),
          expected,
          fmt::format("{} of {} {} in group {}{}", name_of(kind), count, name_of(dtype), group,
                      in_place ? ", in place" : ""));
    };
    check(Collective::Kind::all_gather, count, joined(ranks, count, dtype));
    check(Collective::Kind::all_reduce, count, summed(ranks, 0, count, dtype));
    check(Collective::Kind::reduce_scatter, members * count,
          summed(ranks, place * count, count, dtype));
  }

  // The second call reads what the first wrote, with no event between their streams.
  void two_streams() {
    constexpr int64_t count = 16;
    const Bytes own = joined({rank_}, count, DType::f32);
    Bytes sum(own.size());
    Bytes sums(4 * own.size());
    delay(*first_, 1);
    transport_.collective(Collective::Kind::all_reduce, *first_, 0, own.data(), sum.data(), count,
                          DType::f32);
    transport_.collective(Collective::Kind::all_gather, *second_, 0, sum.data(), sums.data(), count,
                          DType::f32);
    second_->synchronize();
    first_->synchronize();
    const Bytes part = summed(topology_.groups[0], 0, count, DType::f32);
    Bytes expected;
    for (int i = 0; i < 4; ++i) expected.insert(expected.end(), part.begin(), part.end());
    expect(sums, expected, "calls on two streams");
  }

  // Neighbours send to each other at once, and each sender reuses its one buffer.
  void cross_messages() {
    const int peer = rank_ ^ 1;
    const std::vector<int64_t> counts{1, 100'000, 3};
    Bytes buffer(400'000);
    std::vector<Bytes> sent;
    std::vector<Bytes> received;
    for (const int64_t count : counts) {
      const Bytes& out = sent.emplace_back(joined({rank_}, count, DType::f32));
      Bytes& in = received.emplace_back(out.size());
      delay(*first_, 0);
      delay(*second_, 2);
      first_->copy(buffer.data(), out.data(), std::ssize(out));
      if (rank_ < peer) transport_.send(*first_, peer, buffer.data(), std::ssize(out));
      transport_.receive(*second_, peer, in.data(), std::ssize(in));
      if (rank_ > peer) transport_.send(*first_, peer, buffer.data(), std::ssize(out));
      first_->clear(buffer.data(), std::ssize(buffer));
    }
    first_->synchronize();
    second_->synchronize();
    for (size_t i = 0; i < counts.size(); ++i) {
      expect(received[i], joined({peer}, counts[i], DType::f32), fmt::format("message {}", i));
    }
  }

  Topology topology_ = four_ranks();
  int rank_;
  Transport& transport_;
  std::unique_ptr<Stream> first_;
  std::unique_ptr<Stream> second_;
  std::string failures_;
};

TEST_CASE("the values tell one order of a sum from another") {
  CHECK((summed({0, 1, 2}, 0, 1031, DType::f32) != summed({2, 1, 0}, 0, 1031, DType::f32)));
}

TEST_CASE("threads send, gather, and add in rank order") {
  const Topology topology = four_ranks();
  std::vector<std::unique_ptr<Device>> devices(topology.ranks);
  std::ranges::generate(devices, [] { return make_cpu_device(1); });
  const auto transports = connect_locally(devices, topology);
  std::vector<std::string> failures(topology.ranks);
  RankThreads(topology.ranks).run([&](size_t rank) {
    failures[rank] = Checker(static_cast<int>(rank), *devices[rank], *transports[rank]).run();
  });
  CHECK(failures == std::vector<std::string>(topology.ranks));
}

TEST_CASE("processes send, gather, and add in rank order", "[.mpi]") {
  const Launcher launcher = find_launcher().value_or(Launcher{});
  REQUIRE(launcher.processes == 4);
  const Mpi mpi;
  mpi.start(launcher.rank, launcher.processes);
  const auto device = make_cpu_device(1);
  const auto transport = connect_mpi(mpi, *device, launcher.rank, four_ranks());
  const std::string failures = Checker(launcher.rank, *device, *transport).run();
  mpi.finish();
  CHECK(failures == "");  // NOLINT(readability-container-size-empty): this way Catch2 shows them.
}

}  // namespace
}  // namespace ppl

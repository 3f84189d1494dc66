#include "tests/cuda/standin/pairing.h"

#include <fmt/core.h>

#include <map>
#include <numeric>
#include <utility>

#include "tests/cuda/standin/letters.h"

namespace ppl::standin {
namespace {

void require_same(const std::string& call, const std::string& other) {
  if (call != other) violation(fmt::format("{} meets {}", call, other));
}

// The first to come leaves a meeting for the others to find.
Paired among_threads(const Attendance& own) {
  using Open = std::pair<std::shared_ptr<Meeting>, std::shared_ptr<Collective>>;
  static auto& open = *new std::map<std::string, Open>;
  auto& [meeting, collective] = open[own.topic];
  if (!meeting) {
    collective = std::make_shared<Collective>(own.call, own.gpus.size());
    meeting = std::make_shared<Meeting>();
    meeting->run = [shared = collective] { shared->run(); };
    for (const int gpu : own.gpus) meeting->seats.push_back({gpu});
  }
  require_same(own.call.describe(), collective->call().describe());
  meeting->seats[own.seat].aborted = own.aborted;
  Paired paired{{.meeting = meeting, .seat = own.seat},
                collective->add(own.seat, own.from, own.to)};
  if (collective->complete()) open.erase(own.topic);
  return paired;
}

// Each process works out the whole result from all the letters, and keeps its own part.
void run_from_letters(const Attendance& own, const std::vector<std::string>& letters) {
  Collective collective(own.call, letters.size());
  std::vector<std::byte> discarded(own.call.bytes() * letters.size());
  for (size_t seat = 0; seat < letters.size(); ++seat) {
    const size_t end = letters[seat].find('\n');
    require_same(own.call.describe(), letters[seat].substr(0, end));
    collective.add(seat, letters[seat].data() + end + 1,
                   seat == own.seat ? own.to : discarded.data());
  }
  collective.run();
}

// A rank posts its call and its input when its stream gets there. A sender too waits for a letter.
Paired among_processes(const Attendance& own) {
  const std::vector accesses =
      Collective(own.call, own.gpus.size()).add(own.seat, own.from, own.to);
  const int64_t input_bytes = accesses[0].written ? 0 : accesses[0].bytes;
  std::vector<int> seats(own.gpus.size());
  std::iota(seats.begin(), seats.end(), 0);

  auto meeting = std::make_shared<Meeting>();
  meeting->seats.push_back({.gpu = own.gpus[own.seat], .aborted = own.aborted});
  meeting->others_arrived = [own, seats, input_bytes, posted = false]() mutable {
    if (!std::exchange(posted, true)) {
      const auto* input = static_cast<const char*>(own.from);
      post(own.topic, seats[own.seat],
           own.call.describe() + '\n' + std::string(input, input + input_bytes));
    }
    return collect(own.topic, seats).has_value();
  };
  meeting->run = [own, seats] {
    if (const auto letters = collect(own.topic, seats)) run_from_letters(own, *letters);
  };
  return {{.meeting = meeting}, accesses};
}

}  // namespace

Paired pair_up(const Attendance& own) {
  return settings().folder.empty() ? among_threads(own) : among_processes(own);
}

}  // namespace ppl::standin

#include "tests/cuda/standin/pairing.h"

#include <fmt/format.h>

#include <map>
#include <numeric>
#include <utility>

#include "tests/cuda/standin/messages.h"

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
    for (const int gpu : own.gpus) meeting->members.push_back({gpu});
  }
  require_same(own.call.describe(), collective->call().describe());
  meeting->members[own.member].aborted = own.aborted;
  Paired paired{{.meeting = meeting, .member = own.member},
                collective->add(own.member, own.from, own.to)};
  if (collective->complete()) open.erase(own.topic);
  return paired;
}

// Each process works out the whole result from all the messages, and keeps its own part.
void run_from_messages(const Attendance& own, const std::vector<std::string>& messages) {
  Collective collective(own.call, messages.size());
  std::vector<std::byte> discarded(own.call.bytes() * messages.size());
  for (size_t member = 0; member < messages.size(); ++member) {
    const size_t end = messages[member].find('\n');
    require_same(own.call.describe(), messages[member].substr(0, end));
    collective.add(member, messages[member].data() + end + 1,
                   member == own.member ? own.to : discarded.data());
  }
  collective.run();
}

// A rank posts its call and its input when its stream gets there. A sender too waits for a message.
Paired among_processes(const Attendance& own) {
  const std::vector accesses =
      Collective(own.call, own.gpus.size()).add(own.member, own.from, own.to);
  const int64_t input_bytes = accesses[0].written ? 0 : accesses[0].bytes;
  std::vector<int> members(own.gpus.size());
  std::iota(members.begin(), members.end(), 0);

  auto meeting = std::make_shared<Meeting>();
  meeting->members.push_back({.gpu = own.gpus[own.member], .aborted = own.aborted});
  meeting->others_arrived = [own, members, input_bytes, posted = false]() mutable {
    if (!std::exchange(posted, true)) {
      const auto* input = static_cast<const char*>(own.from);
      post(own.topic, members[own.member],
           own.call.describe() + '\n' + std::string(input, input + input_bytes));
    }
    return collect(own.topic, members).has_value();
  };
  meeting->run = [own, members] {
    if (const auto messages = collect(own.topic, members)) run_from_messages(own, *messages);
  };
  return {{.meeting = meeting}, accesses};
}

}  // namespace

Paired pair_up(const Attendance& own) {
  return settings().folder.empty() ? among_threads(own) : among_processes(own);
}

}  // namespace ppl::standin

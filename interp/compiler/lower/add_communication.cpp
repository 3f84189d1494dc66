#include "interp/compiler/lower/add_communication.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <tuple>

namespace ppl {
namespace {

// The jobs that a sender runs before it waits for a send to end, and can reuse its bytes.
// With none, a receiver that is a little late would stall it.
constexpr int64_t jobs_beside_a_send = 2;

struct Delivery {
  int32_t handoff;
  int to;
};

// What each part sends when it ends, and what it must have received when it starts.
struct Routes {
  Routes(const Handoffs& handoffs, const std::vector<int>& rank_of) {
    for (int32_t index = 0; index < std::ssize(handoffs.list); ++index) {
      const Handoff& handoff = handoffs.list[index];
      std::set<int> peers;
      for (const JobType& reader : handoff.readers) {
        const int rank = rank_of[reader.stage];
        if (rank == rank_of[handoff.writer.stage]) continue;
        inbound[reader].push_back(index);
        if (peers.insert(rank).second) outbound[handoff.writer].push_back({index, rank});
      }
    }
  }

  std::map<JobType, std::vector<Delivery>> outbound;
  std::map<JobType, std::vector<int32_t>> inbound;
};

// Calls `visit` on the entries of the parts that a job covers.
template <typename Entry, typename Visit>
void for_each_entry(const std::map<JobType, std::vector<Entry>>& table, const JobType& job,
                    Visit visit) {
  for (const JobKind kind : {JobKind::forward, JobKind::input, JobKind::weight}) {
    if (!covers(job.kind, kind)) continue;
    if (const auto found = table.find({job.stage, kind, job.variant}); found != table.end()) {
      std::ranges::for_each(found->second, visit);
    }
  }
}

// One rank's list, as it grows.
class Agenda {
 public:
  // One job, or a pair.
  void run(std::span<const Job> jobs, const Handoffs& handoffs, const Routes& routes) {
    finish_sends(jobs_ - jobs_beside_a_send);
    for (const Job& job : jobs) {
      for_each_entry(routes.inbound, handoffs.type_of(job), [&](int32_t handoff) {
        if (const auto receive = receives_.extract({handoff, job.microbatch})) {
          tasks_.emplace_back(Finish{receive.mapped()});
        }
      });
    }
    tasks_.insert(tasks_.end(), jobs.begin(), jobs.end());
    jobs_ += std::ssize(jobs);
  }

  void start(const Message& message) {
    if (message.direction == Transfer::Direction::send) {
      sends_.emplace_back(jobs_, tasks_.size());
    } else {
      receives_[{message.handoff, message.microbatch}] = tasks_.size();
    }
    tasks_.emplace_back(message);
  }

  std::vector<Task> close() {
    finish_sends(jobs_);
    return std::move(tasks_);
  }

 private:
  void finish_sends(int64_t started_by) {
    for (; !sends_.empty() && sends_.front().first <= started_by; sends_.pop_front()) {
      tasks_.emplace_back(Finish{sends_.front().second});
    }
  }

  std::vector<Task> tasks_;
  int64_t jobs_ = 0;
  std::deque<std::pair<int64_t, size_t>> sends_;  // With the count of jobs before each.
  std::map<std::pair<int32_t, int32_t>, size_t> receives_;
};

}  // namespace

std::vector<std::vector<Task>> add_communication(const Pipeline& pipeline, const Timeline& timeline,
                                                 const Handoffs& handoffs) {
  std::vector<std::tuple<double, int64_t, int, size_t>> by_end;
  for (int rank = 0; rank < pipeline.ranks(); ++rank) {
    for (size_t i = 0; i < pipeline.order[rank].size(); ++i) {
      if (timeline.ranks[rank][i].paired) continue;
      by_end.emplace_back(timeline.ranks[rank][i].end, timeline.ranks[rank][i].sequence, rank, i);
    }
  }
  std::ranges::sort(by_end);

  const Routes routes(handoffs, ranks_of_stages(pipeline));
  std::vector<Agenda> agendas(pipeline.ranks());
  for (const auto& entry : by_end) {
    const double end = std::get<0>(entry);
    const int rank = std::get<2>(entry);
    const size_t last = std::get<3>(entry);
    const size_t count = last > 0 && timeline.ranks[rank][last - 1].paired ? 2 : 1;
    const std::span jobs = std::span(pipeline.order[rank]).subspan(last + 1 - count, count);
    agendas[rank].run(jobs, handoffs, routes);
    for (const Job& job : jobs) {
      for_each_entry(routes.outbound, handoffs.type_of(job), [&](const Delivery& route) {
        agendas[rank].start(
            {Transfer::Direction::send, route.to, route.handoff, job.microbatch, end});
        agendas[route.to].start(
            {Transfer::Direction::receive, rank, route.handoff, job.microbatch, end});
      });
    }
  }

  std::vector<std::vector<Task>> tasks(agendas.size());
  std::ranges::transform(agendas, tasks.begin(), &Agenda::close);
  return tasks;
}

}  // namespace ppl

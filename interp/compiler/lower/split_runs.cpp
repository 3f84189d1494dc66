#include "interp/compiler/lower/split_runs.h"

#include <algorithm>
#include <map>
#include <utility>

namespace ppl {
namespace {

bool is_receive(const Task& task) {
  const auto* message = std::get_if<Message>(&task);
  return message && message->direction == Transfer::Direction::receive;
}

class RunSplitter {
 public:
  RunSplitter(std::vector<Instruction> step, std::vector<Insertion> insertions,
              const std::vector<Task>& tasks, const std::vector<Footprint>& footprints,
              const Costs& costs)
      : whole_(std::move(step)),
        insertions_(std::move(insertions)),
        tasks_(tasks),
        footprints_(footprints),
        costs_(costs) {
    step_.reserve(whole_.size() + 2 * insertions_.size());
  }

  std::vector<Instruction> run(const std::vector<Interval>& times, const Pairs& pairs) {
    size_t next = 0;
    for (int32_t job = 0;; ++job) {
      const auto is_send = [&](size_t i) {
        return transfer_of(whole_[i]) && !is_receive(tasks_[i]);
      };
      while (next < whole_.size() && is_send(next)) step_.push_back(std::move(whole_[next++]));
      for (; inserted_ < insertions_.size() && insertions_[inserted_].point == StepPoint{job};
           ++inserted_) {
        step_.push_back(std::move(insertions_[inserted_].instruction));
      }
      if (job == std::ssize(times)) break;
      size_t run = next;
      while (!std::holds_alternative<Run>(whole_[run])) ++run;
      if (const auto pair = pairs.find(job); pair != pairs.end()) {
        add_pair(job++, *pair->second, next, run++);
      } else {
        add_job(job, times[job], next, run);
      }
      next = run + 1;
    }
    step_.insert(step_.end(), whole_.begin() + static_cast<int64_t>(next), whole_.end());
    return std::move(step_);
  }

 private:
  // The instructions from `first` on lead up to the job's run.
  void add_job(int32_t job, const Interval& time, size_t first, size_t last) {
    Run& run = std::get<Run>(whole_[last]);
    const int32_t replay_actions = footprints_[run.body].replay_actions;
    size_t first_deferrable = first;  // Messages keep their order, and the job needs those before.
    for (size_t i = first; i < last; ++i) {
      if (const auto* finish = std::get_if<Finish>(&tasks_[i]))
        first_deferrable = std::max(first_deferrable, finish->message + 1);
    }
    std::vector<Insertion> inside;
    int32_t posted_at = 0;
    for (size_t i = first; i < last; ++i) {
      const auto* finish = std::get_if<Finish>(&tasks_[i]);
      int32_t action = finish && is_receive(tasks_[finish->message]) ? replay_actions : 0;
      if (const auto* message = std::get_if<Message>(&tasks_[i])) {
        const double free_at = std::exchange(ready_at_[message->peer], message->ready_at);
        if (i >= first_deferrable && free_at > time.start && costs_.starts_in_order &&
            !footprints_[run.body].calls.empty()) {
          posted_at = std::max(posted_at, action_at(run, time, free_at + costs_.latency_seconds));
        }
        action = posted_at;
      }
      if (action == 0) {
        step_.push_back(std::move(whole_[i]));
      } else {
        inside.push_back({{job, action}, std::move(whole_[i])});
      }
    }
    for (; inserted_ < insertions_.size() && insertions_[inserted_].point.job == job; ++inserted_)
      inside.push_back(std::move(insertions_[inserted_]));
    std::ranges::stable_sort(inside, {}, &Insertion::point);

    const auto run_until = [&](int32_t end) {
      Run part = run;
      part.end = run.first = end;
      if (end <= replay_actions) part.job.kind = JobKind::replay;
      step_.emplace_back(std::move(part));
    };
    for (auto& [point, instruction] : inside) {
      if (run.first < replay_actions && replay_actions < point.action) run_until(replay_actions);
      if (run.first < point.action) run_until(point.action);
      step_.push_back(std::move(instruction));
    }
    if (run.first < replay_actions) run_until(replay_actions);
    step_.emplace_back(std::move(run));
  }

  void add_pair(int32_t job, const Interleaving& interleaving, size_t first, size_t last) {
    for (size_t i = first; i < last; ++i) {
      if (const auto* message = std::get_if<Message>(&tasks_[i]))
        ready_at_[message->peer] = message->ready_at;
      step_.push_back(std::move(whole_[i]));
    }
    for (; inserted_ < insertions_.size() && insertions_[inserted_].point.job == job; ++inserted_)
      step_.push_back(std::move(insertions_[inserted_].instruction));
    for (const auto [own, from, end] : interleaving.pieces) {
      Run part = std::get<Run>(whole_[last + own]);
      part.first = from;
      part.end = end;
      step_.emplace_back(std::move(part));
    }
  }

  // The first action that starts after that time, or else the last.
  int32_t action_at(const Run& run, const Interval& time, double seconds) const {
    const std::vector<double> progress = progress_of(footprints_[run.body], costs_);
    const double share = (seconds - time.start) / (time.end - time.start);
    const auto found = std::ranges::lower_bound(progress, share) - progress.begin();
    int32_t action = std::min(static_cast<int32_t>(found), run.end - 1);
    while (!footprints_[run.body].can_pause_at(action)) --action;
    return action;
  }

  std::vector<Instruction> whole_;
  std::vector<Insertion> insertions_;
  const std::vector<Task>& tasks_;
  const std::vector<Footprint>& footprints_;
  const Costs& costs_;

  std::vector<Instruction> step_;
  size_t inserted_ = 0;
  std::map<int32_t, double> ready_at_;  // Of the latest receive from each peer.
};

}  // namespace

std::vector<Instruction> split_runs(std::vector<Instruction> step,
                                    std::vector<Insertion> insertions,
                                    const std::vector<Task>& tasks,
                                    const std::vector<Interval>& times, const Pairs& pairs,
                                    const std::vector<Footprint>& footprints, const Costs& costs) {
  return RunSplitter(std::move(step), std::move(insertions), tasks, footprints, costs)
      .run(times, pairs);
}

}  // namespace ppl

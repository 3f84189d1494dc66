#include "interp/compiler/search/orders/annealer.h"

#include <limits>
#include <numeric>
#include <utility>

namespace ppl {
namespace {

// The most jobs that one move passes. A cold sweep only repairs, and must be quick.
constexpr int cold_reach = 5;
constexpr int warm_reach = 12;

// A move is priced by the longest path through it. What passes the best makespan counts extra, and
// of two moves that are otherwise equal, the one that leaves the rank less idle wins.
constexpr double overrun_weight = 3;
constexpr double idle_weight = 0.05;

}  // namespace

Annealer::Annealer(const Problem& problem, const Sequence& sequence)
    : rank_of_(sequence.rank_of),
      jobs_(sequence.jobs),
      none_(static_cast<int>(jobs_.size())),
      nodes_(jobs_.size() + 1),
      agenda_(jobs_.size()),
      best_makespan_(never) {
  for (const int64_t bytes : problem.room_bytes(rank_of_)) ranks_.push_back({.room_bytes = bytes});
  std::vector<int> latest(problem.limits.microbatches, none_);
  for (int id = 0; id < none_; ++id) {
    const auto [kind, stage, microbatch] = jobs_[id];
    const StageCost& cost = problem.costs.stages[stage];
    Node& node = nodes_[id];
    node.seconds = cost.seconds(kind);
    node.growth_bytes = growth_bytes(cost, kind);
    node.reader = {none_, none_};
    node.rank = rank_of_[stage];
    if (kind == JobKind::weight) continue;
    const int writer = std::exchange(latest[microbatch], id);
    if (writer == none_) continue;
    nodes_[writer].reader[0] = id;
    node.reader[1] = writer;
    if (nodes_[writer].rank != node.rank) {
      nodes_[writer].delay[0] = node.delay[1] = problem.costs.latency_seconds;
    }
  }
  played_.reserve(jobs_.size());
  for (int id = 0; id < none_; ++id) run(id);
  keep_if_best();
}

void Annealer::sweep(double temperature, Random& random) {
  turn_around();
  for (const int front : agenda_) {
    while (nodes_[front].end < 0) {
      const int id = choose(front, temperature, random);
      if (id != front) unlink(id, front);
      run(id);
    }
  }
  keep_if_best();
}

Sequence Annealer::best() const {
  Sequence sequence{rank_of_, {}};
  sequence.jobs.reserve(best_.size());
  for (const int id : best_) sequence.jobs.push_back(jobs_[id]);
  return sequence;
}

// A job's end time in one direction is its tail in the other. The agenda lists the longest tails
// first, so that all ranks advance together. A stable counting sort keeps each job behind its
// inputs.
void Annealer::turn_around() {
  direction_ = 1 - direction_;
  const double scale = makespan_ > 1e-200 ? (none_ - 1) / makespan_ : 0;
  const auto bucket = [&](int id) { return static_cast<int>(nodes_[id].end * scale); };
  std::vector<int> offsets(none_ + 1);
  for (const int id : played_) ++offsets[bucket(id) + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  std::vector<int> fronts(ranks_.size(), none_);
  for (const int id : played_) {
    agenda_[none_ - 1 - offsets[bucket(id)]++] = id;
    Node& node = nodes_[id];
    node.next = std::exchange(fronts[node.rank], id);
    node.tail = std::exchange(node.end, -1);
    node.arrival = node.reader[1 - direction_] == none_ ? 0 : never;
    node.growth_bytes = -node.growth_bytes;
  }
  for (Rank& rank : ranks_) rank.free_at = 0;
  played_.clear();
  makespan_ = 0;
}

// The longest path from the job's end that doesn't start with the next job of its rank.
inline double Annealer::tail_of_reader(const Node& node) const {
  return node.delay[direction_] + nodes_[node.reader[direction_]].tail;
}

// Whether a job from `front` on must stay before this one: so that each kind ascends, and W and I
// keep their order.
bool Annealer::must_follow(int id, int front) const {
  const Job& job = jobs_[id];
  for (; front != id; front = nodes_[front].next) {
    const Job& other = jobs_[front];
    if (other.stage != job.stage) continue;
    if (other.microbatch == job.microbatch || covers(job.kind, other.kind) ||
        covers(other.kind, job.kind)) {
      return true;
    }
  }
  return false;
}

// The job to run next on the rank of `front`: that one, or one that jumps the queue.
int Annealer::choose(int front, double temperature, Random& random) const {
  const Node& first = nodes_[front];
  const Rank& rank = ranks_[first.rank];
  const double first_start = std::max(rank.free_at, first.arrival);

  const int reach = temperature > 0 ? warm_reach : cold_reach;
  int chosen = front;
  double least_change = temperature > 0 ? temperature * random.decaying() : 0;
  // Of the jobs that are passed: their sums, their peak, and their longest path to another rank.
  double passed_seconds = 0;
  int64_t passed_bytes = 0;
  int64_t peak_bytes = 0;
  double passed_tail = 0;
  const Node* passed = &first;
  for (int distance = 0; distance < reach && passed->next != none_; ++distance) {
    passed_seconds += passed->seconds;
    passed_bytes += passed->growth_bytes;
    peak_bytes = std::max(peak_bytes, passed_bytes);
    passed_tail = std::max(passed_tail, passed_seconds + tail_of_reader(*passed));

    const int id = passed->next;
    const Node& node = nodes_[id];
    passed = &node;
    if (node.arrival == never) continue;
    const double start = std::max(rank.free_at, node.arrival);
    const double end = start + node.seconds;
    const double rest = std::max(passed_tail, passed_seconds + nodes_[node.next].tail);
    const double before = std::max(first_start + first.tail, node.arrival + node.tail);
    const double after = std::max(end + tail_of_reader(node), std::max(end, first_start) + rest);
    const double overrun = std::max(after - std::max(before, best_makespan_), 0.0);
    const double change =
        after - before + overrun_weight * overrun + idle_weight * (start - first_start);
    if (change > least_change) continue;
    if (peak_bytes + node.growth_bytes > rank.room_bytes || must_follow(id, front)) continue;
    chosen = id;
    least_change = change;
  }
  return chosen;
}

// Takes a job out of its rank's queue, which shortens the tails of those before it. The tails on
// other ranks may then be too long, but never too short.
void Annealer::unlink(int id, int front) {
  Node& node = nodes_[front];
  if (node.next == id) {
    node.next = nodes_[id].next;
  } else {
    unlink(id, node.next);
  }
  node.tail = node.seconds + std::max(nodes_[node.next].tail, tail_of_reader(node));
}

inline void Annealer::run(int id) {
  Node& node = nodes_[id];
  Rank& rank = ranks_[node.rank];
  node.end = std::max(rank.free_at, node.arrival) + node.seconds;
  rank.free_at = node.end;
  rank.room_bytes -= node.growth_bytes;
  nodes_[node.reader[direction_]].arrival = node.end + node.delay[direction_];
  makespan_ = std::max(makespan_, node.end);
  played_.push_back(id);
}

void Annealer::keep_if_best() {
  if (makespan_ >= best_makespan_) return;
  best_makespan_ = makespan_;
  best_ = played_;
  if (direction_ == 1) std::ranges::reverse(best_);
}

}  // namespace ppl

#include "interp/compiler/schedule/pair_jobs.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace ppl {
namespace {

// Two jobs that add to the same gradients must keep their order.
bool can_pair(JobKind first, JobKind second) {
  return first != second && (first == JobKind::forward || second == JobKind::forward ||
                             (first != JobKind::backward && second != JobKind::backward));
}

struct PairPolicy {
  std::optional<bool> forward_first;  // If set, a forward job is paired only in that place.
  bool waits;  // For a second job's input, even for longer than the pair gains.
};

class Pairing {
 public:
  Pairing(const Pipeline& pipeline, const Costs& costs, const PairGain& gain, PairPolicy policy)
      : order_(pipeline.order),
        costs_(costs),
        gain_(gain),
        policy_(policy),
        clock_(pipeline, costs),
        next_(order_.size()) {
    do {
      for (size_t taken = 1; taken > 0;) {
        const size_t before = turns.size();
        for (int rank = 0; rank < std::ssize(order_); ++rank) {
          while (take_turn(rank)) continue;
        }
        taken = turns.size() - before;
      }
    } while (break_a_pair());
  }

  double makespan() const { return clock_.makespan(); }

  std::vector<Turn> turns;

 private:
  // When the rank's next job could start by itself.
  std::optional<double> start_of(int rank) const {
    if (next_[rank] == std::ssize(order_[rank])) return std::nullopt;
    const std::optional<double> arrival = clock_.arrival(order_[rank][next_[rank]]);
    return arrival ? std::optional(std::max(*arrival, clock_.now(rank))) : std::nullopt;
  }

  double gain_of_next(int rank) const {
    if (next_[rank] + 1 == std::ssize(order_[rank])) return 0;
    const Job& first = order_[rank][next_[rank]];
    const Job& second = order_[rank][next_[rank] + 1];
    const bool is_misplaced =
        policy_.forward_first && (*policy_.forward_first ? second : first).kind == JobKind::forward;
    return can_pair(first.kind, second.kind) && !is_misplaced ? gain_(rank, first, second) : 0;
  }

  void run_alone(int rank) {
    clock_.advance(order_[rank][next_[rank]]);
    turns.push_back({rank, next_[rank]++});
  }

  bool take_turn(int rank) {
    const std::optional<double> start = start_of(rank);
    if (!start) return false;
    if (const double gain = gain_of_next(rank); gain > 0) {
      const Job& first = order_[rank][next_[rank]];
      const Job& second = order_[rank][next_[rank] + 1];
      const std::optional<double> arrival = clock_.arrival_of_pair(first, second);
      if (!arrival) return false;
      if (policy_.waits || *arrival - *start < gain) {
        const double seconds =
            costs_.of(first).seconds(first.kind) + costs_.of(second).seconds(second.kind) - gain;
        clock_.advance_pair(first, second, seconds);
        turns.push_back({rank, std::exchange(next_[rank], next_[rank] + 2), seconds});
        return true;
      }
    }
    run_alone(rank);
    return true;
  }

  // Where all ranks wait, some pair's second job needs what its first must bring about.
  bool break_a_pair() {
    std::optional<std::pair<double, int>> earliest;
    for (int rank = 0; rank < std::ssize(order_); ++rank) {
      const std::optional<double> start = start_of(rank);
      if (start && (!earliest || *start < earliest->first)) earliest = {*start, rank};
    }
    if (earliest) run_alone(earliest->second);
    return earliest.has_value();
  }

  const Order& order_;
  const Costs& costs_;
  const PairGain& gain_;
  PairPolicy policy_;
  Clock clock_;
  std::vector<int32_t> next_;
};

}  // namespace

std::vector<Turn> pair_jobs(const Pipeline& pipeline, const Costs& costs, const PairGain& gain) {
  constexpr double least_gain = 0.01;  // That is worth the memory of a second job's temporaries.
  double to_beat = (1 - least_gain) * simulate(pipeline, costs).makespan;
  std::vector<Turn> best;
  for (const PairPolicy policy : {PairPolicy{std::nullopt, false}, PairPolicy{true, false},
                                  PairPolicy{true, true}, PairPolicy{false, true}}) {
    Pairing pairing(pipeline, costs, gain, policy);
    if (pairing.makespan() >= to_beat) continue;
    to_beat = pairing.makespan();
    best = std::move(pairing.turns);
  }
  return best;
}

}  // namespace ppl

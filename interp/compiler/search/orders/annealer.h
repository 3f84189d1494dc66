#pragma once

#include <array>
#include <vector>

#include "interp/compiler/search/orders/problem.h"
#include "interp/compiler/search/orders/random.h"

namespace ppl {

// Improves a schedule by moving jobs a few positions within their ranks' orders.
//
// A sweep plays the step forward or, by turns, backward in time. It knows when the jobs behind it
// ended, and from the sweep before how long a path leads from each job ahead to the end. So it
// prices a move in constant time, and tries several at every job, for the cost of one simulation.
class Annealer {
 public:
  // The sequence must ascend and be within memory. So will all that follow from it.
  Annealer(const Problem& problem, const Sequence& sequence);

  // A move may lengthen the paths through it by about `temperature`, in seconds.
  void sweep(double temperature, Random& random);

  double best_makespan() const { return best_makespan_; }
  Sequence best() const;

 private:
  // The arrays are indexed by direction: 0 is forward in time.
  struct Node {
    double seconds = 0;
    int64_t growth_bytes = 0;
    std::array<int, 2> reader{};    // The next job in its microbatch's chain of F and I, or none_.
    std::array<double, 2> delay{};  // Until its result reaches that job.
    int rank = 0;
    int next = 0;        // On its rank, among the jobs that this sweep has yet to run.
    double arrival = 0;  // Of its input; infinite until this sweep has run the job that makes it.
    double tail = 0;     // No path from its start to the step's end is longer.
    double end = 0;      // Negative until this sweep has run it.
  };

  struct Rank {
    double free_at = 0;
    int64_t room_bytes = 0;
  };

  void turn_around();
  double tail_of_reader(const Node& node) const;
  bool must_follow(int id, int front) const;
  int choose(int front, double temperature, Random& random) const;
  void unlink(int id, int front);
  void run(int id);
  void keep_if_best();

  StageRanks rank_of_;
  std::vector<Job> jobs_;
  int none_;  // The id of a last node, which stands for no job.
  std::vector<Node> nodes_;
  std::vector<Rank> ranks_;
  int direction_ = 0;
  std::vector<int> played_;  // By the latest sweep, in its order.
  std::vector<int> agenda_;
  double makespan_ = 0;
  std::vector<int> best_;
  double best_makespan_;
};

}  // namespace ppl

#pragma once

#include <optional>
#include <string>

namespace ppl {

// What started this process as one rank of a run, and what it tells of the run.
struct Launcher {
  std::string name;
  int rank = 0;
  int processes = 1;
  int local_rank = 0;  // Among the processes on this node.
  bool one_node = false;
  bool offers_mpi = false;
  std::string job;  // The same for all the ranks. It tells apart runs that go on at one time.
};

// Reads the environment. Throws RunError if a launcher's variables make no sense.
std::optional<Launcher> find_launcher();

}  // namespace ppl

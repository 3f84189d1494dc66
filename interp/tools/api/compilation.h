#pragma once

#include "include/ppl/ppl.h"
#include "interp/tools/driver/session.h"

namespace ppl::api {

// Throws an Error for a value that is out of range.
Options checked(const Options& options);

Machine machine_for(const Options& options);

// A program, compiled. It lives in a supervisor's tasks.
class Compilation {
 public:
  // With `runs`, the plan has the workspace that the machine's kernels need.
  Compilation(const Program& program, const Options& options, const Machine& machine, bool runs);
  // For this machine, and not to be run.
  Compilation(const Program& program, const Options& options)
      : Compilation(program, options, machine_for(options), false) {}

  Plan plan() const;
  void check();
  void check_data();

  Session session;
  Prepared prepared;
  std::string name;
  std::optional<std::filesystem::path> file;  // None for a program that was given as text.
  bool host_batches;
};

}  // namespace ppl::api

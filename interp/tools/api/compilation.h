#pragma once

#include "include/ppl/ppl.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/driver/team.h"

namespace ppl::api {

// Throws an Error for a value that is out of range.
Options checked(const Options& options);

Machine machine_for(const Options& options);
// One on which a run can be made, and which all the processes plan for.
Machine machine_for(const Options& options, ppl::Team& team);

Plan plan_of(const Prepared& prepared);

// A program, read and evaluated. It lives in a supervisor's tasks.
class Loaded {
 public:
  // With `runs`, plans have the workspace that the machine's kernels need.
  Loaded(const Program& program, const Options& options, const Machine& machine, bool runs);
  // For this machine, and not to be run.
  Loaded(const Program& program, const Options& options)
      : Loaded(program, options, machine_for(options), false) {}

  Session session;
  std::string name;
  std::optional<std::filesystem::path> file;  // None for a program that was given as text.
  bool host_batches;
};

// The same, and compiled for training.
class Compilation : public Loaded {
 public:
  Compilation(const Program& program, const Options& options, const Machine& machine, bool runs);
  // For this machine, and not to be run.
  Compilation(const Program& program, const Options& options)
      : Compilation(program, options, machine_for(options), false) {}

  Plan plan() const { return plan_of(prepared); }
  void check();
  void check_data();

  Prepared prepared;
};

}  // namespace ppl::api

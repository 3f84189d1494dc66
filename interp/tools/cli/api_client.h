#pragma once

// What the commands share that are clients of the public API.

#include "include/ppl/ppl.h"
#include "interp/tools/cli/commands.h"

namespace ppl {

// Of a command that a launcher may start.
struct TeamOptions : Options {
  std::optional<std::string> rendezvous;

  Flag rendezvous_flag();
};

api::Program program_of(const Options& options);
api::Options options_of(const Options& options);

void say(const api::Message& message);

// Meets any other processes, and reports what the task throws. Returns the exit status.
int in_team(const TeamOptions& options, const std::function<int(api::Team&)>& task);

}  // namespace ppl

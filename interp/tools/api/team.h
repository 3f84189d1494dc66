#pragma once

#include "interp/tools/api/supervised.h"
#include "interp/tools/driver/team.h"

namespace ppl::api {

class Team::State {
 public:
  // Alone, whatever started the process.
  explicit State(const Options& options);
  State(const Options& options, const std::optional<std::filesystem::path>& rendezvous);

  Options options;
  Supervised<ppl::Team> team;
  std::optional<Launcher> launcher;
  bool left = false;
  int exceptions = std::uncaught_exceptions();  // That were on their way when it was made.
};

}  // namespace ppl::api

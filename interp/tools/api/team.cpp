#include "interp/tools/api/team.h"

#include "interp/tools/api/compilation.h"
#include "kernels/notices.h"

namespace ppl::api {

Team::State::State(const Options& options)
    : options(checked(options)), team(start_supervisor(), options.timeout_seconds) {}

Team::State::State(const Options& options, const std::optional<std::filesystem::path>& rendezvous)
    : options(checked(options)),
      team(start_supervisor(), rendezvous, options.timeout_seconds, options.stop),
      launcher(team.call([](ppl::Team& met) { return met.processes().launcher(); })) {}

Team::Team(const Options& options, const std::optional<std::filesystem::path>& rendezvous)
    : state_(std::make_shared<State>(options, rendezvous)) {}

Team::~Team() {
  state_->left = true;
  if (std::uncaught_exceptions() > state_->exceptions || state_->team.supervisor()->abandoned()) {
    return;
  }
  try {
    state_->team.call([](ppl::Team& team) { team.processes().leave(); });
  } catch (const Error& error) {
    give_notice(error.what());
  }
}

int Team::rank() const { return state_->launcher ? state_->launcher->rank : 0; }

int Team::size() const { return state_->launcher ? state_->launcher->processes : 1; }

bool Team::launched() const { return state_->launcher.has_value(); }

}  // namespace ppl::api

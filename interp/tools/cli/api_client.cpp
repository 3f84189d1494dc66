#include "interp/tools/cli/api_client.h"

#include <thread>

#include "interp/tools/cli/stop_signals.h"
#include "runtime/processes/launcher.h"

namespace ppl {

Flag TeamOptions::rendezvous_flag() {
  return {"--rendezvous", &rendezvous,
          "A folder in which a launcher's processes meet, in place of MPI", "DIR"};
}

api::Program program_of(const Options& options) {
  api::Program program = api::Program::from_file(options.file);
  for (const std::string_view text : options.overrides) {
    program.set_expression(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return program;
}

api::Options options_of(const Options& options) {
  return {.device = !options.device()                      ? api::Device::automatic
                    : options.device() == DeviceKind::cuda ? api::Device::cuda
                                                           : api::Device::cpu,
          .threads = options.threads,
          .timeout_seconds = options.timeout_seconds,
          .stop = &told_to_stop,
          .stop_at_once = true};
}

void say(const api::Message& message) { report_text(message.text, message.colored); }

// An error is reported while the team lives, since a launcher ends all at the first exit.
int in_team(const TeamOptions& options, const std::function<int(api::Team&)>& task) {
  using Kind = api::Error::Kind;
  const std::optional<Launcher> launcher = find_launcher();
  const bool has_peers = launcher && launcher->processes > 1;
  // When a rank dies the launcher sends SIGTERM, and the others then say what they wait for.
  if (has_peers) catch_stop_signals();

  std::optional<api::Team> team;
  try {
    return task(team.emplace(options_of(options), options.rendezvous));
  } catch (const api::Error& error) {
    if (error.kind() != Kind::elsewhere) say(error.message());
    if (error.kind() != Kind::abandoned) return failure_status;
  }
  // The peers need a moment to say what they wait for.
  if (has_peers && !told_to_stop) std::this_thread::sleep_for(std::chrono::seconds(1));
  team.reset();
  exit_at_once();
}

}  // namespace ppl

#include <algorithm>

#include "interp/tools/cli/api_client.h"

namespace ppl {

Command eval_command() {
  const auto options = std::make_shared<TeamOptions>();
  const auto evaluate = [options](api::Team& team) {
    const api::Validation validation = api::evaluate(program_of(*options), team);
    if (team.rank() != 0) return 0;
    std::ranges::for_each(validation.warnings, say);
    print_data(validation.json + "\n");
    return 0;
  };
  return {"eval",
          "Prints the validation's values for the newest checkpoint",
          {options->file_flag(), options->set_flag(), options->threads_flag(),
           options->device_flag(), options->timeout_flag(), options->rendezvous_flag()},
          [=] { return in_team(*options, evaluate); }};
}

}  // namespace ppl

#include <limits>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/driver/show_data.h"

namespace ppl {
namespace {

struct DataFlags : Options, DataQuestion {};

int show_program_data(const DataFlags& flags) {
  Session session(target_for(find_machine(DeviceKind::cpu), flags));
  session.script.load(read_program(flags.file), flags.overrides);
  show_data(session.script.evaluator, session.script.program, session.prepare(), flags, print);
  return 0;
}

}  // namespace

Command data_command() {
  const auto flags = std::make_shared<DataFlags>();
  return {"data",
          "Shows the tokens that a run would train on, and which of them count",
          {flags->file_flag(),
           flags->set_flag(),
           {.name = "--samples",
            .into = &flags->samples,
            .help = "How many samples to show (default: 2, or with --json an epoch's)",
            .value_name = "N",
            .range = {{0, std::numeric_limits<int>::max()}}},
           {"--json", &flags->json, "Prints each sample as a line of JSON, in the run's order"},
           {"--validation", &flags->validation, "Shows data.validation instead of data.source"}},
          [flags] { return show_program_data(*flags); }};
}

}  // namespace ppl

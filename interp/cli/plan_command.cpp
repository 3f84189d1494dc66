#include "interp/cli/commands.h"
#include "interp/driver/session.h"
#include "interp/report/json.h"
#include "interp/report/plan_record.h"
#include "interp/report/plan_text.h"

namespace ppl {
namespace {

struct PlanOptions : Options {
  bool json = false;
  bool csv = false;
};

int show_plan(const PlanOptions& options) {
  Session session(target_for(find_machine(options.device()), options));
  session.script.load(read_source(options.file), options.overrides);
  const Prepared prepared = session.prepare();
  const Compiled& compiled = prepared.compiled;
  std::ranges::for_each(compiled.warnings, report);
  print(options.json  ? to_json(plan_record(compiled)) + "\n"
        : options.csv ? plan_csv(compiled)
                      : plan_summary(compiled, prepared.settings, prepared.cluster) + "\n" +
                            plan_details(compiled));
  return 0;
}

}  // namespace

Command plan_command() {
  const auto options = std::make_shared<PlanOptions>();
  return {"plan",
          "Shows the plan, without opening data or weights",
          {options->file_flag(),
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           {"--json", &options->json, "Prints it as JSON"},
           {.name = "--csv",
            .into = &options->csv,
            .help = "Prints the jobs in PyTorch's schedule format",
            .excludes = {"--json"}}},
          [options] { return show_plan(*options); }};
}

}  // namespace ppl

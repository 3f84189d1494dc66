#include "interp/import/paddlenlp.h"

#include "interp/driver/session.h"
#include "interp/import/blocks.h"
#include "interp/report/units.h"

namespace ppl::paddle {
namespace {

// Throws a Diagnostic unless it plans.
void check_program(const std::string& program) {
  Session session({.machine = test_machine(DeviceKind::cpu), .thoroughness = Thoroughness::guess});
  session.script.load(make_source({"the imported program", program}));
  session.prepare();
}

}  // namespace

std::optional<std::string_view> forbids_compiling(const Arguments& arguments) {
  for (const std::string_view name : {"enable_auto_parallel", "to_static"}) {
    if (arguments.flag(name) == false) return name;
  }
  return std::nullopt;
}

void mention_compiling(const Arguments& arguments, std::string_view feature, Draft& draft) {
  if (arguments.find("enable_auto_parallel") && arguments.find("to_static")) return;
  draft.comment(fmt::format(
      "Paddle ignores `{}` without `enable_auto_parallel` and `to_static`; here it applies.",
      feature));
}

Imported import_arguments(const Arguments& arguments, int ranks,
                          const std::optional<std::filesystem::path>& model_folder) {
  Draft draft(arguments);
  draft.comment(fmt::format(
      "Imported from PaddleNLP arguments, for {}. The comment at a setting names its sources.",
      counted(ranks, "rank")));
  const Model model = write_model(arguments, model_folder, draft);

  draft.paragraph();
  draft.comment("To plan for GPUs that this machine lacks, name them:");
  draft.comment("cluster { device = a100 }");

  const Shape shape = write_parallelism(arguments, ranks, draft);
  write_recompute(arguments, model, shape, draft);
  write_training(arguments, shape, draft);
  std::string program = draft.finish();
  if (model.at_hand) check_program(program);
  return {std::move(program), std::move(draft.warnings)};
}

}  // namespace ppl::paddle

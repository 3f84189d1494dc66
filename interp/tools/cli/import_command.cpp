#include <algorithm>

#include "interp/tools/cli/commands.h"
#include "interp/tools/import/paddlenlp.h"

namespace ppl {
namespace {

struct ImportOptions {
  std::string trainer;
  std::optional<std::string> file;
  int ranks = 1;
  std::optional<std::string> model;
  std::vector<std::string> flags;
};

int import_arguments(const ImportOptions& options) {
  if (!options.file && options.flags.empty()) {
    report(Diagnostic({}, "there are no arguments to import")
               .help("give a JSON or YAML file, or PaddleNLP's flags after `--`, or both"));
    return usage_status;
  }
  paddle::Arguments arguments;
  if (options.file) arguments.read_file(read_source(*options.file));
  arguments.read_flags(options.flags);
  if (const std::vector<Diagnostic> refusals = paddle::refusals(arguments); !refusals.empty()) {
    std::ranges::for_each(refusals, report);
    return failure_status;
  }
  const paddle::Imported imported =
      paddle::import_arguments(arguments, options.ranks, options.model);
  std::ranges::for_each(imported.warnings, report);
  if (imported.failure) {
    report(*imported.failure);
    return failure_status;
  }
  print_data(imported.program);
  return 0;
}

}  // namespace

Command import_command() {
  const auto options = std::make_shared<ImportOptions>();
  return {"import",
          "Prints the program for PaddleNLP arguments: a file, flags after --, or both",
          {{.name = "TRAINER",
            .into = &options->trainer,
            .help = "Whose arguments they are",
            .required = true,
            .choices = {"paddlenlp"},
            .check =
                [](const std::string& name) {
                  return name == "paddlenlp"
                             ? ""
                             : fmt::format("`{}` is no trainer; write `ppl import paddlenlp FILE`",
                                           name);
                }},
           {"FILE", &options->file, "Arguments in JSON or YAML, which flags after -- override"},
           {.name = "--ranks",
            .into = &options->ranks,
            .help = "The devices that Paddle's launcher starts, on all nodes",
            .required = true,
            .range = {{1, 1 << 24}}},
           {"--model", &options->model, "The folder of the model's config.json", "DIR"}},
          [options] { return import_arguments(*options); },
          &options->flags};
}

}  // namespace ppl

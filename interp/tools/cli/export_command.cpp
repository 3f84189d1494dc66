#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/export/export_model.h"
#include "support/text.h"

namespace ppl {
namespace {

constexpr int64_t megabyte = 1'000'000;

struct ExportFlags : Options {
  std::string folder;
  std::optional<std::string> checkpoint;
  std::string precision = "fp32";
  int shard_megabytes = static_cast<int>(ExportOptions().shard_bytes / megabyte);
  std::optional<std::string> tokenizer;
  bool adapter = false;
  bool same_model = false;
};

int export_program(const ExportFlags& flags) {
  if (flags.adapter && flags.shard_megabytes != ExportFlags().shard_megabytes)
    throw Diagnostic({},
                     "`--shard-size` can't be given with `--adapter`: peft reads only one file");
  Session session(target_for(find_machine(DeviceKind::cpu), flags));
  session.script.load(read_program(flags.file), flags.overrides);
  const Exported exported =
      export_model(session.script, {.folder = flags.folder,
                                    .checkpoint = flags.checkpoint,
                                    .precision = dtype_named(flags.precision).value(),
                                    .shard_bytes = flags.shard_megabytes * megabyte,
                                    .tokenizer = flags.tokenizer,
                                    .adapter = flags.adapter,
                                    .same_model = flags.same_model});
  std::ranges::for_each(exported.warnings, report);
  print(text::printable(fmt::format("exported step {}, from {}, to {}: {}", exported.step,
                                    exported.checkpoint.string(), flags.folder,
                                    fmt::join(exported.files, ", "))) +
        "\n");
  return 0;
}

}  // namespace

Command export_command() {
  const auto flags = std::make_shared<ExportFlags>();
  return {
      "export",
      "Writes the newest checkpoint as a Hugging Face folder",
      {flags->file_flag(),
       {.name = "DIR",
        .into = &flags->folder,
        .help = "The folder to write",
        .required = true,
        .check = [](const std::string& name) { return name.empty() ? "it is empty" : ""; }},
       flags->set_flag(),
       {"--checkpoint", &flags->checkpoint, "The checkpoint to export, if not the newest", "DIR"},
       {.name = "--precision",
        .into = &flags->precision,
        .help = "Of the weights (by default, fp32)",
        .choices = {"fp32", "bf16"}},
       {.name = "--shard-size",
        .into = &flags->shard_megabytes,
        .help = fmt::format("The most that one file of weights holds (by default, {})",
                            flags->shard_megabytes),
        .value_name = "MB",
        .range = {{1, 1'000'000}}},
       {"--tokenizer", &flags->tokenizer, "The tokenizer to include, if not the data's", "DIR"},
       {"--adapter", &flags->adapter, "Writes the adapters as a PEFT folder, and not merged"},
       {"--same-model", &flags->same_model,
        "Skips the check that the model computes what the checkpoint's did"}},
      [flags] { return export_program(*flags); }};
}

}  // namespace ppl

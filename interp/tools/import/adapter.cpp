#include "interp/tools/import/adapter.h"

#include <fmt/format.h>

#include <filesystem>

#include "support/files/paths.h"

namespace ppl::paddle {
namespace {

std::string read_adapter_folder(const Given& given) {
  const std::filesystem::path folder = expand_home(given.text());
  std::error_code absent;
  if (std::filesystem::exists(folder / "adapter_config.json", absent))
    return literal(std::filesystem::absolute(folder).lexically_normal().string());
  throw Diagnostic(
      given.value.span,
      "`lora_path` is no folder with an adapter_config.json, and ppl reads only peft's "
      "form of adapter")
      .help("convert it; or merge it in Paddle, and give the model's folder to `--model`");
}

}  // namespace

std::optional<std::string> read_lora(const Arguments& arguments, bool has_base, Draft& draft,
                                     Draft::Names& sources) {
  const Given* path = arguments.find("lora_path");
  if (path && !path->is_on()) path = nullptr;
  if (arguments.flag("lora") != true) {
    if (path) draft.warn("lora_path", "Paddle ignores `lora_path` without `lora`");
    return std::nullopt;
  }
  if (arguments.number("lora_plus_scale", 1) != 1) {
    throw Diagnostic(arguments.span("lora_plus_scale"),
                     "`lora_plus_scale` asks for LoRA+, which the importer doesn't map")
        .help("leave it out, and B has the learning rate of A");
  }
  if (!has_base) draft.warn("lora", "`lora` trains adapters on fresh weights, since none are read");
  sources.emplace_back("lora");
  if (path) {
    sources.emplace_back("lora_path");
    return ", adapter = " + read_adapter_folder(*path);
  }

  // PaddleNLP's script for fine-tuning has no `lora_alpha`, and its others take -1 for these.
  const int64_t rank = arguments.count("lora_rank", 8);
  const bool rslora = arguments.flag("rslora") == true;
  const Given* given = arguments.find("lora_alpha");
  double alpha = rslora ? 4 : 2 * static_cast<double>(rank);
  if (given && given->number(-1) != -1) alpha = given->number(1e-30);
  sources.insert(sources.end(), {"lora_rank", "lora_alpha", "rslora"});
  return fmt::format(", rank = {}, alpha = {}{}", rank, literal(alpha),
                     rslora ? ", rslora = true" : "");
}

}  // namespace ppl::paddle

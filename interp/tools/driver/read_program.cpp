#include "interp/tools/driver/read_program.h"

#include "interp/language/eval/object.h"
#include "support/diagnostic.h"

namespace ppl {

SourcePtr read_program(const std::filesystem::path& path) {
  const auto no_program = [&](std::string_view what) {
    return Diagnostic({}, "`{}` is {}, and not a program", path.string(), what);
  };
  const bool is_config = path.filename() == "config.json";
  if (std::error_code absent; is_config || exists(path / "config.json", absent)) {
    const std::filesystem::path folder = is_config ? path.parent_path() : path;
    throw no_program(is_config ? "a model's configuration" : "a model's folder")
        .help(fmt::format("write a .ppl file that has `model pretrained({})`, and name that",
                          describe(Text(folder.empty() ? "." : folder.string()), 4096)));
  }
  if (const auto ending = path.extension();
      ending == ".json" || ending == ".yaml" || ending == ".yml") {
    throw no_program(ending == ".json" ? "JSON" : "YAML")
        .help("`ppl import paddlenlp FILE` makes a program of PaddleNLP's arguments");
  }
  return read_source(path);
}

}  // namespace ppl

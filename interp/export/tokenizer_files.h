#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "interp/eval/settings.h"

namespace ppl {

struct TokenizerExport {
  std::map<std::string, std::string> files;  // Their contents, by name.
  // For config.json, where the model has been trained on another tokenizer than its own.
  std::map<std::string, std::optional<int32_t>> token_ids;
  std::optional<int32_t> largest_id;  // Likewise, unless it is the one for bytes.
};

// The first of these: the one in `chosen`, the data's, one for bytes if the data is those, and the
// one in the model's own folder. There may be none. Throws RunError.
TokenizerExport export_tokenizer(const Settings& settings,
                                 const std::optional<std::filesystem::path>& model_folder,
                                 const std::optional<std::filesystem::path>& chosen);

}  // namespace ppl

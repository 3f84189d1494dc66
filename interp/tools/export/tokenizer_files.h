#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "interp/tools/driver/tokenizers.h"

namespace ppl {

struct TokenizerExport {
  std::map<std::string, std::string> files;  // Their contents, by name.
  // For config.json, where they aren't those of the model's own folder.
  std::map<std::string, std::optional<int32_t>> token_ids;
  std::optional<int32_t> largest_id;  // Likewise, unless it is the one for bytes.
};

// The first of these: the one in `chosen`, the data's, one for bytes if the data is those, and the
// one in the model's own folder. There may be none. It has the chat template that was trained, and
// generation stops at the tokens that were. Throws RunError or a Diagnostic.
TokenizerExport export_tokenizer(const Settings& settings, const TrainedTokenizer& trained,
                                 const std::optional<std::filesystem::path>& model_folder,
                                 const std::optional<std::filesystem::path>& chosen);

}  // namespace ppl

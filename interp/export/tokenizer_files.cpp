#include "interp/export/tokenizer_files.h"

#include <array>
#include <nlohmann/json.hpp>

#include "interp/driver/data.h"
#include "runtime/error.h"
#include "runtime/files/json.h"
#include "runtime/files/paths.h"
#include "support/text.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* tokenizer_name = "tokenizer.json";
constexpr const char* tokenizer_config_name = "tokenizer_config.json";

constexpr std::array companions{
    tokenizer_config_name, "special_tokens_map.json", "added_tokens.json",  "vocab.json",
    "merges.txt",          "tokenizer.model",         "chat_template.json", "chat_template.jinja"};

// It takes tokenizer.json as it stands. Unless told so, transformers goes by the model's type.
constexpr const char* plain_class = "PreTrainedTokenizerFast";

// A byte-level BPE with no merges: byte b is token b, and is spelled as in GPT-2's vocabulary.
TokenizerExport export_bytes() {
  Json vocabulary = Json::object();
  for (char32_t byte = 0, spare = 256; byte < 256; ++byte) {
    const bool blank = byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD;
    vocabulary[text::encode(blank ? spare++ : byte)] = uint32_t{byte};
  }
  const Json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", false},
                   {"use_regex", false}};
  const Json tokenizer{
      {"version", "1.0"},
      {"added_tokens", Json::array()},
      {"normalizer", nullptr},
      {"pre_tokenizer", bytes},
      {"post_processor", nullptr},
      {"decoder", bytes},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  const Json config{{"tokenizer_class", plain_class}, {"clean_up_tokenization_spaces", false}};
  return {.files = {{tokenizer_name, tokenizer.dump(2) + "\n"},
                    {tokenizer_config_name, config.dump(2) + "\n"}},
          .token_ids = {{"bos_token_id", std::nullopt}, {"eos_token_id", std::nullopt}}};
}

TokenizerExport copy_files(const fs::path& json) {
  TokenizerExport copy{.files = {{tokenizer_name, read_json_text(json)}}};
  for (const char* name : companions) {
    const fs::path path = json.parent_path() / name;
    if (is_there(path)) copy.files[name] = read_json_text(path);
  }
  return copy;
}

// Away from its own model, a tokenizer must name its class and its end token itself.
TokenizerExport export_foreign(const TokenizerFiles& files) {
  TokenizerExport copy = copy_files(files.json());
  std::string& text = copy.files[tokenizer_config_name];
  const std::string origin = (files.json().parent_path() / tokenizer_config_name).string();
  Json config = text.empty() ? Json::object() : parse_json(text, origin);
  if (!config.is_object()) throw RunError("`{}` must hold an object", origin);
  if (config["tokenizer_class"].is_null()) config["tokenizer_class"] = plain_class;

  const Tokenizer tokenizer(files);
  if (files.end || config["eos_token"].is_null()) config["eos_token"] = tokenizer.end_token().text;
  if (files.end) copy.files.erase("special_tokens_map.json");  // It would overrule that.
  text = config.dump(2) + "\n";
  const std::vector<int32_t>& opening = tokenizer.opening();
  copy.token_ids = {{"bos_token_id", opening.empty() ? std::nullopt : std::optional(opening[0])},
                    {"eos_token_id", tokenizer.end_token().id}};
  copy.largest_id = tokenizer.largest_id();
  return copy;
}

}  // namespace

TokenizerExport export_tokenizer(const Settings& settings,
                                 const std::optional<fs::path>& model_folder,
                                 const std::optional<fs::path>& chosen) {
  const std::optional<TokenizerFiles> named =
      chosen ? TokenizerFiles{*chosen} : tokenizer_files(settings);
  if (!named && reads_text(settings)) return export_bytes();
  const fs::path own = model_folder.value_or("") / tokenizer_name;
  const bool has_own = model_folder && is_there(own);
  if (std::error_code absent;
      named && (named->end || !has_own || !fs::equivalent(named->json(), own, absent))) {
    return export_foreign(*named);
  }

  TokenizerExport copy = has_own ? copy_files(own) : TokenizerExport();
  if (has_own)
    copy.files.try_emplace(tokenizer_config_name,
                           Json{{"tokenizer_class", plain_class}}.dump(2) + "\n");
  // It speaks of the model's own tokens.
  constexpr const char* generation_name = "generation_config.json";
  if (model_folder && is_there(*model_folder / generation_name)) {
    copy.files[generation_name] = read_json_text(*model_folder / generation_name);
  }
  return copy;
}

}  // namespace ppl

#include "interp/tools/export/tokenizer_files.h"

#include <array>
#include <nlohmann/json.hpp>

#include "runtime/data/chat_template.h"
#include "runtime/tokenizer/folder.h"
#include "support/error.h"
#include "support/files/json.h"
#include "support/files/paths.h"
#include "support/text.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* tokenizer_name = "tokenizer.json";
constexpr const char* tokenizer_config_name = "tokenizer_config.json";
constexpr const char* special_tokens_name = "special_tokens_map.json";
constexpr const char* template_name = "chat_template.jinja";
constexpr const char* generation_name = "generation_config.json";

constexpr std::array companions{tokenizer_config_name, special_tokens_name, "added_tokens.json",
                                "vocab.json",          "merges.txt",        "tokenizer.model",
                                "chat_template.json",  template_name};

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

// Leaves the file's bytes alone, or absent, unless `change` changes what it holds.
template <typename Change>
void edit_file(TokenizerExport& copy, const char* name, Change change) {
  const auto found = copy.files.find(name);
  const Json before = found == copy.files.end() ? Json::object() : parse_json(found->second, name);
  if (!before.is_object()) throw RunError("the tokenizer's {} must hold an object", name);
  Json after = before;
  change(after);
  if (after != before) copy.files[name] = after.dump(2) + "\n";
}

void set_end_token(TokenizerExport& copy, const Tokenizer& tokenizer, int32_t id) {
  const auto set = [&](Json& file) { file["eos_token"] = tokenizer.spelling_of(id); };
  edit_file(copy, tokenizer_config_name, set);
  if (copy.files.contains(special_tokens_name)) edit_file(copy, special_tokens_name, set);
  copy.token_ids["eos_token_id"] = id;
}

// Older readers look only in the settings, and newer ones prefer the file.
void set_templates(TokenizerExport& copy, const Tokenizer::Names& templates) {
  copy.files.erase("chat_template.json");
  copy.files.erase(template_name);
  edit_file(copy, tokenizer_config_name, [&](Json& config) {
    if (templates.size() == 1 && templates.contains("default")) {
      config["chat_template"] = copy.files[template_name] = templates.at("default");
      return;
    }
    config["chat_template"] = Json::array();
    for (const auto& [name, source] : templates)
      config["chat_template"].push_back({{"name", name}, {"template", source}});
  });
}

// Away from its own model, a tokenizer must name its special tokens itself, and have no class that
// would change its stages.
void detach(TokenizerExport& copy, const TokenizerFiles& files, const Tokenizer& tokenizer) {
  if (const tokenizer::Folder folder(files); folder.class_imposed)
    copy.files[tokenizer_name] = folder.stages.dump(2) + "\n";
  edit_file(copy, tokenizer_config_name,
            [](Json& config) { config["tokenizer_class"] = plain_class; });
  set_end_token(copy, tokenizer, tokenizer.closing().back());
  const std::vector<int32_t>& opening = tokenizer.opening();
  copy.token_ids["bos_token_id"] = opening.empty() ? std::nullopt : std::optional(opening[0]);
  copy.largest_id = tokenizer.largest_id();
}

// The model's settings for sampling hold with any tokenizer, but its ids only with its own.
void add_generation_settings(TokenizerExport& copy, const std::optional<fs::path>& model_folder,
                             bool own_tokens, std::set<int32_t> stops) {
  if (model_folder && is_there(*model_folder / generation_name))
    copy.files[generation_name] = read_json_text(*model_folder / generation_name);
  edit_file(copy, generation_name, [&](Json& settings) {
    for (auto entry = settings.begin(); !own_tokens && entry != settings.end();) {
      const bool names_tokens = entry.key().ends_with("_id") || entry.key().ends_with("_ids") ||
                                entry.key().ends_with("suppress_tokens");
      entry = names_tokens ? settings.erase(entry) : std::next(entry);
    }
    const Json known = settings.value("eos_token_id", Json());
    Json ends = known.is_array() ? known : known.is_null() ? Json::array() : Json::array({known});
    const size_t before = ends.size();
    std::erase_if(stops, [&](int32_t id) { return std::count(ends.begin(), ends.end(), id) > 0; });
    for (const int32_t id : stops) ends.push_back(id);
    if (ends.size() == before) return;
    settings["eos_token_id"] = ends.size() == 1 ? ends[0] : ends;
    settings.erase("_from_model_config");  // Or transformers may make it anew from config.json.
  });
}

}  // namespace

TokenizerExport export_tokenizer(const Settings& settings, const TrainedTokenizer& trained,
                                 const std::optional<fs::path>& model_folder,
                                 const std::optional<fs::path>& chosen) {
  const std::optional<TokenizerFiles> named =
      chosen ? TokenizerFiles{*chosen} : trained.find_in(settings);
  TokenizerExport copy;
  if (!named && !reads_text(settings)) {
    if (const TokenizerFiles own{model_folder.value_or("")}; model_folder && is_there(own.json())) {
      copy = copy_files(own.json());
      copy.files.try_emplace(tokenizer_config_name,
                             Json{{"tokenizer_class", plain_class}}.dump(2) + "\n");
    }
    add_generation_settings(copy, model_folder, true, {});
    return copy;
  }

  const Tokenizer tokenizer(named);
  std::error_code absent;
  const bool own = !tokenizer.is_bytes() && model_folder &&
                   fs::equivalent(named->json().parent_path(), *model_folder, absent);
  copy = tokenizer.is_bytes() ? export_bytes() : copy_files(named->json());
  if (!tokenizer.is_bytes() && (!own || named->end || named->path == named->json() ||
                                !copy.files.contains(tokenizer_config_name))) {
    detach(copy, *named, tokenizer);
  }

  if (trained.plain_chatml) {
    set_templates(copy, {{"default", plain_chatml(tokenizer)}});
    if (const auto end = tokenizer.added_tokens().find("<|im_end|>");
        end != tokenizer.added_tokens().end()) {
      set_end_token(copy, tokenizer, end->second);
    }
  } else if (!tokenizer.chat_templates().empty()) {
    set_templates(copy, tokenizer.chat_templates());
  }
  std::set<int32_t> stops = trained.stops;
  stops.insert(tokenizer.stop_tokens().begin(), tokenizer.stop_tokens().end());
  add_generation_settings(copy, model_folder, own, std::move(stops));
  return copy;
}

}  // namespace ppl

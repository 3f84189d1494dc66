#include "runtime/tokenizer/folder.h"

#include <algorithm>
#include <array>

#include "runtime/tokenizer/field.h"
#include "support/files/glob.h"
#include "support/files/json.h"
#include "support/files/paths.h"
#include "support/text.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using tokenizer::AddedToken, tokenizer::Field, tokenizer::Folder;

constexpr const char* settings_name = "tokenizer_config.json";
constexpr const char* special_tokens_name = "special_tokens_map.json";
constexpr const char* added_tokens_name = "added_tokens.json";
constexpr const char* template_name = "chat_template.jinja";
constexpr const char* more_templates = "additional_chat_templates/*.jinja";
constexpr std::array model_configs{"config.json", "generation_config.json"};

// A JSON file beside tokenizer.json. If it is absent, all its members are null.
class Companion {
 public:
  explicit Companion(const fs::path& path)
      : name_(path.string()), json_(is_there(path) ? read_json_file(path) : Json::object()) {}

  Field root() const { return {json_, name_}; }
  Field operator[](std::string_view key) const { return root()[key]; }

 private:
  std::string name_;
  Json json_;
};

void require_tokenizer_json(const TokenizerFiles& files) {
  if (!is_there(files.path)) {
    throw RunError("there is no `{}`: `tokenizer` takes a folder, and downloads nothing",
                   files.path.string());
  }
  if (is_there(files.json()) || !has_tokenizer(files.path)) return;
  throw RunError(
      "`{}` is missing, and ppl doesn't read tokenizer.model or vocab.json: download it, or have "
      "transformers' `save_pretrained` write it",
      files.json().string());
}

AddedToken read_added_token(const Field& entry, bool special) {
  if (entry.is_text()) return {.content = entry.text(), .normalized = !special};
  if (entry["single_word"].flag(false))
    throw entry["single_word"].lacking("a token that matches only as a whole word");
  return {entry["content"].text(), entry["lstrip"].flag(false), entry["rstrip"].flag(false),
          entry["normalized"].flag(!entry["special"].flag(special))};
}

// A token that only a name or a list mentions is added if it is new, and otherwise left as it is.
void mention(AddedToken token, Folder& folder) {
  if (std::ranges::count(folder.added, token.content, &AddedToken::content) == 0)
    folder.added.push_back(std::move(token));
}

void read_special_tokens(const std::vector<Field>& files, Folder& folder) {
  std::map<std::string, AddedToken> named;
  std::vector<AddedToken> listed;
  const auto read = [&](const std::string& key, const Field& value) {
    if (key.ends_with("_token") && (value.is_text() || value.is_record()))
      named[key] = read_added_token(value, true);
  };
  for (const Field& file : files) {
    file.for_each_member(read);
    for (const Field& more : {file["additional_special_tokens"], file["extra_special_tokens"]}) {
      if (more.is_record()) {
        more.for_each_member(read);
        continue;
      }
      for (const Field& entry : more.items()) listed.push_back(read_added_token(entry, true));
    }
  }
  // New ones get their ids in this order.
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token"}) {
    if (named.contains(key)) mention(named[key], folder);
  }
  for (const auto& [key, token] : named) {
    mention(token, folder);
    folder.special_tokens[key] = token.content;
  }
  for (AddedToken& token : listed) mention(std::move(token), folder);
}

void read_added_tokens(const fs::path& directory, const Companion& settings, Folder& folder) {
  const std::string name = (directory / "tokenizer.json").string();
  for (const Field& entry : Field(folder.stages, name)["added_tokens"].items())
    folder.added.push_back(read_added_token(entry, false));

  // The two older files count only if the settings don't list the added tokens.
  const Field listed = settings["added_tokens_decoder"];
  const Companion special(directory / special_tokens_name);
  std::map<double, AddedToken> by_id;
  if (listed.is_null()) {
    const Companion older(directory / added_tokens_name);
    older.root().for_each_member([&](const std::string& content, const Field& id) {
      by_id[id.number()] = {.content = content, .normalized = true};
    });
    for (auto& [id, token] : by_id) mention(std::move(token), folder);
    return read_special_tokens({settings.root(), special.root()}, folder);
  }
  listed.for_each_member([&](const std::string& id, const Field& entry) {
    by_id[std::strtod(id.c_str(), nullptr)] = read_added_token(entry, false);
  });
  for (auto& [id, token] : by_id) folder.added.push_back(std::move(token));
  read_special_tokens({settings.root()}, folder);
  if (const Field end = special["eos_token"]; !end.is_null())
    folder.special_tokens.try_emplace("eos_token", read_added_token(end, true).content);
}

// transformers builds these two classes' stages itself, whatever tokenizer.json says, unless the
// model's type names another tokenizer. So it reads SmolLM2's without the rule for digits.
bool impose_class(const Companion& settings, const Companion& model, Json& stages) {
  const Field named = settings["tokenizer_class"];
  const Field type = model["model_type"];
  if (!named.is_text() || (type.is_text() && type.text() != "llama" && type.text() != "gpt2"))
    return false;
  const Field prefix = settings["add_prefix_space"];
  const bool of_bytes = stages["pre_tokenizer"].dump().find("ByteLevel") != std::string::npos;
  if (named.text().starts_with("GPT2Tokenizer") && of_bytes) {
    stages["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", prefix.flag(false)}};
  } else if (named.text().starts_with("LlamaTokenizer") && !of_bytes) {
    const char* scheme = !prefix.flag(true)               ? "never"
                         : settings["legacy"].flag(false) ? "always"
                                                          : "first";
    stages["pre_tokenizer"] = {
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
  } else {
    return false;
  }
  stages["normalizer"] = nullptr;
  return true;
}

std::string read_template(const fs::path& path) {
  std::string source = read_json_text(path);
  if (const auto flaw = text::find_flaw(source))
    throw RunError("`{}` is {}; {}", path.string(), flaw->cause, flaw->advice);
  if (source.starts_with(text::byte_order_mark)) source.erase(0, text::byte_order_mark.size());
  return source;
}

std::map<std::string, std::string> read_templates(const TokenizerFiles& files,
                                                  const Companion& settings) {
  if (files.chat_template) return {{"default", read_template(*files.chat_template)}};
  const fs::path directory = files.json().parent_path();
  std::map<std::string, std::string> templates;
  if (is_there(directory / template_name))
    templates["default"] = read_template(directory / template_name);
  for (const fs::path& path : match_glob(directory, more_templates))
    templates[path.stem()] = read_template(path);
  if (!templates.empty()) return templates;

  const Field inside = settings["chat_template"];
  if (inside.is_text()) return {{"default", inside.text()}};
  for (const Field& entry : inside.items())
    templates[entry["name"].text()] = entry["template"].text();
  return templates;
}

}  // namespace

fs::path TokenizerFiles::json() const {
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(path, ignored) ||
                       (path.extension() == ".json" && !fs::is_directory(path, ignored));
  return is_file ? path : path / "tokenizer.json";
}

std::vector<fs::path> TokenizerFiles::all() const {
  const fs::path directory = json().parent_path();
  std::vector<fs::path> files{json()};
  for (const char* name : {settings_name, special_tokens_name, added_tokens_name, template_name,
                           model_configs[0], model_configs[1]}) {
    files.push_back(directory / name);
  }
  std::ranges::copy(match_glob(directory, more_templates), std::back_inserter(files));
  if (chat_template) files.push_back(*chat_template);
  std::erase_if(files, std::not_fn(is_there));
  return files;
}

bool has_tokenizer(const fs::path& folder) {
  constexpr std::array names{
      "tokenizer.json", settings_name, special_tokens_name, "tokenizer.model", "spiece.model",
      "vocab.json",     "vocab.txt",   "merges.txt",        "tekken.json",     "tiktoken.model"};
  return std::ranges::any_of(names, [&](const char* name) { return name_is_taken(folder / name); });
}

std::map<std::string, std::string> tokenizer::read_chat_templates(const TokenizerFiles& files) {
  return read_templates(files, Companion(files.json().parent_path() / settings_name));
}

Folder::Folder(const TokenizerFiles& files) {
  require_tokenizer_json(files);
  const fs::path directory = files.json().parent_path();
  stages = read_json_file(files.json());
  const Companion settings(directory / settings_name);
  for (const char* name : {"split_special_tokens", "sanitize_control_tokens"}) {
    if (settings[name].flag(false)) throw settings[name].lacking("special tokens as plain text");
  }
  read_added_tokens(directory, settings, *this);
  class_imposed = files.json() != files.path &&
                  impose_class(settings, Companion(directory / model_configs[0]), stages);
  chat_templates = read_templates(files, settings);
  for (const char* name : model_configs) {
    const Companion config(directory / name);
    const Field ids = config["eos_token_id"];
    for (const Field& id : ids.is_list() || ids.is_null() ? ids.items() : std::vector{ids})
      stop_ids.push_back(id.number());
  }
}

}  // namespace ppl

#include "runtime/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>

#include "runtime/files/json.h"
#include "runtime/files/paths.h"
#include "runtime/tokenizer/added_tokens.h"
#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/splitter.h"

namespace ppl {

using tokenizer::AddedTokens, tokenizer::Bpe, tokenizer::Field, tokenizer::Match,
    tokenizer::Normalizer, tokenizer::quote, tokenizer::Splitter, tokenizer::steps_of,
    tokenizer::Word;
namespace fs = std::filesystem;

namespace {

// Beside tokenizer.json, in the order in which they are asked for the end token.
constexpr std::array companions{"tokenizer_config.json", "special_tokens_map.json", "config.json"};
constexpr std::array usual_end_tokens{"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};

void add_template(const Field& step, std::vector<int32_t>& opening, std::vector<int32_t>& closing) {
  constexpr size_t max_tokens = 256;
  std::vector<int32_t> before;
  int texts = 0;
  for (const Field& item : step["single"].items()) {
    if (!item["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    const std::string& name = item["SpecialToken"]["id"].text();
    const Field ids = step["special_tokens"][name]["ids"];
    if (ids.is_null()) throw item.error(fmt::format("names {}, which has no ids", quote(name)));
    for (const Field& id : ids.items()) (texts == 0 ? before : closing).push_back(id.id());
    if (before.size() + closing.size() > max_tokens)
      throw step.error(fmt::format("adds over {} tokens", max_tokens));
  }
  if (texts != 1) throw step["single"].error("must hold the text once");
  opening.insert(opening.begin(), before.begin(), before.end());
}

void read_post_processor(const Field& stage, std::vector<int32_t>& opening,
                         std::vector<int32_t>& closing) {
  const auto id_in = [](const Field& pair) {
    const std::vector<Field> items = pair.items();
    if (items.size() != 2) throw pair.error("must be a token and its id");
    return items[1].id();
  };
  for (const Field& step : steps_of(stage, "processors")) {
    const std::string& type = step["type"].text();
    if (type == "TemplateProcessing") {
      add_template(step, opening, closing);
    } else if (type == "RobertaProcessing") {
      opening.insert(opening.begin(), id_in(step["cls"]));
      closing.push_back(id_in(step["sep"]));
    } else if (type != "ByteLevel") {  // That one changes only offsets.
      throw step.lacking("the post-processor " + quote(type),
                         "ByteLevel, TemplateProcessing and RobertaProcessing");
    }
  }
}

}  // namespace

struct Tokenizer::Stages {
  explicit Stages(const Field& root)
      : model(root["model"]), normalizer(root["normalizer"]), splitter(root["pre_tokenizer"]) {
    for (const Field& entry : root["added_tokens"].items()) {
      if (entry["single_word"].flag(false))
        throw entry["single_word"].lacking("a token that matches only as a whole word");
      const std::string& content = entry["content"].text();
      const AddedTokens::Token token{entry["id"].id(), entry["lstrip"].flag(false),
                                     entry["rstrip"].flag(false)};
      if (entry["normalized"].flag(!entry["special"].flag(false))) {
        in_normalized_text.add(normalizer(content), token);
      } else {
        in_raw_text.add(content, token);
      }
      added.push_back({token.id, content});
    }
  }

  std::optional<Token> find(const std::string& text) const {
    if (const auto token = std::ranges::find(added, text, &Token::text); token != added.end())
      return *token;
    if (const std::optional<int32_t> id = model.id_of(text)) return Token{*id, text};
    return std::nullopt;
  }

  // A model's config often has its class's default id, so that counts only for an added token.
  std::optional<Token> end_named_in(const fs::path& path) const {
    const std::string name = path.string();
    const auto json = read_json_file(path);
    const Field root(json, name);
    if (const Field token = root["eos_token"]; !token.is_null()) {
      const std::string& text = (token.is_text() ? token : token["content"]).text();
      if (auto found = find(text)) return found;
      throw token.error(fmt::format("is {}, which the tokenizer doesn't have", quote(text)));
    }
    const Field ids = root["eos_token_id"];
    for (const Field& id : ids.is_list() || ids.is_null() ? ids.items() : std::vector{ids}) {
      for (const Token& token : added) {
        if (token.id == id.number()) return token;
      }
    }
    return std::nullopt;
  }

  Token find_end(const TokenizerFiles& files) const {
    const fs::path json = files.json();
    if (files.end) {
      if (auto found = find(*files.end)) return *found;
      throw RunError("`{}` has no token {}", json.string(), quote(*files.end));
    }
    for (const char* name : companions) {
      const fs::path path = json.parent_path() / name;
      if (auto found = is_there(path) ? end_named_in(path) : std::nullopt) return *found;
    }
    for (const char* text : usual_end_tokens) {
      if (auto found = find(text)) return *found;
    }
    if (added.empty() && model.largest_id() == 255) {
      throw RunError(
          "`{}` has only bytes, and no token that ends a document: write `tokenizer = bytes`",
          json.string());
    }
    throw RunError(
        "nothing beside `{}` says which token ends a document: add a tokenizer_config.json with an "
        "`eos_token`, or write `tokenizer(DIR, end = \"...\")`",
        json.string());
  }

  Bpe model;
  Normalizer normalizer;
  Splitter splitter;
  AddedTokens in_raw_text;
  AddedTokens in_normalized_text;
  std::vector<Token> added;
};

fs::path TokenizerFiles::json() const {
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(path, ignored) ||
                       (path.extension() == ".json" && !fs::is_directory(path, ignored));
  return is_file ? path : path / "tokenizer.json";
}

std::vector<fs::path> TokenizerFiles::all() const {
  std::vector<fs::path> files{json()};
  for (const char* name : companions) files.push_back(files[0].parent_path() / name);
  std::erase_if(files, std::not_fn(is_there));
  return files;
}

Tokenizer::Tokenizer(const TokenizerFiles& files) {
  const fs::path path = files.json();
  if (!is_there(files.path))
    throw RunError("there is no `{}`: `tokenizer` takes a folder, and downloads nothing",
                   files.path.string());
  for (const char* older : {"tokenizer.model", "vocab.json"}) {
    if (is_there(path) || !is_there(path.parent_path() / older)) continue;
    throw RunError(
        "`{}` is missing, and ppl doesn't read {}: transformers' `save_pretrained` "
        "writes the one from the other",
        path.string(), older);
  }
  const std::string name = path.string();
  const auto json = read_json_file(path);
  const Field root(json, name);
  stages_ = std::make_shared<const Stages>(root);
  read_post_processor(root["post_processor"], opening_, closing_);
  end_ = stages_->find_end(files);
  if (closing_.empty() || closing_.back() != end_.id) closing_.push_back(end_.id);
}

int32_t Tokenizer::largest_id() const {
  int32_t largest = stages_->model.largest_id();
  for (const Token& token : stages_->added) largest = std::max(largest, token.id);
  return largest;
}

void Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids) const {
  // Most words recur, so each is merged once, and then copied from where its tokens are.
  std::unordered_map<std::string, Match> known;
  const auto add_word = [&](std::string word) {
    const auto [entry, is_new] = known.try_emplace(std::move(word), Match{ids.size(), 0});
    auto& [begin, end] = entry->second;
    if (is_new) {
      stages_->model.encode(entry->first, ids);
      end = ids.size();
    } else {
      for (size_t i = begin; i < end; ++i) ids.push_back(ids[i]);
    }
  };

  bool first = true;
  for (const auto& [raw, raw_token] : stages_->in_raw_text.cut(text)) {
    const std::string normalized = stages_->normalizer(std::string(raw));
    for (const auto& [plain, token] : stages_->in_normalized_text.cut(normalized)) {
      for (Word& word : stages_->splitter({std::string(plain), first}))
        add_word(std::move(word.text));
      if (token) ids.push_back(*token);
      first = false;
    }
    if (raw_token) ids.push_back(*raw_token);
  }
}

}  // namespace ppl

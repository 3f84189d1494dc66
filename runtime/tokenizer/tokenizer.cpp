#include "runtime/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>

#include "runtime/tokenizer/added_tokens.h"
#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/folder.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/splitter.h"

namespace ppl {

using tokenizer::AddedTokens, tokenizer::Bpe, tokenizer::Field, tokenizer::Match,
    tokenizer::Normalizer, tokenizer::quote, tokenizer::Splitter, tokenizer::steps_of,
    tokenizer::Word;

namespace {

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
    for (const auto& [text, id] : model.vocabulary()) spellings[id] = text;
  }

  // Whatever ids the files give them, a token that the model lacks gets the next one.
  std::map<std::string, int32_t> add(const std::vector<tokenizer::AddedToken>& tokens) {
    std::map<std::string, int32_t> ids;
    auto next = static_cast<int32_t>(model.vocabulary().size());
    for (const auto& [content, before, after, normalized] : tokens) {
      if (content.empty()) continue;
      const int32_t id =
          ids.try_emplace(content, model.id_of(content).value_or(next)).first->second;
      next = std::max(next, id + 1);
      spellings[id] = content;
    }
    // Of a token that is listed twice, the later entry holds.
    std::set<std::string> seen;
    for (auto token = tokens.rbegin(); token != tokens.rend(); ++token) {
      if (token->content.empty() || !seen.insert(token->content).second) continue;
      const AddedTokens::Token added{ids[token->content], token->takes_space_before,
                                     token->takes_space_after};
      if (token->normalized) {
        in_normalized_text.add(normalizer(MaskedText(token->content)).text(), added);
      } else {
        in_raw_text.add(token->content, added);
      }
    }
    return ids;
  }

  // So is the tokenizer that an export writes for bytes.
  bool spells_only_bytes() const {
    return spellings.size() == 256 && std::ranges::all_of(spellings, [&](const auto& token) {
             return token.first < 256 && splitter.unspell(token.second) ==
                                             std::string(1, static_cast<char>(token.first));
           });
  }

  Bpe model;
  Normalizer normalizer;
  Splitter splitter;
  AddedTokens in_raw_text;
  AddedTokens in_normalized_text;
  std::map<int32_t, std::string> spellings;
};

Tokenizer::Tokenizer(const std::optional<TokenizerFiles>& files) {
  if (!files) return;
  tokenizer::Folder folder(*files);
  const std::string path = files->json().string();
  const Field root(folder.stages, path);
  const auto stages = std::make_shared<Stages>(root);
  name_ = fmt::format("the tokenizer `{}`", files->path.string());
  added_ = stages->add(folder.added);
  special_tokens_ = std::move(folder.special_tokens);
  chat_templates_ = std::move(folder.chat_templates);
  if (added_.empty() && !files->end && stages->spells_only_bytes()) return;
  stages_ = stages;

  // A model's config often has its class's default id, so that counts only for an added token.
  std::vector<int32_t> stop_ids;
  for (const double wanted : folder.stop_ids) {
    for (const auto& [text, id] : added_) {
      if (id == wanted) stop_ids.push_back(id);
    }
  }
  const int32_t end = find_end(*files, stop_ids);
  special_tokens_["eos_token"] = spelling_of(end);
  stop_tokens_ = {stop_ids.begin(), stop_ids.end()};
  stop_tokens_.insert(end);
  read_post_processor(root["post_processor"], opening_, closing_);
  if (closing_.empty() || closing_.back() != end) closing_.push_back(end);
}

int32_t Tokenizer::find_end(const TokenizerFiles& files,
                            const std::vector<int32_t>& stop_ids) const {
  const auto find = [&](const std::string& text) {
    return added_.contains(text) ? added_.at(text) : stages_->model.id_of(text);
  };
  if (files.end || special_tokens_.contains("eos_token")) {
    const std::string& text = files.end ? *files.end : special_tokens_.at("eos_token");
    if (const auto id = find(text)) return *id;
    throw RunError("`{}` has no token {}", files.json().string(), quote(text));
  }
  if (!stop_ids.empty()) return stop_ids[0];
  for (const char* text : usual_end_tokens) {
    if (const auto id = find(text)) return *id;
  }
  throw RunError(
      "nothing beside `{}` says which token ends a document: add a tokenizer_config.json with an "
      "`eos_token`, or write `tokenizer(DIR, end = \"...\")`",
      files.json().string());
}

int32_t Tokenizer::largest_id() const {
  return is_bytes() ? 255 : stages_->spellings.rbegin()->first;
}

bool Tokenizer::has_vocabulary_of(const Tokenizer& other) const {
  if (is_bytes() || other.is_bytes()) return is_bytes() == other.is_bytes();
  return stages_->spellings == other.stages_->spellings;
}

std::string Tokenizer::spelling_of(int32_t id) const {
  if (is_bytes()) return id < 256 ? std::string(1, static_cast<char>(id)) : "";
  const auto found = stages_->spellings.find(id);
  return found == stages_->spellings.end() ? "" : found->second;
}

std::string Tokenizer::decode(int32_t id) const {
  std::string spelling = spelling_of(id);
  if (is_bytes()) return spelling;
  if (const std::optional<char> byte = stages_->model.byte_of(id)) return {*byte};
  return added_.contains(spelling) ? spelling : stages_->splitter.unspell(spelling);
}

void Tokenizer::encode(const MaskedText& text, std::vector<MaskedId>& ids) const {
  if (is_bytes()) {
    for (size_t i = 0; i < text.size(); ++i)
      ids.push_back({static_cast<uint8_t>(text.text()[i]), text.counts(i)});
    return;
  }

  // Most words recur, so each is merged once, and then copied from where its tokens are.
  std::unordered_map<std::string, Match> known;
  const auto add_word = [&](const MaskedText& word) {
    if (word.end_of_run(0) < word.size()) return stages_->model.encode(word, ids);
    const auto [entry, is_new] = known.try_emplace(word.text(), Match{ids.size(), 0});
    auto& [begin, end] = entry->second;
    if (is_new) {
      stages_->model.encode(word, ids);
      end = ids.size();
    } else {
      for (size_t i = begin; i < end; ++i) ids.push_back({ids[i].id, word.counts(0)});
    }
  };

  bool first = true;
  for (auto& [raw, raw_token] : stages_->in_raw_text.cut(text)) {
    for (auto& [plain, token] :
         stages_->in_normalized_text.cut(stages_->normalizer(std::move(raw)))) {
      for (const Word& word : stages_->splitter({std::move(plain), first})) add_word(word.text);
      if (token) ids.push_back(*token);
      first = false;
    }
    if (raw_token) ids.push_back(*raw_token);
  }
}

}  // namespace ppl

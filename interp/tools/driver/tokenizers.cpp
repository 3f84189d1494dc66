#include "interp/tools/driver/tokenizers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/ledger.h"
#include "runtime/data/source.h"
#include "runtime/tokenizer/folder.h"
#include "runtime/tokenizer/tokenizer.h"
#include "support/error.h"
#include "support/files/json.h"

namespace ppl {
namespace {

constexpr const char* tokenizer_key = "data.tokenizer";
constexpr const char* template_key = "data.chat_template";
constexpr const char* stops_key = "data.stop_tokens";
constexpr const char* plain_chatml_words = "plain ChatML";

// Each with the setting that has it.
std::vector<std::pair<const char*, const Ingredient*>> sources_of_text(const Settings& settings) {
  std::vector<std::pair<const char*, const Ingredient*>> found;
  for (const auto& [key, source] : {std::pair{"data.source", settings.source},
                                    std::pair{"data.validation", settings.validation}}) {
    for (size_t i = 0; source && i < source->ingredients.size(); ++i) {
      if (source->ingredients[i].text()) found.emplace_back(key, &source->ingredients[i]);
    }
  }
  return found;
}

std::string checksum_of_text(const std::string& text) {
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

std::optional<std::string> identify_tokenizer(const Settings& settings) {
  const std::optional<TokenizerFiles> files = tokenizer_files(settings);
  if (!files) return reads_text(settings) ? std::optional<std::string>("bytes") : std::nullopt;
  const std::string json = read_json_text(files->json());
  constexpr size_t more_than_bytes_take = 1 << 14;
  if (json.size() < more_than_bytes_take && Tokenizer(files).is_bytes()) return "bytes";
  return fmt::format("the tokenizer.json {}{}", checksum_of_text(json),
                     files->end ? ", ending with " + *files->end : "");
}

std::string identify_template(const TokenizerFiles& files) {
  return "the template " +
         checksum_of_text(nlohmann::json(tokenizer::read_chat_templates(files)).dump());
}

}  // namespace

std::optional<TokenizerFiles> tokenizer_files(const Settings& settings) {
  for (const auto& [key, source] : sources_of_text(settings)) {
    if (source->text()->tokenizer) return source->text()->tokenizer;
  }
  return std::nullopt;
}

bool reads_text(const Settings& settings) {
  return settings.source && std::ranges::any_of(settings.source->ingredients, &Ingredient::text);
}

void require_one_vocabulary(const Settings& settings) {
  const auto sources = sources_of_text(settings);
  const auto path_of = [](const Ingredient& source) {
    return source.text()->tokenizer.value_or(TokenizerFiles()).path;
  };
  std::set<std::filesystem::path> seen;
  for (const auto& [key, source] : sources) {
    const Ingredient& first = *sources[0].second;
    if (!seen.insert(path_of(*source)).second || source == &first) continue;
    const std::optional<TokenizerFiles>& files = source->text()->tokenizer;
    const bool alike = blaming(settings.span_of(key), [&] {
      return Tokenizer(files).has_vocabulary_of(Tokenizer(first.text()->tokenizer));
    });
    if (alike) continue;
    throw Diagnostic(settings.span_of(key), "{} has another tokenizer than {}", name_of(*source),
                     name_of(first))
        .note("one id would stand for two tokens")
        .help("give each source the same `tokenizer`; without one it has the model's, or `bytes`");
  }
}

TrainedTokenizer::Entries TrainedTokenizer::describe(const Settings& settings,
                                                     const Blend* training,
                                                     const Blend* validation) {
  Entries entries;
  if (const auto name = identify_tokenizer(settings)) entries[tokenizer_key] = *name;
  std::set<int32_t> stops;
  std::set<std::string> templates;
  const auto add = [&](const DataSource& source, const Blend& blend) {
    for (size_t i = 0; i < source.ingredients.size(); ++i) {
      Conventions taught = blend.source(i).conventions();
      if (&blend == training) stops.merge(taught.stops);
      if (taught.plain_chatml) templates.insert(plain_chatml_words);
      if (taught.own_template)
        templates.insert(identify_template(*source.ingredients[i].text()->tokenizer));
    }
  };
  if (training) add(*settings.source, *training);
  if (!templates.empty()) entries[template_key] = *templates.begin();
  if (validation) add(*settings.validation, *validation);
  if (templates.size() > 1) {
    throw RunError(
        "the chats are written by {} different templates, and a model has only one: give their "
        "sources the same `tokenizer` and `format`",
        templates.size());
  }
  if (!stops.empty()) entries[stops_key] = fmt::format("{}", fmt::join(stops, " "));
  return entries;
}

void TrainedTokenizer::require_same_kind(const Settings& settings) const {
  const std::optional<std::string> now = identify_tokenizer(settings);
  if (!tokenizer || !now || (tokenizer == "bytes") == (now == "bytes")) return;
  throw Diagnostic(settings.span_of("data.source"),
                   "the run was trained on {}, and the data has {}", *tokenizer, *now)
      .note("one id would stand for two tokens")
      .help("give the source the run's `tokenizer`, or branch with `checkpoint.from`");
}

TrainedTokenizer::TrainedTokenizer(const Entries& saved) {
  if (saved.contains(tokenizer_key)) tokenizer = saved.at(tokenizer_key);
  if (saved.contains(template_key)) {
    plain_chatml = saved.at(template_key) == plain_chatml_words;
    if (!plain_chatml) chat_template = saved.at(template_key);
  }
  std::istringstream ids(saved.contains(stops_key) ? saved.at(stops_key) : "");
  for (int32_t id = 0; ids >> id;) stops.insert(id);
}

std::optional<TokenizerFiles> TrainedTokenizer::find_in(const Settings& settings) const {
  const auto changed = [&](std::string_view what) {
    return Diagnostic(settings.span_of("data.source"),
                      "the data's {} has changed since the checkpoint", what)
        .help("restore the one that was trained, or name it with `--tokenizer DIR`");
  };
  if (const auto now = identify_tokenizer(settings); tokenizer && now && now != tokenizer)
    throw changed("tokenizer").note(fmt::format("it was {}, and is {}", *tokenizer, *now));
  if (!chat_template) return tokenizer_files(settings);
  for (const auto& [key, source] : sources_of_text(settings)) {
    const std::optional<TokenizerFiles>& files = source->text()->tokenizer;
    if (files && identify_template(*files) == chat_template) return files;
  }
  throw changed("chat template");
}

}  // namespace ppl

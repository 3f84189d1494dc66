#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/from_json.h"
#include "interp/language/eval/identity.h"
#include "interp/language/eval/settings.h"
#include "runtime/data/source.h"

namespace ppl {
namespace {

// Each may hold a file open, and is opened in turn.
constexpr size_t max_ingredients = 4096;

struct NamedTokenizer {
  static constexpr std::string_view name = "a tokenizer";

  TokenizerFiles files;
};

Opaque<TokenSource> source_of(std::vector<Ingredient> ingredients) {
  return Opaque(
      TokenSource{std::make_shared<const DataSource>(DataSource{std::move(ingredients)})});
}

std::vector<Glob> globs_of(const Argument& argument) {
  std::vector<Glob> globs;
  for (const Argument& glob : argument.one_or_more()) {
    glob.path();
    globs.push_back({glob.directory(), glob.text()});
  }
  if (globs.empty()) throw argument.mismatch("at least one glob");
  return globs;
}

Object tokenizer(const Call& call) {
  TokenizerFiles files{call[0].path()};
  if (call[1].given()) files.end = call[1].text();
  if (call[2].given()) files.chat_template = call[2].path();
  return Opaque(NamedTokenizer{files});
}

TextSource text_source(const Call& call, FileKind files) {
  TextSource source{.globs = globs_of(call[0]), .files = files, .names_tokenizer = call[1].given()};
  if (const auto* named = call[1].value.as<Opaque<NamedTokenizer>>()) {
    source.tokenizer = named->value.files;
  } else if (call[1].given() && !(call[1].value == Text("bytes"))) {
    throw call[1].mismatch("`bytes` or `tokenizer(DIR)`");
  }
  return source;
}

Format format_of(const Argument& argument, Evaluator& evaluator) {
  if (!is_function(argument.value)) throw argument.mismatch("a function of (row)");
  const auto apply = [&evaluator, function = argument.value, span = *argument.span](
                         const nlohmann::ordered_json& row, const std::string& place) {
    try {
      const auto budget = evaluator.fresh_budget();
      const Argument result{evaluator.call_with(function, {from_json(row, span)}, span), &span};
      auto pieces = nlohmann::ordered_json::array();
      for (const Argument& item : result.one_or_more()) {
        std::optional<nlohmann::ordered_json> piece = as_json(item.value);
        if (!piece)
          throw Diagnostic(span, "`format` returns {}, which is no piece",
                           describe(item.value, 60));
        pieces.push_back(std::move(*piece));
      }
      return pieces;
    } catch (Diagnostic& error) {
      error.headline = fmt::format("{}: {}", place, error.headline);
      throw;
    }
  };
  return {apply,
          [&evaluator, function = argument.value] { return identity_of(function, evaluator); }};
}

Object rows(const Call& call, FileKind files) {
  TextSource source = text_source(call, files);
  if (call[2].given()) source.format = format_of(call[2], call.evaluator);
  Opaque<TokenSource> result = source_of({{source}});
  result.hold(call[2].value, call.span);
  return result;
}

Object tokens(const Call& call) {
  TokenFiles files{globs_of(call[0])};
  if (call[1].given()) files.end = static_cast<int32_t>(call[1].integer(0, Settings::max_count));
  if (call[2].given()) {
    const int64_t bits = call[2].integer();
    if (bits != 8 && bits != 16 && bits != 32 && bits != 64)
      throw call[2].mismatch("8, 16, 32 or 64");
    files.bits = static_cast<int>(bits);
  }
  return source_of({{files}});
}

// Blends within it are opened up, so that each source's weights come to 1 in all.
Object blend(const Call& call) {
  const Arguments entries = call[0].items();
  double total = 0;
  for (const Argument& entry : entries) {
    const auto* pair = entry.value.as<List>();
    if (!pair || pair->items.size() != 2 || !pair->items[0].is_number())
      throw entry.mismatch("pairs such as `[0.8, text(\"*.txt\")]`");
    total += entry.items()[0].number_at_least(0);
  }
  std::vector<Ingredient> all;
  for (const Argument& entry : entries) {
    const Arguments pair = entry.items();
    for (Ingredient ingredient : pair[1].unwrap<TokenSource>().source->ingredients) {
      ingredient.weight *= pair[0].number() / total;
      if (ingredient.weight > 0) all.push_back(std::move(ingredient));
    }
    if (all.size() > max_ingredients)
      throw Diagnostic(call.span, "a blend has at most {} sources", max_ingredients);
  }
  if (all.empty()) throw call[0].mismatch("at least one source whose weight is above 0");
  call.evaluator.spend(10 * std::ssize(all), call.span);
  Opaque<TokenSource> result = source_of(std::move(all));
  result.hold(call[0].value, call.span);
  return result;
}

Object part(const Call& call) {
  const double from = call[1].given() ? call[1].number() : 0;
  const double to = call[2].given() ? call[2].number() : 1;
  if (from < 0 || from >= to || to > 1) {
    throw Diagnostic(call.span, "a `part` from {} to {} is empty, or not within 0 to 1", from, to)
        .help("`part(source, 0.9, 1)` is the last tenth");
  }
  std::vector<Ingredient> all = call[0].unwrap<TokenSource>().source->ingredients;
  call.evaluator.spend(10 * std::ssize(all), call.span);
  for (Ingredient& ingredient : all) {
    if (std::holds_alternative<RandomSource>(ingredient.kind))
      throw Diagnostic(*call[0].span, "random tokens have no end, so they have no `part`");
    const double first = std::lerp(ingredient.from, ingredient.to, from);
    ingredient.to = std::lerp(ingredient.from, ingredient.to, to);
    ingredient.from = first;
  }
  Opaque<TokenSource> result = source_of(std::move(all));
  result.hold(call[0].value, call.span);
  return result;
}

}  // namespace

Builtins training_builtins() {
  return {
      {"tokenizer", {"folder", "end?", "template?"}, tokenizer},
      {"text",
       {"glob", "tokenizer?"},
       [](const Call& call) { return source_of({{text_source(call, FileKind::text)}}); }},
      {"jsonl",
       {"glob", "tokenizer?", "format?"},
       [](const Call& call) { return rows(call, FileKind::jsonl); }},
      {"parquet",
       {"glob", "tokenizer?", "format?"},
       [](const Call& call) { return rows(call, FileKind::parquet); }},
      {"tokens", {"path", "end?", "bits?"}, tokens},
      {"random_tokens", {}, [](const Call&) { return source_of({{RandomSource{}}}); }},
      {"blend", {"sources"}, blend},
      {"part", {"source", "from?", "to?"}, part},
  };
}

}  // namespace ppl

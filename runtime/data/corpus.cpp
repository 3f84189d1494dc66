#include "runtime/data/corpus.h"

#include "kernels/notices.h"
#include "runtime/data/text_file.h"
#include "runtime/data/token_array.h"
#include "runtime/data/token_cache.h"
#include "runtime/data/token_files.h"
#include "runtime/error.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Of a token file. They show most mistakes, and more would make the start grow with the file.
constexpr int64_t tokens_checked_at_start = 1 << 20;

std::vector<fs::path> match_texts(const Glob& glob) {
  std::vector<fs::path> files = match_glob(glob.directory, glob.pattern);
  if (!files.empty()) return files;
  const fs::path whole = glob.directory / glob.pattern;
  std::error_code ignored;
  throw RunError("no file matches `{}`{}", whole.string(),
                 fs::is_directory(whole, ignored) ? ": it is a directory, so add `/*`" : "");
}

bool is_plain_bytes(const TextSource& source) { return !source.jsonl && !source.tokenizer; }

Shards open_texts(const TextSource& source, Opening& opening) {
  const std::vector<fs::path> files = match_all(source.globs, match_texts);
  Shards shards;
  if (!is_plain_bytes(source)) {
    shards.push_back(open_cached_tokens(source, files, opening.vocabulary));
    return shards;
  }
  bool warned = false;
  for (const fs::path& path : files) {
    InputFile file = open_sparingly(path, opening);
    if (const std::string_view kind = warned ? "" : kind_by_mark(file); !kind.empty()) {
      give_notice(fmt::format("warning: the bytes of `{}` are taken as they are, but it is {}\n",
                              path.string(), kind));
      warned = true;
    }
    const int64_t bytes = file.size();
    auto text = std::make_unique<TokenArray>(IntegerArray{std::move(file), {1}, 0, bytes},
                                             opening.vocabulary);
    text->is_text = true;
    shards.push_back(std::move(text));
  }
  return shards;
}

}  // namespace

Corpus::Corpus(const Ingredient& source, int64_t least, Opening& opening) {
  const auto* text = std::get_if<TextSource>(&source.kind);
  shards_ = text ? open_texts(*text, opening)
                 : open_token_files(std::get<TokenFiles>(source.kind), opening);
  for (const auto& shard : shards_) {
    starts_.push_back(starts_.back() + shard->size());
    masks_ |= shard->masks();
  }
  first_ = cut_at(source.from, text && text->jsonl);
  end_ = cut_at(source.to, text && text->jsonl);

  const bool bytes = text && is_plain_bytes(*text);
  if (size() < least) {
    const bool one = shards_.size() == 1;
    const bool whole = source.from == 0 && source.to == 1;
    throw RunError(
        "{}{} {} {} {}, and one sample needs {} (seq_len + 1)",
        whole ? "" : fmt::format("the part from {:g} to {:g} of ", source.from, source.to),
        one ? shards_[0]->name() : fmt::format("the {} files that match", shards_.size()),
        one || !whole ? "holds" : "hold", size(), bytes ? "bytes of text" : "tokens", least);
  }

  // Better now than hours into the run. The cache knows its largest token.
  const int64_t checked = !text ? std::min(size(), tokens_checked_at_start)
                          : bytes && opening.vocabulary < 256 ? size()
                                                              : 0;
  read(0, checked, [](const Token& /*token*/) {});
}

std::span<Token> Corpus::read_some(int64_t place, std::span<Token> buffer) const {
  const size_t shard = std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
  buffer = buffer.first(std::min(std::ssize(buffer), starts_[shard + 1] - place));
  shards_[shard]->read(place - starts_[shard], buffer);
  return buffer;
}

int64_t Corpus::cut_at(double share, bool between_documents) const {
  const int64_t all = starts_.back();
  int64_t place = std::min(all, static_cast<int64_t>(share * static_cast<double>(all)));
  std::array<Token, 1024> buffer;
  while (between_documents && place < all) {
    const std::span tokens = read_some(place, buffer);
    const auto first = std::ranges::find_if(tokens, &Token::begins);
    place += first - tokens.begin();
    if (first != tokens.end()) break;
  }
  return place;
}

std::vector<fs::path> files_of(const Ingredient& source) {
  if (const auto* tokens = std::get_if<TokenFiles>(&source.kind)) return list_token_files(*tokens);
  const auto* text = std::get_if<TextSource>(&source.kind);
  if (!text) return {};
  std::vector<fs::path> files = match_all(text->globs, match_texts);
  if (text->tokenizer) std::ranges::copy(text->tokenizer->all(), std::back_inserter(files));
  return files;
}

}  // namespace ppl

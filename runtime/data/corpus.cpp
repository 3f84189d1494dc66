#include "runtime/data/corpus.h"

#include "runtime/data/token_cache.h"
#include "runtime/data/token_files.h"
#include "support/error.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Of token files. They show most mistakes, and more would make the start grow with the files.
constexpr int64_t tokens_checked_at_start = 1 << 20;
constexpr int64_t bytes_in_fingerprint = 1 << 26;

std::vector<fs::path> match_texts(const Glob& glob) {
  std::vector<fs::path> files = match_glob(glob.directory, glob.pattern);
  if (!files.empty()) return files;
  const fs::path whole = glob.directory / glob.pattern;
  std::error_code ignored;
  throw RunError("no file matches `{}`{}", whole.string(),
                 fs::is_directory(whole, ignored) ? ": it is a directory, so add `/*`" : "");
}

}  // namespace

Corpus::Corpus(const Ingredient& source, Opening& opening) {
  const TextSource* text = source.text();
  if (text) {
    shards_.push_back(
        open_cached_tokens(*text, match_all(text->globs, match_texts), opening.vocabulary));
  } else {
    shards_ = open_token_files(std::get<TokenFiles>(source.kind), opening);
  }
  for (const auto& shard : shards_) {
    starts_.push_back(starts_.back() + shard->size());
    masks_ |= shard->masks();
  }
  knows_documents_ = text || masks_ || opening.isolated;
  first_ = cut_at(source.from, source.has_rows() || masks_);
  end_ = cut_at(source.to, source.has_rows() || masks_);

  name_ = shards_.size() == 1 ? shards_[0]->name()
                              : fmt::format("the set of {} files that match", shards_.size());
  if (source.from != 0 || source.to != 1)
    name_ = fmt::format("the part from {:g} to {:g} of {}", source.from, source.to, name_);

  // Better now than hours into the run. The cache knows its largest token.
  if (!text) read(0, std::min(size(), tokens_checked_at_start), [](const Token& /*token*/) {});
}

size_t Corpus::shard_at(int64_t place) const {
  return std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
}

std::string Corpus::place_of(int64_t token) const {
  const size_t shard = shard_at(first_ + token);
  return shards_[shard]->place_of(first_ + token - starts_[shard]);
}

// Checkpoints hold it, so a part of it must never be computed in another way.
std::string Corpus::fingerprint() const {
  constexpr int64_t first_tokens = 1 << 16;
  std::vector<int32_t> ids;
  read(0, std::min(size(), first_tokens), [&](const Token& token) { ids.push_back(token.id); });
  Checksum all;
  for (const auto& shard : shards_) shard->add_to(all, bytes_in_fingerprint / std::ssize(shards_));
  return fmt::format("{} tokens, {}, {}", size(),
                     Checksum().add(std::as_bytes(std::span(ids))).text(), all.text());
}

std::span<Token> Corpus::read_some(int64_t place, std::span<Token> buffer) const {
  const size_t shard = shard_at(place);
  buffer = buffer.first(std::min(std::ssize(buffer), starts_[shard + 1] - place));
  shards_[shard]->read(place - starts_[shard], buffer);
  return buffer;
}

int64_t Corpus::cut_at(double share, bool between_documents) const {
  const int64_t all = starts_.back();
  const int64_t wanted = std::min(all, static_cast<int64_t>(share * static_cast<double>(all)));
  if (!between_documents || wanted == 0) return wanted;
  std::array<Token, 1024> buffer;
  for (int64_t place = wanted - 1; place < all;) {
    for (const Token& token : read_some(place, buffer)) {
      if (token.begins && place >= wanted) return place;
      ++place;
      if (token.ends) return place;
    }
  }
  return all;
}

}  // namespace ppl

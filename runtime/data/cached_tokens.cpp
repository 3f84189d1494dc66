// An entry is a word for each token, a DocumentStart for each document, and a Trailer.

#include "runtime/data/cached_tokens.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "runtime/data/tokenize.h"
#include "support/error.h"
#include "support/files/input_file.h"
#include "support/files/output_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t ignored_bit = 1U << 31;
constexpr uint32_t begins_bit = 1U << 30;
constexpr int64_t word_bytes = sizeof(uint32_t);

struct DocumentStart {
  int64_t token;  // The document's first.
  uint64_t file;
  RowNumber number;
};

constexpr int64_t start_bytes = sizeof(DocumentStart);

struct Trailer {
  uint64_t inputs = 0;
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t ignored = 0;
  int64_t largest = -1;  // Of the ids, and the first token that has it.
  int64_t largest_at = 0;
  std::array<char, 16> checksum{};  // Of all the words.
  int16_t own_template = 0;
  int16_t plain_chatml = 0;
  int32_t stop_count = 0;
  std::array<int32_t, 16> stops{};
  uint64_t seal = 0;
};

static_assert(std::has_unique_object_representations_v<Trailer>, "the seal would cover padding");

// Of the trailer and of the first tokens: more would make the start grow with the data.
uint64_t seal_of(const InputFile& file, const Trailer& trailer) {
  const std::string head =
      file.read_text(0, std::min<int64_t>(trailer.tokens * word_bytes, 1 << 23));
  return XXH3_64bits_withSeed(head.data(), head.size(),
                              XXH3_64bits(&trailer, offsetof(Trailer, seal)));
}

class CachedTokens : public Shard {
 public:
  CachedTokens(InputFile file, const Trailer& trailer, std::vector<fs::path> files)
      : file_(std::move(file)), trailer_(trailer), files_(std::move(files)) {}

  void require_within(int64_t vocabulary) const {
    if (trailer_.largest < vocabulary) return;
    const DocumentStart start = start_of(trailer_.largest_at);
    throw RunError(
        "{}: the text has the token {} at index {}, and the model's vocabulary is only {}",
        place_of(trailer_.largest_at), trailer_.largest, trailer_.largest_at - start.token,
        vocabulary);
  }

  std::string name() const override {
    if (files_.size() == 1) return fmt::format("`{}`", files_[0].string());
    return fmt::format("the set of {} files from `{}` on", files_.size(), files_[0].string());
  }

  std::string place_of(int64_t token) const override {
    const DocumentStart start = start_of(token);
    if (start.file >= files_.size()) throw damage();
    return start.number.in(files_[start.file]);
  }

  int64_t size() const override { return trailer_.tokens; }
  bool masks() const override { return trailer_.ignored > 0; }

  Conventions conventions() const override {
    return {trailer_.own_template != 0,
            trailer_.plain_chatml != 0,
            {trailer_.stops.begin(), trailer_.stops.begin() + trailer_.stop_count}};
  }

  void read(int64_t first, std::span<Token> tokens) const override {
    std::array<uint32_t, 4096> buffer;
    for (size_t done = 0; done < tokens.size();) {
      const std::span words(buffer.data(), std::min(buffer.size(), tokens.size() - done));
      file_.read((first + static_cast<int64_t>(done)) * word_bytes, std::as_writable_bytes(words));
      for (const uint32_t word : words) {
        const auto id = static_cast<int32_t>(word & ~(ignored_bit | begins_bit));
        if (id > trailer_.largest) throw damage();
        tokens[done++] = {id, (word & ignored_bit) == 0, (word & begins_bit) != 0, false};
      }
    }
  }

  void add_to(Checksum& checksum, int64_t /*max_bytes*/) const override {
    checksum.add(std::as_bytes(std::span(trailer_.checksum)));
  }

 private:
  DocumentStart start_at(int64_t document) const {
    DocumentStart start{};
    file_.read(trailer_.tokens * word_bytes + document * start_bytes,
               std::as_writable_bytes(std::span(&start, 1)));
    return start;
  }

  DocumentStart start_of(int64_t token) const {
    int64_t first = 0;
    for (int64_t end = trailer_.documents; end - first > 1;) {
      const int64_t middle = first + (end - first) / 2;
      (start_at(middle).token <= token ? first : end) = middle;
    }
    return start_at(first);
  }

  RunError damage() const {
    return RunError("the cache of {} is damaged: delete `{}`", name(), file_.path().string());
  }

  InputFile file_;
  Trailer trailer_;
  std::vector<fs::path> files_;
};

// The starts wait in a file of their own until the last word is written.
class EntryWriter {
 public:
  EntryWriter(const fs::path& path, uint64_t inputs)
      : path_(path), starts_path_(fs::path(path).replace_extension(".starts.part")) {
    trailer_.inputs = inputs;
    in_token_cache([&] {
      out_.emplace(path_, OutputFile::only_owner);
      starts_out_.emplace(starts_path_, OutputFile::only_owner);
    });
  }

  ~EntryWriter() {
    std::error_code ignored;
    fs::remove(starts_path_, ignored);
  }

  void add(const Tokenized& more) {
    trailer_.own_template |= more.markup == Markup::own ? 1 : 0;
    trailer_.plain_chatml |= more.markup == Markup::plain_chatml ? 1 : 0;
    stops_.insert(more.stops.begin(), more.stops.end());
    for (const Token& token : more.tokens) {
      if (token.begins) starts_.push_back({trailer_.tokens, more.file, more.number});
      if (token.id > trailer_.largest) {
        trailer_.largest = token.id;
        trailer_.largest_at = trailer_.tokens;
      }
      words_.push_back(token.id | (token.counts ? 0 : ignored_bit) |
                       (token.begins ? begins_bit : 0));
      trailer_.ignored += token.counts ? 0 : 1;
      ++trailer_.tokens;
    }
    if (words_.size() >= 1 << 16) in_token_cache([&] { flush(); });
  }

  void finish() {
    flush();
    const InputFile starts(starts_path_);
    constexpr int64_t block = 1 << 16;
    for (int64_t at = 0; at < starts.size(); at += block)
      out_->write(starts.read_text(at, std::min(block, starts.size() - at)));
    std::ranges::copy(checksum_.text(), trailer_.checksum.begin());
    for (const int32_t stop : stops_) {
      if (trailer_.stop_count < std::ssize(trailer_.stops))
        trailer_.stops[trailer_.stop_count++] = stop;
    }
    trailer_.seal = seal_of(InputFile(path_), trailer_);
    out_->write(std::as_bytes(std::span(&trailer_, 1)));
    out_->finish();
  }

 private:
  void flush() {
    checksum_.add(std::as_bytes(std::span(words_)));
    out_->write(std::as_bytes(std::span(words_)));
    starts_out_->write(std::as_bytes(std::span(starts_)));
    trailer_.documents += std::ssize(starts_);
    words_.clear();
    starts_.clear();
  }

  fs::path path_;
  fs::path starts_path_;
  std::optional<OutputFile> out_;
  std::optional<OutputFile> starts_out_;
  std::vector<uint32_t> words_;
  std::vector<DocumentStart> starts_;
  std::set<int32_t> stops_;
  Checksum checksum_;
  Trailer trailer_;
};

}  // namespace

void in_token_cache(const std::function<void()>& action) {
  try {
    action();
  } catch (const RunError& error) {
    throw RunError("{}; that is the cache of tokens, which PPL_CACHE_DIR moves", error.what());
  }
}

void write_cached_tokens(const fs::path& path, const TextSource& source,
                         const std::vector<fs::path>& files, uint64_t inputs) {
  EntryWriter writer(path, inputs);
  tokenize(source, Tokenizer(source.tokenizer), files,
           [&](const Tokenized& more) { writer.add(more); });
  in_token_cache([&] { writer.finish(); });
}

std::unique_ptr<Shard> read_cached_tokens(const fs::path& path, const std::vector<fs::path>& files,
                                          uint64_t inputs, int64_t vocabulary) {
  std::unique_ptr<CachedTokens> tokens;
  try {
    InputFile file(path);
    Trailer trailer;
    const int64_t body = file.size() - static_cast<int64_t>(sizeof(Trailer));
    if (body < 0) return nullptr;
    file.read(body, std::as_writable_bytes(std::span(&trailer, 1)));
    const auto is_count = [&](int64_t count) { return count >= 0 && count <= body; };
    if (trailer.inputs != inputs || !is_count(trailer.tokens) || !is_count(trailer.documents) ||
        trailer.tokens * word_bytes + trailer.documents * start_bytes != body ||
        trailer.seal != seal_of(file, trailer)) {
      return nullptr;
    }
    tokens = std::make_unique<CachedTokens>(std::move(file), trailer, files);
  } catch (const RunError&) {
    return nullptr;
  }
  tokens->require_within(vocabulary);
  return tokens;
}

}  // namespace ppl

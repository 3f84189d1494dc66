// An entry of the cache is a word for each token, and then a Trailer. Its name says which source it
// is of, and its trailer from which contents, so an entry that has become stale is replaced.

#include "runtime/data/token_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <random>
#include <thread>

#include "kernels/notices.h"
#include "runtime/cache_folder.h"
#include "runtime/data/glob.h"
#include "runtime/data/tokenize.h"
#include "runtime/error.h"
#include "runtime/files/input_file.h"
#include "runtime/files/output_file.h"
#include "runtime/interrupt.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Any change to what a text's tokens are, or to this layout, needs a new one.
constexpr std::string_view version = "tokens 1";

constexpr uint32_t ignored_bit = 1U << 31;
constexpr uint32_t begins_bit = 1U << 30;
constexpr int64_t word_bytes = sizeof(uint32_t);

// Files are compared by their contents up to this size in all, and past it by their times.
constexpr int64_t hashed_bytes = int64_t{1} << 25;

struct Trailer {
  uint64_t inputs = 0;
  int64_t tokens = 0;
  int64_t ignored = 0;
  int64_t largest = -1;  // Of the ids, and where it first is: on a line, or at a token of a text.
  uint64_t file = 0;
  int64_t line = 0;
  int64_t token = 0;
  uint64_t seal = 0;
};

class Hash {
 public:
  Hash& add(std::string_view bytes) {
    value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
    return *this;
  }

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

uint64_t random_word() { return uint64_t{std::random_device()()} << 32 | std::random_device()(); }

std::string whole_path(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

// A file's status time moves with every write, even if its other times are then put back.
uint64_t hash_files(const std::vector<fs::path>& files) {
  Hash hash;
  int64_t budget = hashed_bytes;
  for (const fs::path& path : files) {
    const InputFile file(path);
    hash.add(whole_path(path));
    if (file.size() <= budget) {
      budget -= file.size();
      hash.add(file.read_text(0, file.size()));
    } else if (struct stat status{}; stat(path.c_str(), &status) == 0) {
      hash.add(fmt::format("{} {} {} {} {}", status.st_size, status.st_mtim.tv_sec,
                           status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
    }
  }
  return hash.value();
}

// Of the trailer and of the first tokens: more would make the start grow with the data.
uint64_t seal_of(const InputFile& file, const Trailer& trailer) {
  return Hash()
      .add({reinterpret_cast<const char*>(&trailer), offsetof(Trailer, seal)})
      .add(file.read_text(0, std::min(trailer.tokens * word_bytes, hashed_bytes / 4)))
      .value();
}

fs::path folder_of_tokens() {
  if (const char* own = std::getenv("PPL_CACHE_DIR"); own != nullptr && *own != 0) return own;
  if (fs::path usual = cache_folder(); !usual.empty()) return usual;
  throw RunError("there is no folder for the cache of tokens: set PPL_CACHE_DIR or HOME");
}

template <typename Action>
void writing(Action action) {
  try {
    action();
  } catch (const RunError& error) {
    throw RunError("{}; that is the cache of tokens, which PPL_CACHE_DIR moves", error.what());
  }
}

// Waits for its turn. Where a file system has no locks, processes just repeat each other's work.
class Turn {
 public:
  explicit Turn(const fs::path& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  // Whether it is alone now.
  bool wait() const {
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) return false;
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return true;
  }

 private:
  int descriptor_;
};

class CachedTokens : public Shard {
 public:
  // Null unless the file is whole, and made from these inputs.
  static std::unique_ptr<CachedTokens> open(const fs::path& path, uint64_t inputs) {
    try {
      InputFile file(path);
      Trailer trailer;
      const int64_t body = file.size() - static_cast<int64_t>(sizeof(Trailer));
      if (body < 0) return nullptr;
      file.read(body, std::as_writable_bytes(std::span(&trailer, 1)));
      if (trailer.inputs != inputs || trailer.tokens != body / word_bytes ||
          trailer.seal != seal_of(file, trailer)) {
        return nullptr;
      }
      return std::make_unique<CachedTokens>(std::move(file), trailer);
    } catch (const RunError&) {
      return nullptr;
    }
  }

  CachedTokens(InputFile file, const Trailer& trailer)
      : file_(std::move(file)), trailer_(trailer) {}

  void adopt(const std::vector<fs::path>& files, int64_t vocabulary) {
    name_ = files.size() == 1
                ? fmt::format("`{}`", files[0].string())
                : fmt::format("the set of {} files from `{}` on", files.size(), files[0].string());
    if (trailer_.largest < vocabulary) return;
    const std::string path = files.at(trailer_.file).string();
    const std::string found =
        trailer_.line > 0
            ? fmt::format("{}:{}: the line has the token {}", path, trailer_.line, trailer_.largest)
            : fmt::format("`{}` has the token {} at index {}", path, trailer_.largest,
                          trailer_.token);
    throw RunError("{}, and the model's vocabulary is only {}", found, vocabulary);
  }

  std::string name() const override { return name_; }
  int64_t size() const override { return trailer_.tokens; }
  bool masks() const override { return trailer_.ignored > 0; }

  void read(int64_t first, std::span<Token> tokens) const override {
    std::array<uint32_t, 4096> buffer;
    for (size_t done = 0; done < tokens.size();) {
      const std::span words(buffer.data(), std::min(buffer.size(), tokens.size() - done));
      file_.read((first + static_cast<int64_t>(done)) * word_bytes, std::as_writable_bytes(words));
      for (const uint32_t word : words) {
        const auto id = static_cast<int32_t>(word & ~(ignored_bit | begins_bit));
        if (id > trailer_.largest)
          throw RunError("the cache of {} is damaged: delete `{}`", name_, file_.path().string());
        tokens[done++] = {id, (word & ignored_bit) == 0, (word & begins_bit) != 0, false};
      }
    }
  }

 private:
  InputFile file_;
  Trailer trailer_;
  std::string name_;
};

void write_entry(const fs::path& path, const TextSource& source, const std::vector<fs::path>& files,
                 uint64_t inputs) {
  std::optional<OutputFile> out;
  writing([&] { out.emplace(path); });
  std::vector<uint32_t> words;
  const auto flush = [&] {
    writing([&] { out->write(std::as_bytes(std::span(words))); });
    words.clear();
  };

  Trailer trailer{.inputs = inputs};
  int64_t document_start = 0;
  tokenize(source, files, [&](const Tokenized& more) {
    for (const Token& token : more.tokens) {
      if (token.begins) document_start = trailer.tokens;
      if (token.id > trailer.largest) {
        trailer.largest = token.id;
        trailer.file = more.file;
        trailer.line = more.line;
        trailer.token = trailer.tokens - document_start;
      }
      words.push_back(token.id | (token.counts ? 0 : ignored_bit) |
                      (token.begins ? begins_bit : 0));
      trailer.ignored += token.counts ? 0 : 1;
      ++trailer.tokens;
    }
    if (words.size() >= 1 << 18) flush();
  });
  flush();
  writing([&] {
    trailer.seal = seal_of(InputFile(path), trailer);
    out->write(std::as_bytes(std::span(&trailer, 1)));
    out->finish();
  });
}

class Entry {
 public:
  Entry(const TextSource& source, const std::vector<fs::path>& files)
      : source_(source), files_(files) {
    Hash hash;
    hash.add(version).add(source.jsonl ? "jsonl" : "text");
    for (const auto& [directory, pattern] : source.globs) hash.add(whole_path(directory / pattern));
    if (source.tokenizer)
      hash.add(whole_path(source.tokenizer->json())).add(source.tokenizer->end.value_or(""));
    if (source.format) {
      const std::optional<std::string> identity = source.format->identity();
      hash.add("format").add(identity.value_or(""));
      if (!identity) salt_ = random_word();
    }
    stem_ = fmt::format("{:016x}", hash.value());
    inputs_ = hash_inputs();
  }

  std::unique_ptr<CachedTokens> open() const {
    if (auto found = CachedTokens::open(path(".tokens"), inputs_)) return found;
    writing([&] { make_folder(folder_); });
    const Turn turn(path(".lock"));
    const bool alone = turn.wait();
    if (auto found = CachedTokens::open(path(".tokens"), inputs_)) return found;

    std::error_code ignored;
    if (alone) {
      for (const fs::path& left : match_glob(folder_, stem_ + ".*.part")) fs::remove(left, ignored);
    }
    announce();
    const fs::path part = path(fmt::format(".{:016x}.part", random_word()));
    try {
      write_entry(part, source_, files_, inputs_);
      if (hash_inputs() != inputs_)
        throw RunError("the files from `{}` on changed while they were tokenized",
                       files_[0].string());
      writing([&] { rename_path(part, path(".tokens")); });
    } catch (...) {
      fs::remove(part, ignored);
      throw;
    }
    if (auto made = CachedTokens::open(path(".tokens"), inputs_)) return made;
    throw RunError("the cache `{}` can't be read back", path(".tokens").string());
  }

 private:
  fs::path path(const std::string& suffix) const { return folder_ / (stem_ + suffix); }

  // If it will take more than a few seconds.
  void announce() const {
    int64_t bytes = 0;
    for (const fs::path& file : files_) bytes += InputFile(file).size();
    if (bytes < 64 << 20) return;
    give_notice(fmt::format("note: tokenizing {} MiB of text into `{}`\n", bytes >> 20,
                            path(".tokens").string()));
  }

  uint64_t hash_inputs() const {
    const uint64_t tokenizer = source_.tokenizer ? hash_files(source_.tokenizer->all()) : 0;
    return Hash()
        .add(fmt::format("{} {} {} {}", stem_, salt_, tokenizer, hash_files(files_)))
        .value();
  }

  const TextSource& source_;
  const std::vector<fs::path>& files_;
  fs::path folder_ = folder_of_tokens();
  std::string stem_;
  uint64_t salt_ = 0;  // Makes an entry that can't be trusted later match no later one.
  uint64_t inputs_ = 0;
};

}  // namespace

std::unique_ptr<Shard> open_cached_tokens(const TextSource& source,
                                          const std::vector<fs::path>& files, int64_t vocabulary) {
  std::unique_ptr<CachedTokens> tokens = Entry(source, files).open();
  tokens->adopt(files, vocabulary);
  return tokens;
}

}  // namespace ppl

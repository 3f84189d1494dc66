// An entry's name says which source it is of, and its trailer from which contents, so an entry that
// has become stale is replaced.

#include "runtime/data/token_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <random>
#include <thread>

#include "kernels/notices.h"
#include "runtime/data/cached_tokens.h"
#include "support/cache_folder.h"
#include "support/error.h"
#include "support/files/descriptor.h"
#include "support/files/glob.h"
#include "support/files/input_file.h"
#include "support/files/output_file.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Any change to what a text's tokens are, or to an entry's layout, needs a new one.
constexpr std::string_view version = "tokens 2";

// Files are compared by their contents up to this size in all, and past it by their times.
constexpr int64_t hashed_bytes = int64_t{1} << 25;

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

fs::path folder_of_tokens() {
  if (const char* own = std::getenv("PPL_CACHE_DIR"); own != nullptr && *own != 0) return own;
  if (fs::path usual = cache_folder(); !usual.empty()) return usual;
  throw RunError("there is no folder for the cache of tokens: set PPL_CACHE_DIR or HOME");
}

// Waits for its turn, and says whether it is alone. Where a file system has no locks, processes
// just repeat each other's work.
bool wait_for_turn(const Descriptor& lock) {
  while (flock(lock.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) return false;
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

class Entry {
 public:
  Entry(const TextSource& source, const std::vector<fs::path>& files)
      : source_(source), files_(files) {
    Hash hash;
    // Only its owner can read an entry, so each user of a shared folder has their own.
    hash.add(version).add(fmt::format("{} {}", geteuid(), static_cast<int>(source.files)));
    for (const auto& [directory, pattern] : source.globs) hash.add(whole_path(directory / pattern));
    if (const std::optional<TokenizerFiles>& named = source.tokenizer) {
      hash.add(whole_path(named->path)).add(named->end.value_or(""));
      hash.add(named->chat_template ? whole_path(*named->chat_template) : "");
    }
    if (source.format) {
      const std::optional<std::string> identity = source.format->identity();
      hash.add("format").add(identity.value_or(""));
      if (!identity) salt_ = random_word();
    }
    stem_ = fmt::format("{:016x}", hash.value());
    inputs_ = hash_inputs();
  }

  std::unique_ptr<Shard> open(int64_t vocabulary) const {
    const auto read = [&] {
      return read_cached_tokens(path(".tokens"), files_, inputs_, vocabulary);
    };
    if (auto found = read()) return found;
    in_token_cache([&] { make_folder(folder_); });
    const Descriptor lock(::open(path(".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    const bool alone = wait_for_turn(lock);
    if (auto found = read()) return found;

    std::error_code ignored;
    if (alone) {
      for (const fs::path& left : match_glob(folder_, stem_ + ".*.part")) fs::remove(left, ignored);
    }
    announce();
    const fs::path part = path(fmt::format(".{:016x}.part", random_word()));
    try {
      write_cached_tokens(part, source_, files_, inputs_);
      if (hash_inputs() != inputs_)
        throw RunError("the files from `{}` on changed while they were tokenized",
                       files_[0].string());
      in_token_cache([&] { rename_path(part, path(".tokens")); });
    } catch (...) {
      fs::remove(part, ignored);
      throw;
    }
    if (auto made = read()) return made;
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
  return Entry(source, files).open(vocabulary);
}

}  // namespace ppl

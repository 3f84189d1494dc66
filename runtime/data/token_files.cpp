#include "runtime/data/token_files.h"

#include <algorithm>
#include <array>

#include "runtime/data/indexed_set.h"
#include "runtime/data/numpy.h"
#include "support/error.h"
#include "support/files/paths.h"
#include "support/text.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

constexpr int32_t gpt2_end_of_text = 50256;
constexpr int32_t llama3_begin_of_text = 128000;

// Takes a suffix off a name, if it has it.
bool strip(std::string& name, std::string_view suffix) {
  const bool has = name.ends_with(suffix);
  if (has) name.resize(name.size() - suffix.size());
  return has;
}

// The file that holds the tokens of the data set that a file belongs to.
fs::path tokens_of(std::string name) {
  if (strip(name, ".idx") || strip(name, ".lsm")) return name + ".bin";
  if (strip(name, "_idx.npz")) return name + "_ids.npy";
  return name;
}

// A glob matches files, or else prefixes or folders of indexed data sets.
std::vector<fs::path> match_data_sets(const Glob& glob) {
  const auto match = [&](const char* more) {
    return match_glob(glob.directory, glob.pattern + more);
  };
  std::vector<fs::path> files = match("");
  for (const char* more : {"_ids.npy", ".idx", "/*_ids.npy", "/*.idx"}) {
    if (files.empty()) files = match(more);
  }
  std::ranges::transform(files, files.begin(),
                         [](const fs::path& file) { return tokens_of(file); });
  if (!files.empty()) return files;

  const std::string whole = (glob.directory / glob.pattern).string();
  if (!match(".bin").empty()) {
    throw RunError(
        "`{0}.bin` has no `{0}.idx` beside it; if it needs none, name it with its `.bin`", whole);
  }
  if (std::error_code ignored; fs::is_directory(whole, ignored))
    throw RunError("the folder `{}` has no indexed data set: name its files, as in `*.bin`", whole);
  throw RunError("no file matches `{0}` or `{0}.idx`", whole);
}

// Why a file with no header may not be in tokens of 16 bits. Empty if nothing suggests that.
std::string doubt_16_bits(const InputFile& file, int64_t vocabulary) {
  if (vocabulary > 1 << 16) return "16 bits don't hold the model's vocabulary";
  std::vector<uint16_t> halves(std::min<int64_t>(file.size() / 4 * 2, 4096));
  file.read(0, std::as_writable_bytes(std::span(halves)));
  // Wider tokens would pass for more of 16 bits, of which every second is nearly always 0.
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < halves.size(); ++i) zeros[i % 2] += halves[i] < 4 ? 1 : 0;
  const size_t nearly_all = halves.size() * 9 / 20;
  if (halves.size() >= 8 && zeros[1] >= nearly_all && zeros[0] < nearly_all * 3 / 4)
    return "its tokens seem to be of 32 bits or more";
  const std::string start = file.read_text(0, std::min<int64_t>(file.size(), 4096));
  const std::optional<text::Flaw> flaw = text::find_flaw(start);
  return start.size() >= 64 && (!flaw || flaw->offset + 4 > start.size()) ? "it seems to be text"
                                                                          : "";
}

class Opener {
 public:
  Opener(const TokenFiles& source, Opening& opening) : source_(source), opening_(opening) {}

  std::unique_ptr<TokenArray> open(const std::string& path) {
    std::unique_ptr<TokenArray> array = recognise(path);
    if (source_.end) {
      array->index.reset();
      array->begin_token.reset();
      array->end_token = source_.end;
    }
    const int64_t mark =
        array->begin_token.value_or(array->end_token.value_or(opening_.vocabulary));
    if (opening_.isolated && !array->index && mark >= opening_.vocabulary) {
      throw RunError(
          "documents are `isolated`, but `{}` has no index, and no token of the model's vocabulary "
          "is known to end one: write `tokens(PATH, end = ID)`, which for GPT-2's tokens is 50256",
          path);
    }
    return array;
  }

 private:
  std::unique_ptr<TokenArray> recognise(const std::string& path) {
    if (std::string prefix = path; strip(prefix, ".bin") && is_there(prefix + ".idx")) {
      refuse_bits(path);
      return open_indexed_set(prefix, opening_);
    }
    InputFile file = open_sparingly(path, opening_);
    if (file.size() >= 6 && file.read_text(0, 6) == npy_magic) return open_numpy(std::move(file));
    const int64_t magic = file.size() >= 4 ? read_integer(file, 0, {4}) : 0;
    if (magic == 20240520) return open_llm_c(std::move(file), 1, 2);
    if (magic == 20240801) return open_llm_c(std::move(file), 7, 4);
    return open_bare(std::move(file));
  }

  void refuse_bits(const std::string& path) const {
    if (source_.bits) throw RunError("`{}` says how wide its tokens are: leave out `bits`", path);
  }

  std::unique_ptr<TokenArray> array_of(IntegerArray tokens) const {
    return std::make_unique<TokenArray>(std::move(tokens), opening_.vocabulary);
  }

  std::unique_ptr<TokenArray> open_numpy(InputFile file) const {
    std::string prefix = file.path();
    refuse_bits(prefix);
    auto array = array_of(open_npy(std::move(file)));
    if (opening_.isolated && !source_.end && strip(prefix, "_ids.npy"))
      array->index = read_npz_index(prefix + "_idx.npz", array->size());
    return array;
  }

  std::unique_ptr<TokenArray> open_llm_c(InputFile file, int64_t version, int64_t bytes) const {
    constexpr int64_t header_bytes = 1024;
    const std::string path = file.path();
    refuse_bits(path);
    need_bytes(file, header_bytes, "llm.c's header");
    if (const int64_t found = read_integer(file, 4, {4}); found != version)
      throw RunError("`{}` is a shard of llm.c of version {}, and ppl reads {}", path, found,
                     version);
    const int64_t count = read_integer(file, 8, {4});
    const int64_t end = header_bytes + count * bytes;
    need_bytes(file, end, "its header");
    if (file.size() > end)
      throw RunError("`{}` has {} bytes, but by its header it ends at byte {}", path, file.size(),
                     end);
    auto array = array_of({std::move(file), {bytes}, header_bytes, count});
    if (bytes == 2) {
      array->end_token = gpt2_end_of_text;
    } else {
      array->begin_token = llama3_begin_of_text;
    }
    return array;
  }

  std::unique_ptr<TokenArray> open_bare(InputFile file) const {
    const std::string path = file.path();
    for (const char* other : {".txt", ".json", ".jsonl", ".gz", ".zst", ".xz", ".bz2", ".zip",
                              ".npz", ".parquet", ".arrow", ".csv", ".pkl", ".pt"}) {
      if (path.ends_with(other) && source_.bits != 8) {
        throw RunError("`{}` is no token file; text goes to `text`, `jsonl` or `parquet`", path);
      }
    }
    const int64_t bytes = source_.bits.value_or(16) / 8;
    if (file.size() % bytes != 0) {
      throw RunError("`{}` is truncated: it ends at byte {}, inside a token of {} bits", path,
                     file.size(), 8 * bytes);
    }
    if (const std::string doubt = source_.bits ? "" : doubt_16_bits(file, opening_.vocabulary);
        !doubt.empty()) {
      throw RunError(
          "`{}` has no header or index, and {}: say how wide they are, as in `tokens(PATH, bits = "
          "32)`",
          path, doubt);
    }
    const int64_t count = file.size() / bytes;
    return array_of({std::move(file), {bytes}, 0, count});
  }

  const TokenFiles& source_;
  Opening& opening_;
};

}  // namespace

Shards open_token_files(const TokenFiles& source, Opening& opening) {
  Shards shards;
  Opener opener(source, opening);
  for (const fs::path& path : match_all(source.globs, match_data_sets))
    shards.push_back(opener.open(path));
  return shards;
}

}  // namespace ppl

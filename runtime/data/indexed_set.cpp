#include "runtime/data/indexed_set.h"

#include <algorithm>
#include <array>

#include "runtime/data/numpy.h"
#include "support/error.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view mapped_magic = "MMIDIDX\0\0"sv;
constexpr std::string_view lazy_magic = "TNTIDX\0\0"sv;

// Of an index, whose sequences lie in the .bin in order, and whose documents are runs of them.
class Index {
 public:
  explicit Index(InputFile file) : file_(std::move(file)) {
    const std::string magic = file_.read_text(0, std::min<int64_t>(file_.size(), 9));
    lazy_ = magic.starts_with(lazy_magic);
    if (!lazy_ && !mapped_magic.starts_with(magic))
      throw RunError(
          "`{}` is not an index of Megatron or PaddleNLP: it starts with neither "
          "MMIDIDX nor TNTIDX",
          name());
    if (const int64_t version = read_integer(file_, lazy_ ? 8 : 9); version != 1)
      throw RunError("`{}` is an index of version {}, and ppl reads version 1", name(), version);
    lazy_ ? read_lazy_header() : read_mapped_header();
    if (sequences_ > 0) tokens = end_of(sequences_ - 1);
    check_some_sequences();
  }

  std::string name() const { return file_.path().string(); }

  int64_t start_of_document(int64_t document) const {
    const int64_t at = bounds_ + 8 * document;
    const int64_t sequence = read_integer(file_, at);
    if (sequence < 0 || sequence > sequences_ ||
        (document > 0 && sequence < read_integer(file_, at - 8))) {
      throw damage(at, "a document's bound is out of order");
    }
    return sequence == sequences_ ? tokens : start_of(sequence);
  }

  IntegerType type;
  int64_t tokens = 0;
  int64_t documents = 0;

 private:
  // Far more than any disk holds, and far from overflowing.
  static constexpr int64_t max_count = int64_t{1} << 56;

  RunError damage(int64_t offset, std::string_view cause) const {
    return RunError("`{}` is damaged at byte {}: {}", name(), offset, cause);
  }

  int64_t count_at(int64_t offset, IntegerType of = {8, true}) const {
    const int64_t count = read_integer(file_, offset, of);
    if (count < 0 || count > max_count) throw damage(offset, fmt::format("{} is no count", count));
    return count;
  }

  IntegerType type_of(int64_t code) const {
    constexpr std::array<IntegerType, 11> types{
        {{0}, {1}, {1, true}, {2, true}, {4, true}, {8, true}, {0}, {0}, {2}, {4}, {8}}};
    if (code >= 0 && code < std::ssize(types) && types[code].bytes > 0) return types[code];
    throw RunError("`{}` gives its tokens the type {}, which is not one of integers", name(), code);
  }

  void read_mapped_header() {
    type = type_of(read_integer(file_, 17, {1}));
    sequences_ = count_at(18);
    documents = count_at(26);
    lengths_ = 34;
    starts_ = lengths_ + 4 * sequences_;
    bounds_ = starts_ + 8 * sequences_;
    const int64_t end = bounds_ + 8 * documents;
    need_bytes(file_, end, "its header");
    if (file_.size() == end) return;
    if (file_.size() == end + sequences_)
      throw RunError("`{}` is of a multimodal data set, which ppl doesn't read", name());
    throw damage(end, "it goes on past the end that its header gives");
  }

  void read_lazy_header() {
    type = type_of(read_integer(file_, 16));
    sequences_ = count_at(32);
    documents = count_at(48);
    starts_ = 56 + 8 * (sequences_ + 1);
    bounds_ = starts_ + 8 * (sequences_ + 1) + 4 * count_at(40);
    need_bytes(file_, bounds_ + 8 * documents, "its header");
  }

  // In tokens.
  int64_t start_of(int64_t sequence) const {
    return count_at(starts_ + 8 * sequence) / (lazy_ ? 1 : type.bytes);
  }
  int64_t end_of(int64_t sequence) const {
    if (lazy_) return start_of(sequence + 1);
    return start_of(sequence) + count_at(lengths_ + 4 * sequence, {4, true});
  }

  void check_some_sequences() const {
    constexpr int64_t checks = 64;
    for (int64_t i = sequences_ - 1; i >= 0;
         i -= std::clamp<int64_t>(sequences_ / checks, 1, std::max<int64_t>(i, 1))) {
      if (start_of(i) != (i == 0 ? 0 : end_of(i - 1)) || start_of(i) > end_of(i))
        throw damage(starts_ + 8 * i, "a sequence doesn't start where the one before it ends");
    }
  }

  InputFile file_;
  bool lazy_ = false;
  int64_t sequences_ = 0;
  int64_t lengths_ = 0;  // The offsets of its three arrays.
  int64_t starts_ = 0;
  int64_t bounds_ = 0;
};

void need_exactly(const InputFile& file, int64_t bytes, const Index& index) {
  need_bytes(file, bytes, fmt::format("`{}`", index.name()));
  if (file.size() == bytes) return;
  throw RunError("`{}` has {} bytes, but `{}` ends at byte {} of it: they are not of one data set",
                 file.path().string(), file.size(), index.name(), bytes);
}

// Reads an array's elements in order.
class Cursor {
 public:
  explicit Cursor(IntegerArray array) : array_(std::move(array)) {}

  int64_t taken() const { return taken_; }
  bool done() const { return taken_ == array_.count; }

  int64_t next() {
    const int64_t bytes = array_.type.bytes;
    if (taken_ % batch == 0) {
      buffer_.resize(std::min(batch, array_.count - taken_) * bytes);
      array_.file.read(array_.offset + taken_ * bytes, buffer_);
    }
    return array_.type.decode(&buffer_[taken_++ % batch * bytes]);
  }

 private:
  static constexpr int64_t batch = 1 << 16;

  IntegerArray array_;
  int64_t taken_ = 0;
  std::vector<std::byte> buffer_;
};

}  // namespace

std::unique_ptr<TokenArray> open_indexed_set(const std::string& prefix, Opening& opening) {
  const bool masks = is_there(prefix + ".lsm");
  const bool needs_documents = opening.isolated || masks;
  const auto index = std::make_shared<const Index>(
      needs_documents ? open_sparingly(prefix + ".idx", opening) : InputFile(prefix + ".idx"));
  InputFile file = open_sparingly(prefix + ".bin", opening);
  need_exactly(file, index->tokens * index->type.bytes, *index);
  auto array = std::make_unique<TokenArray>(
      IntegerArray{std::move(file), index->type, 0, index->tokens}, opening.vocabulary);
  if (masks) {
    array->mask = open_sparingly(prefix + ".lsm", opening);
    need_exactly(*array->mask, index->tokens, *index);
  }
  if (needs_documents) {
    array->index = {index->documents,
                    [index](int64_t document) { return index->start_of_document(document); }};
  }
  return array;
}

DocumentIndex read_npz_index(const std::filesystem::path& path, int64_t tokens) {
  const auto mismatch = [&] {
    return RunError("`{}` doesn't describe the {} tokens beside it", path.string(), tokens);
  };
  Cursor lengths(open_npz_member(path, "lens"));
  int64_t start = 0;
  std::vector<int64_t> starts;
  for (Cursor bounds(open_npz_member(path, "docs")); !bounds.done();) {
    const int64_t sentence = bounds.next();
    while (lengths.taken() < sentence && !lengths.done()) {
      const int64_t length = lengths.next();
      if (length < 0 || length > tokens - start) throw mismatch();
      start += length;
    }
    if (lengths.taken() != sentence) throw mismatch();
    starts.push_back(start);
  }
  if (start != tokens) throw mismatch();
  const int64_t count = std::ssize(starts);
  return {count, [starts = std::move(starts)](int64_t document) { return starts[document]; }};
}

}  // namespace ppl

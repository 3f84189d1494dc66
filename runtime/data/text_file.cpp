#include "runtime/data/text_file.h"

#include <algorithm>
#include <array>

#include "runtime/error.h"
#include "support/text.h"

namespace ppl {
namespace {

using namespace std::string_view_literals;

constexpr int64_t bytes_of_a_read = 1 << 18;

// Without its mark, UTF-16 of Latin letters is valid UTF-8, in which every second byte is NUL.
bool seems_wide(std::string_view start) {
  std::array<size_t, 2> nuls{};
  for (size_t i = 0; i < start.size(); ++i) nuls[i % 2] += start[i] == '\0' ? 1 : 0;
  return start.size() >= 4 && 4 * std::max(nuls[0], nuls[1]) > start.size();
}

}  // namespace

std::string_view kind_by_mark(const InputFile& file) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kinds{{
      {"\xFF\xFE\0\0"sv, "in UTF-32: convert it with `iconv -f UTF-32 -t UTF-8`"},
      {"\0\0\xFE\xFF"sv, "in UTF-32: convert it with `iconv -f UTF-32 -t UTF-8`"},
      {"\xFF\xFE", "in UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"\xFE\xFF", "in UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`"},
      {"\x1F\x8B", "compressed with gzip: unpack it first"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd: unpack it first"},
      {"PAR1\x15", "in Parquet: write it out as JSON lines first"},
  }};
  const std::string start = file.read_text(0, std::min<int64_t>(file.size(), 8));
  for (const auto& [magic, kind] : kinds) {
    if (start.starts_with(magic)) return kind;
  }
  return {};
}

TextFile::TextFile(const std::filesystem::path& path) : file_(path) {
  const std::string start = file_.read_text(0, std::min<int64_t>(file_.size(), 1024));
  std::string_view kind = kind_by_mark(file_);
  if (kind.empty() && seems_wide(start)) kind = "full of NUL bytes, as UTF-16 or a binary file is";
  if (!kind.empty()) throw RunError("`{}` is not UTF-8 text, but {}", path.string(), kind);
  if (start.starts_with(text::byte_order_mark)) offset_ = std::ssize(text::byte_order_mark);
}

bool TextFile::read_more(std::string& text) {
  if (offset_ == file_.size()) return false;
  std::string more = file_.read_text(offset_, std::min(bytes_of_a_read, file_.size() - offset_));
  const size_t valid = text::valid_prefix(more);
  if (valid == 0) {
    throw RunError(
        "{}:{}: the byte 0x{:02X} at offset {} is not UTF-8: the file is in another "
        "encoding, or damaged",
        file_.path().string(), line_, static_cast<uint8_t>(more[0]), offset_);
  }
  // The rest is a character that the read has cut, or else the next call refuses it.
  more.resize(valid);
  offset_ += std::ssize(more);
  line_ += std::ranges::count(more, '\n');
  text += more;
  return true;
}

}  // namespace ppl

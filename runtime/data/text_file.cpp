#include "runtime/data/text_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace ppl {
namespace {

constexpr size_t bytes_of_a_read = 1 << 16;

}  // namespace

UnpackedFile::UnpackedFile(const std::filesystem::path& path)
    : path_(InputFile(path).path()),
      gzip_(gzopen(path.c_str(), "rbe"), gzclose),
      block_(bytes_of_a_read, 0),
      archive_(archive_read_new(), archive_read_free) {
  if (!gzip_ || !archive_) throw std::bad_alloc();
  // Not all that the library has: some of its filters would take plain text for their own.
  for (const auto support : {archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                             archive_read_support_filter_zstd, archive_read_support_filter_lz4,
                             archive_read_support_format_zip, archive_read_support_format_tar,
                             archive_read_support_format_empty, archive_read_support_format_raw}) {
    support(archive_.get());
  }
  if (archive_read_open(archive_.get(), this, nullptr, read_block, nullptr) != ARCHIVE_OK)
    throw damage();
  open_ = next_member();
}

// zlib unpacks gzip, since libarchive doesn't check its CRC, and hands on any other file as it is.
ssize_t UnpackedFile::read_block(archive* reader, void* file, const void** block) {
  auto& self = *static_cast<UnpackedFile*>(file);
  *block = self.block_.data();
  const int count = gzread(self.gzip_.get(), self.block_.data(), self.block_.size());
  int status = Z_OK;
  const char* cause = gzerror(self.gzip_.get(), &status);
  if (status == Z_OK) return count;
  archive_set_error(reader, EILSEQ, "%s", cause);
  return ARCHIVE_FATAL;
}

// Passes over folders, and over the hidden files that macOS adds to an archive.
bool UnpackedFile::next_member() {
  archive_entry* entry = nullptr;
  for (int status = 0;
       (status = archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF;) {
    if (status < ARCHIVE_WARN) throw damage();
    if (archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW) return true;
    const char* name = archive_entry_pathname(entry);
    const bool hidden = name && std::filesystem::path(name).filename().string().starts_with('.');
    if (archive_entry_filetype(entry) == AE_IFREG && !hidden) return true;
  }
  return false;
}

bool UnpackedFile::read_more(std::string& bytes) {
  if (!open_) return false;
  const size_t before = bytes.size();
  bytes.resize(before + bytes_of_a_read);
  const auto count = archive_read_data(archive_.get(), &bytes[before], bytes_of_a_read);
  if (count < 0) throw damage();
  bytes.resize(before + count);
  open_ = count > 0;
  if (!open_ && next_member()) {
    throw RunError("`{}` is an archive of several files: unpack it, and name those to train on",
                   path_.string());
  }
  return open_;
}

RunError UnpackedFile::damage() const {
  const char* cause = archive_error_string(archive_.get());
  return RunError("`{}` can't be unpacked, and may be damaged or cut short: {}", path_.string(),
                  cause ? cause : "it ends too soon");
}

bool TextFile::read_more(std::string& out) {
  const bool more = file_.read_more(unchecked_);
  if (unchecked_.empty()) return false;
  // UTF-16 can be valid UTF-8, but has a NUL in its first words. Later on, one is just a character.
  constexpr size_t first_words = 64;
  const size_t nul =
      offset_ == 0 ? unchecked_.substr(0, first_words).find('\0') : std::string::npos;
  const size_t whole = std::min(nul, text::valid_prefix(unchecked_));
  constexpr size_t longest_character = 4;
  const bool cut_by_the_read =
      more && whole != nul && unchecked_.size() - whole < longest_character;
  if (whole < unchecked_.size() && !cut_by_the_read) {
    const bool parquet = offset_ == 0 && unchecked_.starts_with("PAR1");
    throw RunError("{}:{}: {} at offset {}; {}", file_.path().string(),
                   line_ + std::count(unchecked_.data(), &unchecked_[whole], '\n'),
                   text::find_flaw(unchecked_.substr(whole)).value().cause, offset_ + whole,
                   parquet ? "read it with `parquet(...)`" : text::Flaw::advice);
  }
  std::string_view checked(unchecked_.data(), whole);
  line_ += std::ranges::count(checked, '\n');
  if (offset_ == 0 && checked.starts_with(text::byte_order_mark))
    checked.remove_prefix(text::byte_order_mark.size());
  out += checked;
  offset_ += static_cast<int64_t>(whole);
  unchecked_.erase(0, whole);
  return true;
}

}  // namespace ppl

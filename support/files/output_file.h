#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace ppl {

// Goes on after a short or interrupted write. On failure, errno has the cause.
bool write_all(int descriptor, std::string_view text);

// A new file, written from its start to its end. Every failure is a RunError that names it.
class OutputFile {
 public:
  static constexpr int only_owner = 0600;

  explicit OutputFile(std::filesystem::path path, int mode = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  int64_t size() const { return size_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  // Waits until the disk has it all. Some file systems report that they are full only here.
  void finish();

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

// These throw RunError too.
void write_file(const std::filesystem::path& path, std::string_view text);
void make_folder(const std::filesystem::path& path);  // With those above it, unless it is there.
void rename_path(const std::filesystem::path& from, const std::filesystem::path& to);
// Waits until the disk has the folder's list of names.
void sync_folder(const std::filesystem::path& path);

}  // namespace ppl

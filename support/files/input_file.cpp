#include "support/files/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace ppl {
namespace {

template <typename Error = RunError>
Error unreadable(const std::filesystem::path& path, std::string_view cause) {
  return Error("can't read `{}`: {}", path.string(), cause);
}

[[noreturn]] void throw_system_cause(const std::filesystem::path& path) {
  const int cause = errno;
  const std::string text = std::generic_category().message(cause);
  if (cause == ENOENT) throw unreadable(path, text);
  throw unreadable<ReadFault>(path, text);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer that may never come.
Descriptor open_to_read(const std::filesystem::path& path) {
  const int number = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (number < 0) throw_system_cause(path);
  return Descriptor(number);
}

// What a clone without Git LFS has in place of each large file.
bool is_lfs_pointer(const InputFile& file) {
  constexpr std::string_view start = "version https://git-lfs.github.com/spec/";
  return file.size() < 1024 && file.read_text(0, file.size()).starts_with(start);
}

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_to_read(path_)) {
  struct stat status {};
  if (fstat(descriptor_.number(), &status) != 0) throw_system_cause(path_);
  if (S_ISDIR(status.st_mode)) throw unreadable(path_, "it is a directory");
  if (!S_ISREG(status.st_mode)) throw unreadable(path_, "it is not a regular file");
  size_ = status.st_size;
  if (is_lfs_pointer(*this))
    throw RunError("`{}` is a Git LFS pointer: run `git lfs pull` in its folder", path_.string());
}

void InputFile::read(int64_t offset, std::span<std::byte> out) const {
  const bool released = descriptor_.number() < 0;
  const Descriptor reopened = released ? open_to_read(path_) : Descriptor();
  const int number = (released ? reopened : descriptor_).number();
  while (!out.empty()) {
    const ssize_t count = pread(number, out.data(), out.size(), offset);
    if (count == 0) throw unreadable(path_, "it has become shorter");
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_cause(path_);
    offset += count;
    out = out.subspan(count);
  }
}

std::string InputFile::read_text(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace ppl

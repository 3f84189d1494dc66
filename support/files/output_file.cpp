#include "support/files/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/error.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

RunError unwritable(const fs::path& path, int cause = errno) {
  return RunError("can't write `{}`: {}{}", path.string(),
                  cause == ENOSPC ? "the disk is full: " : "",
                  std::generic_category().message(cause));
}

}  // namespace

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(count);
  }
  return true;
}

OutputFile::OutputFile(fs::path path, int mode)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) throw unwritable(path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (!write_all(descriptor_, text)) throw unwritable(path_);
  size_ += std::ssize(bytes);
}

void OutputFile::finish() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) {
    throw unwritable(path_);
  }
}

void write_file(const fs::path& path, std::string_view text) {
  OutputFile file(path);
  file.write(text);
  file.finish();
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw RunError("can't make the folder `{}`: {}", path.string(), error.message());
}

void rename_path(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  throw RunError("can't rename `{}` to `{}`: {}", from.string(), to.string(), error.message());
}

void sync_folder(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) throw unwritable(path);
  const int cause = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some network file systems have no such call, and need none.
  if (cause != 0 && cause != EINVAL && cause != ENOTSUP) throw unwritable(path, cause);
}

}  // namespace ppl

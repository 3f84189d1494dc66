#include "support/files/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tuple>

#include "support/error.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Closes the descriptor. On failure, errno has the cause.
bool write_and_close(int descriptor, std::string_view text, bool to_disk) {
  const bool written = write_all(descriptor, text) && (!to_disk || fsync(descriptor) == 0);
  const int cause = errno;
  if (close(descriptor) != 0) return false;
  errno = cause;
  return written;
}

}  // namespace

void replace_file(const fs::path& path, std::string_view text) {
  const auto failure = [&](int cause) {
    return RunError("can't write `{}`: {}", path.string(), std::generic_category().message(cause));
  };
  if (is_stream(path)) {
    const int stream = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (stream < 0 || !write_and_close(stream, text, false)) throw failure(errno);
    return;
  }
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && access(path.c_str(), W_OK) != 0) throw failure(errno);

  std::error_code error;
  const fs::path target = exists ? fs::canonical(path, error) : path;
  if (error) throw failure(error.value());
  const fs::path draft = target.parent_path() / fmt::format(".ppl-{}.tmp", syscall(SYS_gettid));
  unlink(draft.c_str());  // A killed process of the same number may have left one.
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  if (descriptor < 0) throw failure(errno);
  if (exists) {
    // Only root may give a file away, and some file systems have no permissions.
    std::ignore = fchown(descriptor, old.st_uid, old.st_gid);
    std::ignore = fchmod(descriptor, old.st_mode & 07777);
  }
  if (write_and_close(descriptor, text, true) && rename(draft.c_str(), target.c_str()) == 0) return;
  const int cause = errno;
  unlink(draft.c_str());
  throw failure(cause);
}

std::optional<fs::path> keep_copy(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::is_empty(path, error)) return std::nullopt;
  fs::path copy = first_free_name(fs::is_symlink(path, error) ? resolved(path) : path);
  if (fs::copy_file(path, copy, error)) return copy;
  std::error_code ignored;
  if (error != std::errc::file_exists) fs::remove(copy, ignored);
  throw RunError("can't keep the earlier {} as {}: {}", path.string(), copy.string(),
                 error.message());
}

}  // namespace ppl

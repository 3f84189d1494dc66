#include "support/files/paths.h"

#include <cstdlib>

namespace ppl {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool name_is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::error_code reopen_folder(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator reopened(folder, error);
  return error;
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path whole = fs::current_path(error) / path;
  const fs::path canonical = fs::weakly_canonical(whole, error);
  return error ? whole.lexically_normal() : canonical;
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  return resolved(a) == resolved(b);
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return is_there(path) &&
         (!fs::is_regular_file(path, ignored) || path == "/dev/stdout" || path == "/dev/stderr" ||
          path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd");
}

fs::path first_free_name(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path name = path.string() + "." + std::to_string(number);
    if (!name_is_taken(name)) return name;
  }
}

std::string expand_home(std::string_view path) {
  const char* home = std::getenv("HOME");
  return home && path.starts_with("~/") ? home + std::string(path.substr(1)) : std::string(path);
}

}  // namespace ppl

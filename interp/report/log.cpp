#include "interp/report/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>

#include "interp/report/json.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

Diagnostic failure(const fs::path& path, int error) {
  return Diagnostic({}, "can't write the log {}: {}", path.string(), std::strerror(error));
}

// 0 for a line that has none, such as a user's remark.
int64_t step_of(std::string_view line) {
  constexpr std::string_view key = R"("step")";
  const size_t name = line.find(key);
  if (name == std::string_view::npos) return 0;
  line.remove_prefix(std::min(line.find_first_not_of(": ", name + key.size()), line.size()));
  int64_t step = 0;
  std::from_chars(line.data(), line.data() + line.size(), step);
  return step;
}

int64_t bytes_up_to(const fs::path& path, int64_t step) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw failure(path, errno);
  int64_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof() && step_of(line) <= step;) {
    bytes += std::ssize(line) + 1;
  }
  if (file.bad()) throw failure(path, errno);
  return bytes;
}

}  // namespace

Log::Log(fs::path path, int64_t steps_taken) : path_(std::move(path)) {
  // A pipe or a terminal has no past.
  if (std::error_code error; fs::is_regular_file(path_, error)) {
    fs::resize_file(path_, steps_taken > 0 ? bytes_up_to(path_, steps_taken) : 0, error);
    if (error) throw failure(path_, error.value());
  }
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw failure(path_, errno);
}

Log::~Log() { close(descriptor_); }

void Log::write(const Record& line) {
  const std::string text = to_json(line) + '\n';
  for (size_t written = 0; written < text.size();) {
    const ssize_t count = ::write(descriptor_, text.data() + written, text.size() - written);
    if (count >= 0) {
      written += count;
    } else if (const int error = errno; error != EINTR) {
      // A full disk takes the start of a line. Where that can't be undone, a resume drops it.
      std::error_code ignored;
      const uintmax_t size = fs::file_size(path_, ignored);
      if (!ignored) fs::resize_file(path_, size - written, ignored);
      throw failure(path_, error);
    }
  }
}

}  // namespace ppl

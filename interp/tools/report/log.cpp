#include "interp/tools/report/log.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <utility>

#include "interp/tools/report/json.h"
#include "interp/tools/report/outputs.h"
#include "support/diagnostic.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

Diagnostic failure(const fs::path& path, int error) {
  return Diagnostic({}, "can't write the log {}: {}", path.string(), std::strerror(error));
}

// Nothing for a line that has none, such as a user's remark.
std::optional<double> number_in(std::string_view line, std::string_view key) {
  const size_t name = line.find(key);
  if (name == std::string_view::npos) return std::nullopt;
  line.remove_prefix(std::min(line.find_first_not_of(": ", name + key.size()), line.size()));
  double number = 0;
  std::from_chars(line.data(), line.data() + line.size(), number);
  return number;
}

// What a file holds, as a run that starts sees it. A killed run's half line counts for nothing.
struct Past {
  std::string own;              // The lines that lead to the start.
  int64_t last_step_start = 0;  // The end of `own`, if its last line is no step's.
  bool has_others = false;
};

Past read_past(const fs::path& path, const Log::Start& start) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw failure(path, errno);
  Past past;
  std::optional<double> last_loss;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const std::optional<double> step = number_in(line, R"("step")");
    past.has_others = step > static_cast<double>(start.steps_taken);
    if (past.has_others) break;
    if (step) last_loss = number_in(line, R"("loss")");
    past.last_step_start = std::ssize(past.own) + (step ? 0 : std::ssize(line) + 1);
    (past.own += line) += '\n';
  }
  if (file.bad()) throw failure(path, errno);
  // A loss reads back exactly, and no other run comes to the same one.
  if (last_loss && (!start.loss || last_loss == start.loss)) return past;
  return {.has_others = past.has_others || !past.own.empty()};
}

}  // namespace

Log::Log(fs::path path) : path_(std::move(path)) {}

// It delegates so that the destructor runs if it throws.
Log::Log(fs::path path, const Start& start) : Log(std::move(path)) {
  guard_output(path_, OutputKind::log);
  const bool is_free = open_and_claim(fs::perms{0666});
  if (is_stream(path_)) return;
  const Past past = read_past(path_, start);
  if (start.completes_last) replaced_from_ = past.last_step_start;
  if (is_free && !past.has_others && (!start.branches || past.own.empty())) {
    if (ftruncate(descriptor_, std::ssize(past.own)) != 0) throw failure(path_, errno);
    return;
  }
  // Renamed, and not copied, since its run may still be writing it.
  const fs::path file = fs::is_symlink(path_) ? resolved(path_) : path_;
  earlier_ = first_free_name(file);
  if (rename(file.c_str(), earlier_->c_str()) != 0) {
    throw Diagnostic({}, "can't keep the earlier log as {}: {}", earlier_->string(),
                     std::strerror(errno));
  }
  close(std::exchange(descriptor_, -1));
  open_and_claim(fs::status(*earlier_).permissions());
  append(past.own);
}

Log::~Log() { close(descriptor_); }

// Returns false if a run that hasn't ended has claimed the file.
bool Log::open_and_claim(fs::perms permissions) {
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                     static_cast<mode_t>(permissions));
  if (descriptor_ < 0) throw failure(path_, errno);
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void Log::write(const Record& line) {
  const std::optional<int64_t> end = std::exchange(replaced_from_, std::nullopt);
  if (end && ftruncate(descriptor_, *end) != 0) throw failure(path_, errno);
  append(to_json(line) + '\n');
}

void Log::append(std::string_view text) {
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

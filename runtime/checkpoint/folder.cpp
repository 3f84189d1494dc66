#include "runtime/checkpoint/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <random>
#include <set>
#include <tuple>

#include "kernels/notices.h"
#include "runtime/checkpoint/checkpoint.h"
#include "support/files/input_file.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"
#include "support/poll.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view lock_name = ".ppl-lock";
constexpr std::string_view draft_prefix = ".ppl-draft-";
constexpr std::string_view step_prefix = "step-";

// For a run that has just been killed to let go.
constexpr auto lock_patience = 2s;

std::string name_of_step(int64_t step) { return fmt::format("{}{:08}", step_prefix, step); }

RunError unlistable(const fs::path& folder, const std::error_code& error) {
  return RunError("can't read the folder `{}`: {}", folder.string(), error.message());
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return names;
  throw unlistable(folder, error);
}

// The lock's two lines: its holder's word, and who that is.
std::array<std::string, 2> read_lock(const fs::path& folder) {
  std::array<std::string, 2> lines;
  std::ifstream file(folder / lock_name);
  for (std::string& line : lines) std::getline(file, line);
  return lines;
}

std::string describe_this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("process {} on {}", getpid(), host.data());
}

RunError unlockable(const fs::path& folder, int cause) {
  return RunError("can't write in the folder `{}`: {}", folder.string(),
                  cause == ENOSYS || cause == ENOLCK
                      ? "its file system has no locks, which keep a second run out"
                      : std::generic_category().message(cause));
}

constexpr std::string_view not_deleted = "an old checkpoint stays";

template <typename Action>
void warning_of_failure(std::string_view outcome, Action action) {
  try {
    action();
  } catch (const RunError& error) {
    give_notice(fmt::format("warning: {}: {}\n", outcome, error.what()));
  }
}

bool is_interim(const fs::path& path) {
  try {
    return Checkpoint(path).manifest().interim;
  } catch (const RunError&) {
    return false;
  }
}

}  // namespace

fs::path checkpoint_path(const fs::path& folder, int64_t step) {
  return folder / name_of_step(step);
}

bool looks_like_checkpoint(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) throw unlistable(path, error);
  if (!fs::is_directory(status)) return false;
  if (std::ranges::any_of(names_in(path), is_part_name)) return true;
  // Other tools write files of the manifest's name too.
  try {
    const Checkpoint readable(path);
    return true;
  } catch (const NewerFormat&) {
    return true;
  } catch (const RunError&) {
    return false;
  }
}

std::vector<int64_t> list_checkpoints(const fs::path& folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with(step_prefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
    if (step > 0 && name == name_of_step(step) && looks_like_checkpoint(folder / name)) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

std::vector<int64_t> list_displaceable(const fs::path& folder, const Retention& retention) {
  std::vector<int64_t> steps = list_checkpoints(folder);
  if (retention.newest) return steps;
  std::erase_if(steps, [&](int64_t step) { return !is_interim(checkpoint_path(folder, step)); });
  return steps;
}

fs::path draft_path(const fs::path& folder, const std::string& word, int64_t step) {
  return folder / fmt::format("{}{}-{}", draft_prefix, word, step);
}

FolderLock::FolderLock(fs::path folder) : folder_(std::move(folder)) {
  std::random_device random;
  word_ = fmt::format("{:08x}{:08x}", random(), random());
  make_folder(folder_);
  const auto deadline = std::chrono::steady_clock::now() + lock_patience;
  poll_until(100ms, [&] { return try_to_lock() || std::chrono::steady_clock::now() > deadline; });
  if (descriptor_ < 0) {
    throw RunError("the folder `{}` is in use: another run, {}, has locked it", folder_.string(),
                   read_lock(folder_)[1]);
  }

  // First, since they may be what fills the disk. One that stays does no other harm.
  std::error_code ignored;
  for (fs::directory_iterator entry(folder_, ignored), end; entry != end;
       entry.increment(ignored)) {
    if (entry->path().filename().string().starts_with(draft_prefix)) {
      fs::remove_all(entry->path(), ignored);
    }
  }
  const std::string text = fmt::format("{}\n{}\n", word_, describe_this_process());
  errno = ENOSPC;  // What a short write means.
  if (ftruncate(descriptor_, 0) != 0 ||
      write(descriptor_, text.data(), text.size()) != std::ssize(text) || fsync(descriptor_) != 0) {
    const int cause = errno;
    unlink((folder_ / lock_name).c_str());
    close(descriptor_);
    throw unlockable(folder_, cause);
  }
}

FolderLock::~FolderLock() {
  if (word_in(folder_) == word_) unlink((folder_ / lock_name).c_str());
  close(descriptor_);
}

// A holder removes the file as it leaves, so a lock counts only if its file still has the name.
bool FolderLock::try_to_lock() {
  const fs::path path = folder_ / lock_name;
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor < 0) throw unlockable(folder_, errno);
  const int cause = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  struct stat held {};
  struct stat named {};
  if (cause == 0 && fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 &&
      held.st_ino == named.st_ino) {
    descriptor_ = descriptor;
    return true;
  }
  close(descriptor);
  if (cause != 0 && cause != EWOULDBLOCK) throw unlockable(folder_, cause);
  return false;
}

std::string FolderLock::word_in(const fs::path& folder) {
  std::ignore = reopen_folder(folder);
  return read_lock(folder)[0];
}

void FolderLock::set_aside(int64_t step, std::string_view label) const {
  const fs::path path = checkpoint_path(folder_, step);
  if (!name_is_taken(path)) return;
  const std::string name = fmt::format("{}-{}", label, name_of_step(step));
  fs::path aside = folder_ / name;
  for (int copy = 2; name_is_taken(aside); ++copy)
    aside = folder_ / fmt::format("{}.{}", name, copy);
  rename_path(path, aside);
}

void FolderLock::publish(int64_t step) const {
  const fs::path draft = draft_path(folder_, word_, step);
  sync_folder(draft);
  set_aside(step, "other");
  rename_path(draft, checkpoint_path(folder_, step));
  sync_folder(folder_);
}

void FolderLock::amend(const Manifest& manifest) const {
  const int64_t step = manifest.progression.step;
  warning_of_failure("a checkpoint's manifest stays as it was", [&] {
    const fs::path draft = draft_path(folder_, word_, step);
    write_file(draft, print_manifest(manifest));
    rename_path(draft, checkpoint_path(folder_, step) / manifest_name);
  });
}

void FolderLock::prune(int64_t step, const Retention& retention) const {
  warning_of_failure(not_deleted, [&] {
    int64_t seen = 0;
    for (const int64_t older : list_displaceable(folder_, retention)) {
      if (older > step || ++seen <= retention.kept() || retention.is_milestone(older)) continue;
      warning_of_failure(not_deleted, [&] { remove(older); });
    }
  });
}

void FolderLock::remove(int64_t step) const {
  const fs::path path = checkpoint_path(folder_, step);
  std::error_code error;
  if (fs::is_symlink(path, error)) return;
  std::vector<std::string> own;
  try {
    const Checkpoint checkpoint(path);
    if (checkpoint.manifest().progression.step != step || checkpoint.manifest().milestone) return;
    for (const auto& file : checkpoint.manifest().files) own.push_back(file.first);
  } catch (const ReadFault&) {
    throw;
  } catch (const RunError&) {
    return;  // Nothing shows that it is ppl's.
  }

  own.emplace_back(manifest_name);  // Last, so that the next run can finish what a kill leaves.

  const std::set listed(own.begin(), own.end());
  if (std::ranges::all_of(names_in(path),
                          [&](const auto& name) { return listed.contains(name); })) {
    // It disappears as it appeared, all at once.
    const fs::path draft = draft_path(folder_, word_, step);
    rename_path(path, draft);
    fs::remove_all(draft, error);
  } else {
    for (auto name = own.begin(); name != own.end() && !error; ++name)
      fs::remove(path / *name, error);
  }
  // NFS keeps a file that a reader has open. The next run clears it away.
  if (error && error != std::errc::directory_not_empty &&
      error != std::errc::device_or_resource_busy) {
    throw RunError("can't delete `{}`: {}", path.string(), error.message());
  }
}

}  // namespace ppl

// A message is a file that is renamed into place, and that its reader removes.
//
// Neither clocks nor tidying can tell a stale file from a new one, so each side of the meeting
// draws a random word, and believes only a file whose name has that word in it:
//   1. Rank 0 posts its word in JOB.run, the one file that may be stale.
//   2. Rank k answers each word that it sees there with its own, in WORD.hello.k.
//   3. Rank 0 reads the answer to its word, and confirms in a file named after rank k's.

#include "runtime/processes/folder_mailbox.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>
#include <optional>
#include <random>

#include "support/error.h"
#include "support/files/paths.h"
#include "support/fingerprint.h"
#include "support/poll.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds longest_pause{50};

std::string draw_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

class FolderMailbox final : public Mailbox {
 public:
  FolderMailbox(fs::path folder, const Launcher& launcher)
      : folder_(std::move(folder)),
        rank_(launcher.rank),
        notice_(fmt::format("{:016x}.run", Fingerprint().add(launcher.job).value())),
        sent_(launcher.processes),
        received_(launcher.processes) {
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error) throw RunError("can't make the folder {}: {}", folder_.string(), error.message());
  }

  void open() {
    run_ = own_word_;
    write(notice_, run_);
  }

  void admit(int peer) { write(take(hello(peer)) + ".welcome", ""); }

  void close() const { discard(notice_); }

  void join() {
    poll_until(longest_pause, [&] {
      if (const auto posted = read(notice_); posted && *posted != run_) {
        if (!run_.empty()) discard(hello(rank_));
        run_ = *posted;
        write(hello(rank_), own_word_);
      }
      return read(own_word_ + ".welcome").has_value();
    });
    discard(own_word_ + ".welcome");
  }

  void send(int peer, std::string_view message) override {
    write(fmt::format("{}.{}-{}.{}", run_, rank_, peer, sent_[peer]++), message);
  }

  std::string receive(int peer) override {
    return take(fmt::format("{}.{}-{}.{}", run_, peer, rank_, received_[peer]++));
  }

 private:
  fs::path path_of(const std::string& name) const { return folder_ / ("ppl-" + name); }
  std::string hello(int rank) const { return fmt::format("{}.hello.{}", run_, rank); }

  void write(const std::string& name, std::string_view text) const {
    const fs::path draft = path_of(own_word_ + ".draft");
    std::ofstream file(draft, std::ios::binary);
    file << text;
    file.close();
    if (!file || std::rename(draft.c_str(), path_of(name).c_str()) != 0) {
      throw RunError("can't write in the folder {}: {}", folder_.string(), std::strerror(errno));
    }
  }

  std::optional<std::string> read(const std::string& name) const {
    if (const std::error_code error = reopen_folder(folder_))
      throw RunError("can't read the folder {}: {}", folder_.string(), error.message());

    std::ifstream file(path_of(name), std::ios::binary);
    if (file) return std::string(std::istreambuf_iterator<char>(file), {});
    if (errno == ENOENT || errno == ESTALE) return std::nullopt;
    throw RunError("can't read {}: {}", path_of(name).string(), std::strerror(errno));
  }

  std::string take(const std::string& name) const {
    std::optional<std::string> text;
    poll_until(longest_pause, [&] { return (text = read(name)).has_value(); });
    discard(name);
    return *text;
  }

  // A file that stays does no harm.
  void discard(const std::string& name) const { unlink(path_of(name).c_str()); }

  fs::path folder_;
  int rank_;
  std::string notice_;
  std::string own_word_ = draw_word();
  std::string run_;  // Rank 0's word.
  std::vector<int64_t> sent_;
  std::vector<int64_t> received_;
};

}  // namespace

std::unique_ptr<Mailbox> meet_in_folder(const fs::path& folder, const Launcher& launcher,
                                        Watchdog& watchdog) {
  auto mailbox = std::make_unique<FolderMailbox>(folder, launcher);
  const auto await = [&](int peer, auto action) {
    watchdog.wait_for(fmt::format("rank {}", launcher.rank),
                      fmt::format("a greeting from rank {} in {}", peer, folder.string()), action);
  };
  if (launcher.rank != 0) {
    await(0, [&] { mailbox->join(); });
    return mailbox;
  }
  mailbox->open();
  for (int peer = 1; peer < launcher.processes; ++peer) await(peer, [&] { mailbox->admit(peer); });
  mailbox->close();
  return mailbox;
}

fs::path private_folder() {
  const char* temporary = std::getenv("TMPDIR");
  fs::path folder =
      fs::path(temporary && *temporary ? temporary : "/tmp") / fmt::format("ppl-{}", geteuid());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw RunError("can't make the folder {}: {}", folder.string(), std::strerror(errno));
  }
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw RunError(
        "the ranks can't meet in {}, which is not a folder that only you can write to; "
        "name another with `--rendezvous DIR`",
        folder.string());
  }
  return folder;
}

}  // namespace ppl

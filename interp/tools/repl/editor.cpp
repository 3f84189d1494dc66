#include "interp/tools/repl/editor.h"

#include <fcntl.h>
#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <cwchar>
#include <filesystem>

#include "interp/language/syntax/limits.h"
#include "interp/tools/terminal/output.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace ppl {
namespace {

std::atomic<bool> interrupt_requested = false;

// A signal may come to any thread, so its number goes through a pipe to the one that reads keys.
std::array<int, 2> signal_pipe{-1, -1};

void on_editing_signal(int number) {
  const int saved = errno;
  if (number == SIGINT) interrupt_requested = true;
  const auto byte = static_cast<char>(number);
  [[maybe_unused]] const ssize_t written = write(signal_pipe[1], &byte, 1);
  errno = saved;
}

void handle(int number) {
  interruption = &interrupt_requested;
  struct sigaction action {};
  action.sa_handler = on_editing_signal;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

// Also one that another thread has yet to handle, so that no key after Ctrl-C is dropped with it.
bool takes_interrupt() {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  const timespec no_wait{};
  if (sigtimedwait(&interrupt, nullptr, &no_wait) == SIGINT) interrupt_requested = true;
  return interrupt_requested;
}

class PipedInput : public Input {
 public:
  // A program at the other end of a pipe may interrupt an entry. A file's entries just end.
  explicit PipedInput(bool echo) : echo_(echo) {
    struct stat status {};
    if (fstat(STDIN_FILENO, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
      handle(SIGINT);
  }

  std::optional<std::string> read_line(const std::string& prompt) override {
    std::string line;
    int byte = 0;
    while ((byte = std::getchar()) != EOF && byte != '\n') {
      line += static_cast<char>(byte);
      if (line.size() > max_source_bytes)
        throw Diagnostic({}, "a line of the input is longer than {} MiB", max_source_bytes >> 20);
    }
    interrupt_requested = false;
    if (byte == EOF && line.empty()) return std::nullopt;
    if (line.starts_with(text::byte_order_mark)) line.erase(0, text::byte_order_mark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (echo_) print(prompt + text::printable(line) + "\n");
    return line;
  }

 private:
  bool echo_;
};

// Empty if there is no place for it.
std::filesystem::path history_path() {
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  std::filesystem::path folder;
  if (home && *home) folder = std::filesystem::path(home) / ".local/state/ppl";
  if (state && *state) folder = std::filesystem::path(state) / "ppl";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  return error ? "" : folder / "history";
}

class Editor : public Input {
 public:
  explicit Editor(std::function<Completions(const std::string&)> complete)
      : complete_(std::move(complete)) {
    // Programs are UTF-8 whatever the locale is.
    std::setlocale(LC_CTYPE, "");
    if (std::strcmp(nl_langinfo(CODESET), "UTF-8") != 0) std::setlocale(LC_CTYPE, "C.UTF-8");
    line_.reset(el_init("ppl", stdin, screen_, stderr));
    if (!line_ || !history_ || pipe2(signal_pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0)
      throw Diagnostic({}, "can't set up the terminal: {}", std::strerror(errno));
    for (const int number : {SIGINT, SIGWINCH, SIGCONT}) handle(number);

    constexpr int entries_kept = 1000;
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, entries_kept);
    history(history_.get(), &event, H_SETUNIQUE, 1);
    history(history_.get(), &event, H_LOAD, history_path_.c_str());

    EditLine* line = line_.get();
    el_set(line, EL_CLIENTDATA, this);
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_HIST, history, history_.get());
    el_set(
        line, EL_PROMPT, +[](EditLine* self) { return of(self).prompt_.data(); });
    el_set(
        line, EL_GETCFN, +[](EditLine* self, wchar_t* key) { return of(self).read_key(*key); });
    el_set(
        line, EL_ADDFN, "complete", "Complete a word",
        +[](EditLine* self, int) { return of(self).complete(); });
    for (const auto& [key, action] : {std::pair{"^I", "complete"},
                                      {"^R", "em-inc-search-prev"},
                                      {"^W", "ed-delete-prev-word"},
                                      {"\\e[3~", "ed-delete-next-char"},
                                      {"\\e[1~", "ed-move-to-beg"},
                                      {"\\e[4~", "ed-move-to-end"},
                                      {"\\e[1;5C", "em-next-word"},
                                      {"\\e[1;5D", "ed-prev-word"}}) {
      el_set(line, EL_BIND, key, action, nullptr);
    }
    el_source(line, nullptr);
  }

  std::optional<std::string> read_line(const std::string& prompt) override {
    prompt_ = prompt;
    interrupt_requested = false;
    // Otherwise keys that come right after the prompt would be echoed twice.
    el_set(line_.get(), EL_PREP_TERM, 1);
    int count = 0;
    const char* typed = el_gets(line_.get(), &count);
    if (interrupt_requested) {
      show("^C\n");
      throw Interrupted();
    }
    if (!typed) {
      show("\n");
      return std::nullopt;
    }
    std::string line = typed;
    if (line.ends_with('\n')) line.pop_back();
    return line;
  }

  // A history that can't be saved still serves until the REPL ends.
  void remember(const std::string& entry) override {
    HistEvent event;
    history(history_.get(), &event, H_ENTER, entry.c_str());
    history(history_.get(), &event, H_SAVE, history_path_.c_str());
  }

 private:
  static Editor& of(EditLine* line) {
    Editor* editor = nullptr;
    el_get(line, EL_CLIENTDATA, &editor);
    return *editor;
  }

  void show(const std::string& text) const {
    std::fputs(text.c_str(), screen_);
    std::fflush(screen_);
  }

  // As libedit wants it: 1 for a key, and 0 for none.
  int read_key(wchar_t& key) {
    std::mbstate_t partial{};
    while (!interrupt_requested) {
      std::array<pollfd, 2> waits{{{signal_pipe[0], POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
      if (poll(waits.data(), waits.size(), -1) < 0) continue;
      if (takes_interrupt()) break;
      char byte = 0;
      if (read(signal_pipe[0], &byte, 1) == 1) {
        if (byte == SIGWINCH) el_resize(line_.get());
        if (byte == SIGCONT) resume();
        continue;
      }
      if (read(STDIN_FILENO, &byte, 1) != 1) break;
      const size_t result = std::mbrtowc(&key, &byte, 1, &partial);
      if (result <= 1) return 1;
      if (result == static_cast<size_t>(-1)) partial = {};
    }
    return 0;
  }

  // After Ctrl-Z, the shell has had the terminal.
  void resume() {
    el_set(line_.get(), EL_PREP_TERM, 0);
    el_set(line_.get(), EL_PREP_TERM, 1);
    show("\r");
    el_set(line_.get(), EL_REFRESH);
  }

  // Inserts what all completions share, or if that is nothing new, lists them.
  unsigned char complete() {
    const LineInfo* info = el_line(line_.get());
    const std::string before(info->buffer, info->cursor);
    if (before.find_first_not_of(' ') == std::string::npos) {
      el_insertstr(line_.get(), "  ");
      return CC_REFRESH;
    }
    auto [length, words] = complete_(before);
    if (words.empty()) return CC_ERROR;
    size_t shared = std::ranges::mismatch(words.front(), words.back()).in1 - words.front().begin();
    while (shared > 0 && text::continues_character(words[0][shared])) --shared;
    if (shared > length) {
      el_insertstr(line_.get(), words[0].substr(length, shared - length).c_str());
      return CC_REFRESH;
    }
    if (words.size() == 1) return CC_NORM;
    constexpr size_t listed = 120;
    if (const size_t count = words.size(); count > listed) {
      words.resize(listed);
      words.push_back(fmt::format("({} more)", count - listed));
    }
    for (std::string& word : words) word = one_line(word + " ");
    show("\n" + wrapped(words, terminal_style().width));
    return CC_REDISPLAY;
  }

  std::function<Completions(const std::string&)> complete_;
  FILE* screen_ = isatty(STDOUT_FILENO) == 1 ? stdout : stderr;
  std::filesystem::path history_path_ = history_path();
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{nullptr, el_end};
  std::string prompt_;
};

}  // namespace

std::unique_ptr<Input> open_piped_input(bool echo) { return std::make_unique<PipedInput>(echo); }

std::unique_ptr<Input> open_editor(std::function<Completions(const std::string&)> complete) {
  return std::make_unique<Editor>(std::move(complete));
}

}  // namespace ppl

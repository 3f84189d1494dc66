#include "runtime/python/python_child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "runtime/python/modules.h"
#include "support/error.h"
#include "support/files/json.h"
#include "support/files/paths.h"
#include "support/interrupt.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// It imports from the modules that the first line brings, and never from the current folder, where
// a downloaded model may have left a json.py.
constexpr const char* bootstrap = R"(
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 9): sys.exit("ppl needs Python 3.9 or later")
import importlib.util, json
sources = json.loads(sys.stdin.buffer.readline())
class Embedded:
    def find_spec(name, *_): return importlib.util.spec_from_loader(name, Embedded) if name in sources else None
    def create_module(spec): pass
    def exec_module(module): exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Embedded)
importlib.import_module(sys.argv[1]).main()
)";

std::string interpreter() {
  if (const char* named = std::getenv("PPL_PYTHON"); named != nullptr && *named != 0) return named;
  std::error_code unknown;
  const fs::path bin = fs::read_symlink("/proc/self/exe", unknown).parent_path();
  const fs::path of_the_build = bin.parent_path() / "ppl-python/bin/python3";
  return is_there(of_the_build) ? of_the_build.string() : "python3";
}

std::string cause_of(int number) { return std::generic_category().message(number); }

// The child gets a process group of its own, so that Ctrl-C reaches only ppl.
pid_t spawn(std::string module, int line, int complaints, const std::optional<fs::path>& input) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, line, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, line, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, complaints, STDERR_FILENO);
  if (input) posix_spawn_file_actions_addopen(&files, 3, input->c_str(), O_RDONLY, 0);

  sigset_t signals;
  posix_spawnattr_t options;
  posix_spawnattr_init(&options);
  posix_spawnattr_setflags(&options,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&options, &signals);
  sigaddset(&signals, SIGPROF);
  posix_spawnattr_setsigdefault(&options, &signals);

  std::string python = interpreter();
  std::string flag = "-c";
  std::string script = bootstrap;
  const std::array<char*, 5> words{python.data(), flag.data(), script.data(), module.data()};
  pid_t process = 0;
  const int failure = posix_spawnp(&process, words[0], &files, &options, words.data(), environ);
  posix_spawnattr_destroy(&options);
  posix_spawn_file_actions_destroy(&files);
  if (failure == 0) return process;
  throw RunError("needs Python, and `{}` can't be started ({}): install it, or set PPL_PYTHON",
                 python, cause_of(failure));
}

}  // namespace

PythonChild::PythonChild(std::string_view module, const std::optional<fs::path>& input)
    : complaints_(memfd_create("complaints", MFD_CLOEXEC)) {
  // A socket and not a pipe, since writing to one whose reader has died raises no signal.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw RunError("can't start Python: {}", cause_of(errno));
  line_ = Descriptor(ends[0]);
  process_ = spawn(std::string(module), Descriptor(ends[1]).number(), complaints_.number(), input);
  send(nlohmann::json(python_modules()).dump());
}

PythonChild::~PythonChild() {
  if (process_ == 0) return;
  kill(-process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

// If the child has ended, receive() says why.
void PythonChild::send(std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(line_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::string PythonChild::receive(size_t max_bytes) {
  size_t end = received_.find('\n', taken_);
  while (end == std::string::npos) {
    received_.erase(0, std::exchange(taken_, 0));
    if (received_.size() > max_bytes) break;
    check_interrupt();
    constexpr int patience_ms = 50;
    if (pollfd wanted{line_.number(), POLLIN}; poll(&wanted, 1, patience_ms) <= 0) continue;
    std::array<char, 1 << 16> buffer;
    const ssize_t count = read(line_.number(), buffer.data(), buffer.size());
    if (count <= 0) explain_end();
    received_.append(buffer.data(), count);
    end = received_.find('\n', received_.size() - count);
  }
  if (end - taken_ > max_bytes)
    throw RunError("gives over {} bytes, which is the limit", max_bytes);
  std::string line = received_.substr(taken_, end - taken_);
  taken_ = end + 1;
  if (!line.starts_with(R"({"error")")) return line;
  throw RunError("{}", parse_json(line, "Python's reply")["error"].get<std::string>());
}

void PythonChild::explain_end() {
  int status = 0;
  if (process_ != 0) waitpid(std::exchange(process_, 0), &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF)
    throw RunError("was stopped at its limit of processor time: it may never end");
  if (WIFSIGNALED(status)) throw RunError("has ended Python: {}", strsignal(WTERMSIG(status)));

  // Of a traceback, the last line has the cause.
  std::string said(300, '\0');
  const off_t size = lseek(complaints_.number(), 0, SEEK_END);
  said.resize(std::max<ssize_t>(0, pread(complaints_.number(), said.data(), said.size(),
                                         std::max<off_t>(size - std::ssize(said), 0))));
  said.erase(said.find_last_not_of('\n') + 1);
  throw RunError("fails in `{}`: {}", interpreter(),
                 said.empty() ? "it ended without a word" : said.substr(said.rfind('\n') + 1));
}

}  // namespace ppl

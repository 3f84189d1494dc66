#include "interp/terminal/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace ppl {

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) == 1 && (!kind || std::string_view(kind) != "dumb");
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Diagnostic({}, "can't write to standard output: {}", std::strerror(errno));
}

void report(const Diagnostic& diagnostic) {
  report_text(render(diagnostic), render(diagnostic, true));
}

void report_text(const std::string& plain, const std::string& colored) {
  const bool color = is_terminal(STDERR_FILENO) && std::getenv("NO_COLOR") == nullptr;
  std::fputs((color ? colored : plain).c_str(), stderr);
}

Style terminal_style() {
  Style style{.color = is_terminal(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr};
  winsize size{};
  const char* variable = std::getenv("COLUMNS");
  const long columns = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                       : variable ? std::strtol(variable, nullptr, 10)
                                  : 0;
  if (columns > 0) style.width = static_cast<int>(std::min<long>(columns, Style::max_width));
  return style;
}

void write_picture(const std::filesystem::path& path, OutputKind kind, std::string_view picture) {
  if (path == "-") return print(picture);
  write_output(path, kind, picture);
}

}  // namespace ppl

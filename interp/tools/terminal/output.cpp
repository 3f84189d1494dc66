#include "interp/tools/terminal/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/text.h"

namespace ppl {
namespace {

bool has_color(int descriptor) {
  return is_terminal(descriptor) && std::getenv("NO_COLOR") == nullptr;
}

// Lets only the sequences through that set colors.
std::string printable_in_color(std::string_view text) {
  std::string shown;
  for (size_t start = 0; (start = text.find("\x1b[")) != std::string_view::npos;) {
    const size_t last = text.find_first_not_of("0123456789;", start + 2);
    const bool sets_color = last != std::string_view::npos && text[last] == 'm';
    shown += text::printable_lines(text.substr(0, sets_color ? start : start + 2));
    if (sets_color) shown += text.substr(start, last + 1 - start);
    text.remove_prefix(sets_color ? last + 1 : start + 2);
  }
  return shown + text::printable_lines(text);
}

void put(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() &&
      std::fflush(stdout) == 0)
    return;
  throw Diagnostic({}, "can't write to standard output: {}", std::strerror(errno));
}

}  // namespace

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) == 1 && (!kind || std::string_view(kind) != "dumb");
}

void print(std::string_view text) { put(text::printable_lines(text)); }

void print_painted(std::string_view text) {
  put(has_color(STDOUT_FILENO) ? printable_in_color(text) : text::printable_lines(text));
}

void print_data(std::string_view text) {
  if (isatty(STDOUT_FILENO) == 1) return print(text);
  put(text);
}

void print_over(std::string_view text) { put("\r\x1b[K" + text::printable_lines(text)); }

void report(const Diagnostic& diagnostic) {
  report_text(render(diagnostic), render(diagnostic, true));
}

void report_text(const std::string& plain, const std::string& colored) {
  if (!has_color(STDERR_FILENO)) return tell(plain);
  std::fputs(printable_in_color(colored).c_str(), stderr);
}

void tell(std::string_view text) { std::fputs(text::printable_lines(text).c_str(), stderr); }

Style terminal_style() {
  Style style{.color = has_color(STDOUT_FILENO)};
  winsize size{};
  const char* variable = std::getenv("COLUMNS");
  const long columns = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                       : variable ? std::strtol(variable, nullptr, 10)
                                  : 0;
  if (columns > 0) style.width = static_cast<int>(std::min<long>(columns, Style::max_width));
  return style;
}

void write_picture(const std::filesystem::path& path, OutputKind kind, std::string_view picture) {
  if (path == "-") return print_data(picture);
  write_output(path, kind, picture);
}

}  // namespace ppl

#include "interp/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "interp/cli/commands.h"
#include "interp/report/units.h"

namespace ppl {
namespace {

constexpr std::string_view clear_line = "\r\x1b[K";

int terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(std::round(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) == 1 && (!kind || std::string_view(kind) != "dumb");
}

// mpirun gives each rank a terminal, even if its own output goes to a file.
Progress::Progress(int64_t steps, bool launched)
    : steps_(steps), terminal_(!launched && is_terminal(STDOUT_FILENO)) {}

// An error is about to be shown, and must start on a line of its own.
Progress::~Progress() {
  if (bar_shown_) std::puts("");
}

void Progress::show(const Record& line) {
  const auto field = [&](std::string_view name) { return line.find(name)->number(); };
  const auto step = static_cast<int64_t>(field("step"));
  seconds_ += field("seconds");
  tokens_ += field("seconds") * field("tokens_per_s");

  const std::string count = fmt::format("{:>{}}/{}", step, std::to_string(steps_).size(), steps_);
  const std::string text =
      fmt::format("step {}  loss {:.4f}  grad norm {:<6.4g}  lr {:.2e}  {:.0f} tokens/s\n", count,
                  field("loss"), field("grad_norm"), field("lr"), field("tokens_per_s"));
  if (!terminal_) {
    print(text);
    return;
  }

  const bool milestone = step == 1 || 10 * step / steps_ != 10 * (step - 1) / steps_;
  const double left = seconds_ / static_cast<double>(step) * static_cast<double>(steps_ - step);
  const std::string status =
      fmt::format(" {}  loss {:.4f}  {} left", count, field("loss"), clock_time(left));
  const int columns = terminal_columns() - 1;
  const int width = std::clamp(columns - static_cast<int>(status.size()) - 2, 0, 40);
  const std::string bar =
      fmt::format("[{:<{}}]{}", std::string(width * step / steps_, '#'), width, status);
  print(fmt::format("{}{}{}", clear_line, milestone ? text : "", bar.substr(0, columns)));
  bar_shown_ = true;
}

void Progress::finish() {
  print(fmt::format("{}{} in {}, at {:.0f} tokens/s\n",
                    std::exchange(bar_shown_, false) ? clear_line : "", counted(steps_, "step"),
                    format_seconds(seconds_), tokens_ / seconds_));
}

}  // namespace ppl

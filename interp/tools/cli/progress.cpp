#include "interp/tools/cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "interp/tools/report/step_text.h"
#include "interp/tools/report/units.h"
#include "interp/tools/terminal/output.h"

namespace ppl {
namespace {

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(std::round(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

// mpirun gives each rank a terminal, even if its own output goes to a file.
Progress::Progress(int64_t steps_taken, int64_t steps, bool launched)
    : first_(steps_taken + 1), steps_(steps), terminal_(!launched && is_terminal(STDOUT_FILENO)) {}

// An error is about to be shown, and must start on a line of its own.
Progress::~Progress() {
  if (bar_shown_) std::puts("");
}

void Progress::show(const api::Step& step) {
  const std::string count =
      fmt::format("{:>{}}/{}", step.step, std::to_string(steps_).size(), steps_);
  if (step.skipped) return replace_bar(fmt::format("step {}  skipped\n", count));

  ++trained_;
  seconds_ += step.seconds;
  tokens_ += step.seconds * step.tokens_per_s;
  const std::string text =
      fmt::format("step {}  loss {:.4f}  grad norm {:<6.4g}  lr {:.2e}  {:.0f} tokens/s{}{}\n",
                  count, step.loss, step.grad_norm, step.lr, step.tokens_per_s,
                  step.val_loss ? fmt::format("  val loss {:.4f}", *step.val_loss) : "",
                  format_metrics(step.metrics));
  if (!terminal_) return print(text);

  const auto tenth = [&](int64_t number) { return 10 * number / steps_; };
  const bool stays =
      step.step == first_ || step.val_loss || tenth(step.step) != tenth(step.step - 1);
  const double left =
      seconds_ / static_cast<double>(trained_) * static_cast<double>(steps_ - step.step);
  const int columns = terminal_style().width - 1;
  std::string status = fmt::format(" {}  loss {:.4f}  {} left", count, step.loss, clock_time(left));
  // They go in if that leaves room for a short bar.
  const std::string metrics = format_metrics(step.metrics);
  if (std::ssize(status + metrics) + 12 <= columns) status += metrics;
  const int width = std::clamp(columns - static_cast<int>(status.size()) - 2, 0, 40);
  const std::string bar =
      fmt::format("[{:<{}}]{}", std::string(width * step.step / steps_, '#'), width, status);
  print_over((stays ? text : "") + bar.substr(0, columns));
  bar_shown_ = true;
}

void Progress::finish() {
  if (trained_ == 0) return;
  replace_bar(fmt::format("{} in {}, at {:.0f} tokens/s\n", counted(trained_, "step"),
                          format_seconds(seconds_), tokens_ / seconds_));
}

void Progress::replace_bar(std::string_view line) {
  if (std::exchange(bar_shown_, false)) return print_over(line);
  print(line);
}

}  // namespace ppl

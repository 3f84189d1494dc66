#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

#include "interp/tools/driver/prepare.h"
#include "interp/tools/pictures/escape.h"
#include "interp/tools/pictures/palette.h"
#include "interp/tools/pictures/pictures.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/timeline.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// In pixels.
constexpr double width = 1000;
constexpr double margin = 16;
constexpr double plot_left = 76;
constexpr double plot_width = width - margin - plot_left;
constexpr double link_height = 5;
constexpr double letter_width = 6.4;  // Of 11-pixel text, in the widest usual font.

// Past this many, jobs that fall in one pixel are drawn as one, so the file stays small.
constexpr size_t most_jobs_apart = 20'000;

// A viewer that knows no CSS gets the light colors, from the attributes.
constexpr std::string_view dark_style =
    "@media (prefers-color-scheme: dark) { .paper { fill: #11151c } .lane { fill: #1d232e } "
    ".ink { fill: #e6eaf0 } .faint { fill: #9aa5b5 } .rule { stroke: #364052 } }";
constexpr std::string_view ink = R"(class="ink" fill="#1b2230")";
constexpr std::string_view faint = R"(class="faint" fill="#5b6678")";
constexpr std::string_view rule = R"(class="rule" stroke="#d3d9e3")";

// 1, 2 or 5 times a power of ten.
double tick_seconds(double seconds) {
  const double least = seconds / 10;
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

// The longest name that fits: "2F13", or only the microbatch.
std::string label_of(const Job& job, double room) {
  const auto fits = [&](const std::string& label) {
    return static_cast<double>(label.size()) * letter_width + 2 <= room;
  };
  if (std::string name = name_of(job); fits(name)) return name;
  const std::string microbatch = std::to_string(job.microbatch);
  return job.kind != JobKind::update && fits(microbatch) ? microbatch : "";
}

// Grows from the top down.
class Drawing {
 public:
  explicit Drawing(double seconds) : seconds_(seconds) {}

  void add_plan(const Pictured& plan, const StepTimeline& timeline) {
    const Compiled& compiled = plan.prepared->compiled;
    y_ += 14;
    text(margin, y_, fmt::format(R"({} font-size="14" font-weight="600")", ink), plan.title);
    y_ += 18;
    text(
        margin, y_, fmt::format(R"({} font-size="12")", faint),
        fmt::format("step {}, bubble {}, memory up to {} of {}{}", format_seconds(timeline.seconds),
                    format_share(timeline.bubble), format_bytes(compiled.assembly.peak_bytes()),
                    format_bytes(compiled.memory_bytes), compiled.fits() ? "" : ": DOES NOT FIT"));
    for (const std::string& line :
         plan_caption(compiled, plan.prepared->settings, plan.prepared->cluster)) {
      y_ += 16;
      text(margin, y_, fmt::format(R"({} font-size="12")", faint), line);
    }
    y_ += 10;

    size_t jobs = 0;
    for (const RankTimeline& rank : timeline.ranks) jobs += rank.jobs.size();
    merges_ = jobs > most_jobs_apart;
    lane_height_ = timeline.ranks.size() <= 8 ? 26 : 16;
    has_chunks_ |= compiled.assembly.pipeline.chunks > 1;
    const Palette palette(compiled.assembly.pipeline);
    for (size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
      add_lane(rank, timeline.ranks[rank], timeline.seconds, palette);
    }
    y_ += 12;
  }

  void add_axis() {
    const double top = y_ - 8;
    put(R"(<path d="M{} {}h{}" {}/>)", plot_left, top, plot_width, rule);
    const double tick = tick_seconds(seconds_);
    const auto [scale, unit] = seconds_ >= 1      ? std::pair(1.0, "s")
                               : seconds_ >= 1e-3 ? std::pair(1e3, "ms")
                                                  : std::pair(1e6, "us");
    for (int i = 0; i * tick <= seconds_; ++i) {
      const double x = x_of(i * tick);
      put(R"(<path d="M{:.1f} {}v4" {}/>)", x, top, rule);
      text(x, top + 16,
           fmt::format(R"({} text-anchor="{}")", faint, x > width - 30 ? "end" : "middle"),
           fmt::format("{:g} {}", i * tick * scale, unit));
    }
    y_ += 20;
  }

  void add_legend() {
    double x = margin;
    y_ += 14;
    for (const Hue& hue : hues) {
      const auto used = legend_.find(hue.kind);
      if (used == legend_.end()) continue;
      put(R"(<rect x="{:.1f}" y="{}" width="11" height="11" rx="2" fill="{}"/>)", x, y_ - 10,
          used->second);
      text(x + 16, y_, faint, hue.meaning);
      x += 28 + 0.9 * letter_width * static_cast<double>(hue.meaning.size());
    }
    if (has_chunks_)
      text(width - margin, y_, fmt::format(R"({} text-anchor="end")", faint),
           "darker: a later chunk");
  }

  std::string finish(std::string_view title) const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="11">
<title>{2}</title>
<style>{3}</style>
<rect class="paper" width="{0}" height="{1}" rx="8" fill="#ffffff"/>
{4}</svg>
)",
        width, y_ + margin, xml_text(title), dark_style, body_);
  }

 private:
  template <typename... Values>
  void put(fmt::format_string<Values...> element, Values&&... values) {
    fmt::format_to(std::back_inserter(body_), element, std::forward<Values>(values)...);
    body_ += '\n';
  }

  void text(double x, double y, std::string_view style, std::string_view words) {
    put(R"(<text x="{:.1f}" y="{:.1f}" {}>{}</text>)", x, y, style, xml_text(words));
  }

  double x_of(double seconds) const { return plot_left + plot_width * seconds / seconds_; }

  void add_lane(size_t rank, const RankTimeline& lane, double seconds, const Palette& palette) {
    text(margin, y_ + lane_height_ / 2 + 4, faint, fmt::format("rank {}", rank));
    put(R"(<rect class="lane" x="{}" y="{}" width="{:.1f}" height="{}" rx="2" fill="#ebeef4"/>)",
        plot_left, y_, x_of(seconds) - plot_left, lane_height_);
    bool has_link = false;
    drawn_until_ = 0;
    for (const TimedJob& timed : lane.jobs) {
      const Job& job = timed.job;
      has_link |= runs_beside(job.kind);
      if (timed.replay_end > timed.start) {
        add_bar({JobKind::replay, job.stage, job.microbatch}, timed.start, timed.replay_end,
                palette);
      }
      add_bar(job, timed.replay_end, timed.end, palette);
    }
    y_ += lane_height_ + (has_link ? link_height + 3 : 3);
  }

  void add_bar(const Job& job, double start, double end, const Palette& palette) {
    const bool beside = runs_beside(job.kind);
    const double x = x_of(start);
    double room = x_of(end) - x;
    if (merges_ && !beside) {
      if (x + room <= drawn_until_) return;
      room = std::max(room, 1.0);
      drawn_until_ = x + room;
    }
    const std::string color = palette.color(job.kind, job.stage);
    legend_.try_emplace(job.kind, color);
    const double gap = room >= 4 ? 1 : 0;
    put(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" rx="{}" fill="{}">)"
        R"(<title>{}: {}, from {}</title></rect>)",
        x, beside ? y_ + lane_height_ + 1 : y_, std::max(room - gap, 0.1),
        beside ? link_height - 1 : lane_height_, 2 * gap, color, name_of(job),
        format_seconds(end - start), format_seconds(start));
    if (const std::string label = label_of(job, room); !beside && !label.empty()) {
      text(x + (room - gap) / 2, y_ + lane_height_ / 2 + 4,
           R"(fill="#10151f" text-anchor="middle" pointer-events="none")", label);
    }
  }

  double seconds_;
  std::string body_;
  double y_ = margin;
  std::map<JobKind, std::string> legend_;
  bool has_chunks_ = false;

  // Of the plan and the lane in hand.
  double lane_height_ = 0;
  bool merges_ = false;
  double drawn_until_ = 0;
};

}  // namespace

std::string draw_svg(std::span<const Pictured> plans) {
  double seconds = 0;
  for (const Pictured& plan : plans) {
    seconds = std::max(seconds, plan.prepared->compiled.step.seconds);
  }
  Drawing drawing(seconds);
  for (const Pictured& plan : plans) {
    drawing.add_plan(plan, predict_timeline(plan.prepared->compiled));
  }
  drawing.add_axis();
  drawing.add_legend();
  return drawing.finish("The predicted step of " + plans.front().title);
}

}  // namespace ppl

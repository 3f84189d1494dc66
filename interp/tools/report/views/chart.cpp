// The timeline, with a row of cells for each rank.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "interp/tools/report/units.h"
#include "interp/tools/report/views.h"

namespace ppl {
namespace {

struct Paint {
  char letter;
  std::string_view meaning;
  std::array<int, 2> shades;  // Of the 256 colors. Neighbors of one kind take turns.
};

constexpr std::array<Paint, 9> paints{{{'F', "forward", {75, 111}},
                                       {'B', "backward", {71, 114}},
                                       {'I', "input gradient", {71, 114}},
                                       {'W', "weight gradient", {179, 222}},
                                       {'R', "replay", {140, 183}},
                                       {'G', "gather", {245, 249}},
                                       {'S', "reduce", {245, 249}},
                                       {'U', "update", {174, 217}},
                                       {'.', "idle", {}}}};
constexpr size_t idle = paints.size() - 1;

// A stretch of a rank's time. A rank's stretches follow each other without gaps.
struct Stretch {
  size_t paint = idle;
  Job job;
  double start = 0;
  double end = 0;
};

// What runs beside the jobs shows only where the rank is idle.
std::vector<Stretch> list_stretches(const RankTimeline& rank, double seconds) {
  std::vector<Stretch> stretches;
  double now = 0;
  const auto extend = [&](double end, std::optional<Job> job = {}) {
    if (end <= now) return;
    const char letter = job ? static_cast<char>(job->kind) : '.';
    const size_t paint = std::ranges::find(paints, letter, &Paint::letter) - paints.begin();
    stretches.push_back({paint, job.value_or(Job{}), std::exchange(now, end), end});
  };
  std::vector<const TimedJob*> beside;
  for (const TimedJob& timed : rank.jobs) {
    if (runs_beside(timed.job.kind)) beside.push_back(&timed);
  }
  for (const TimedJob& timed : rank.jobs) {
    if (runs_beside(timed.job.kind)) continue;
    for (size_t i = 0; now < timed.start && i < beside.size(); ++i) {
      extend(std::min(beside[i]->start, timed.start));
      extend(std::min(beside[i]->end, timed.start), beside[i]->job);
    }
    extend(timed.start);
    extend(timed.replay_end, Job{JobKind::replay, timed.job.stage, timed.job.microbatch});
    extend(timed.end, timed.job);
  }
  extend(seconds);
  return stretches;
}

// The stretch that each cell shows. Where several share a cell, each kind still gets its fair share
// of the row, since what it loses in one cell counts for it in the next.
std::vector<const Stretch*> deal_cells(const std::vector<Stretch>& stretches, double from,
                                       double to, int cells) {
  std::vector<const Stretch*> row;
  std::array<double, paints.size()> owed{};
  const double width = (to - from) / cells;
  size_t first = 0;
  for (int cell = 0; cell < cells; ++cell) {
    const double start = from + cell * width;
    while (first + 1 < stretches.size() && stretches[first].end <= start) ++first;
    size_t end = first + 1;
    while (end < stretches.size() && stretches[end].start < start + width) ++end;
    const auto share = [&](const Stretch& stretch) {
      return std::min(stretch.end, start + width) - std::max(stretch.start, start);
    };
    for (size_t i = first; i < end; ++i) owed[stretches[i].paint] += share(stretches[i]);
    row.push_back(std::ranges::max_element(
        stretches.data() + first, stretches.data() + end, {},
        [&](const Stretch& stretch) { return std::pair(owed[stretch.paint], share(stretch)); }));
    owed[row.back()->paint] -= width;
  }
  return row;
}

// The longest that there is room for: "2I0", "I0" or "I".
std::string label_of(const Job& job, size_t room, size_t room_with_stage) {
  std::string letter(1, static_cast<char>(job.kind));
  if (!is_scheduled(job.kind) && job.kind != JobKind::replay) return letter;
  if (name_of(job).size() <= room_with_stage) return name_of(job);
  const std::string numbered = letter + std::to_string(job.microbatch);
  return numbered.size() <= room ? numbered : letter;
}

std::string codes_of(const Paint& paint, size_t turn) {
  return fmt::format("38;5;16;48;5;{}", paint.shades[turn % 2]);
}

std::string draw_row(const std::vector<const Stretch*>& row, bool has_chunks, const Style& style) {
  std::string line;
  std::array<size_t, paints.size()> turns{};
  for (size_t first = 0, end = 1; first < row.size(); first = end++) {
    const Stretch& stretch = *row[first];
    while (end < row.size() && row[end] == &stretch) ++end;
    const size_t cells = end - first;
    if (stretch.paint == idle) {
      line += style.paint("2", std::string(cells, '.'));
      continue;
    }
    // Without color, a digit beside the next job's letter would read as that job's stage.
    const size_t room = style.color ? cells : cells - 1;
    const bool apart = style.color || line.empty() || line.back() == '-' || line.back() == '.';
    std::string label = label_of(stretch.job, room, has_chunks && apart ? room : 0);
    label.resize(cells, style.color ? ' ' : '-');
    line += style.paint(codes_of(paints[stretch.paint], turns[stretch.paint]++), label);
  }
  return line;
}

// Ticks at round times.
std::string draw_axis(double from, double to, int cells) {
  constexpr double least_cells = 12;
  const double least = (to - from) * least_cells / cells;
  double step = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {2.0, 2.5, 2.0}) step *= step < least ? factor : 1;
  const auto [unit, name] = to >= 1      ? std::pair(1.0, "s")
                            : to >= 1e-3 ? std::pair(1e-3, "ms")
                                         : std::pair(1e-6, "us");
  std::string axis;
  for (int tick = 0; tick < cells; ++tick) {
    const double time = (std::ceil(from / step) + tick) * step;
    const double column = std::round((time - from) / (to - from) * cells);
    const std::string label = time == 0 ? "|0" : fmt::format("|{:.9g} {}", time / unit, name);
    if (column + static_cast<double>(label.size()) > cells) break;
    if (column < static_cast<double>(axis.size())) continue;
    axis.resize(static_cast<size_t>(column), ' ');
    axis += label;
  }
  return axis;
}

struct Chart {
  StepTimeline timeline;
  bool has_chunks = false;
  double from = 0;
  double to = 0;

  bool shows(double start, double end) const {
    return start == end ? from <= start && start <= to : start < to && end > from;
  }

  Record value() const {
    List ranks;
    for (int32_t place = 0; place < std::ssize(timeline.ranks); ++place) {
      const RankTimeline& rank = timeline.ranks[place];
      List jobs, memory;
      for (int32_t i = 0; i < std::ssize(rank.jobs); ++i) {
        if (shows(rank.jobs[i].start, rank.jobs[i].end)) jobs.add(job_record(timeline, {place, i}));
      }
      for (size_t i = 0; i < rank.memory.size(); ++i) {
        const auto [seconds, bytes] = rank.memory[i];
        if (shows(seconds,
                  i + 1 < rank.memory.size() ? rank.memory[i + 1].seconds : timeline.seconds))
          memory.add(Record{{"seconds", seconds}, {"bytes", bytes}});
      }
      ranks.add(Record{{"idle_seconds", rank.idle_seconds}, {"jobs", jobs}, {"memory", memory}});
    }
    List transfers;
    for (const TimedTransfer& transfer : timeline.transfers) {
      if (!shows(transfer.start, transfer.end)) continue;
      transfers.add(Record{{"from", Text(name_of(timeline[transfer.from].job))},
                           {"to", Text(name_of(timeline[transfer.to].job))},
                           {"start", transfer.start},
                           {"end", transfer.end},
                           {"bytes", transfer.bytes}});
    }
    return {{"seconds", timeline.seconds}, {"ranks", ranks}, {"transfers", transfers}};
  }

  // A narrow terminal loses the margins first.
  std::string text(const Style& style) const {
    const bool wide = style.width >= 60;
    const size_t digits = std::to_string(timeline.ranks.size() - 1).size();
    const auto margin = [&](size_t rank) {
      return style.width < 12 ? "" : fmt::format("{}{:<{}} ", wide ? "rank " : "", rank, digits);
    };
    const auto idle_share = [&](std::string_view text) {
      return wide ? fmt::format(" {:>6}", text) : "";
    };
    const int cells = style.width - static_cast<int>(margin(0).size() + idle_share("").size());
    std::string out = fmt::format("{:{}}{:<{}}{}", "", margin(0).size(), draw_axis(from, to, cells),
                                  cells, idle_share("idle"));
    out = style.paint("2", out.substr(0, out.find_last_not_of(' ') + 1)) + "\n";

    std::array<bool, paints.size()> used{};
    for (size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
      const std::vector<Stretch> stretches = list_stretches(timeline.ranks[rank], timeline.seconds);
      const std::vector<const Stretch*> row = deal_cells(stretches, from, to, cells);
      for (const Stretch* stretch : row) used[stretch->paint] = true;
      out += margin(rank) + draw_row(row, has_chunks, style) +
             idle_share(format_share(timeline.ranks[rank].idle_seconds / timeline.seconds)) + "\n";
    }
    std::vector<std::string> legend;
    for (size_t i = 0; i < paints.size(); ++i) {
      if (!used[i] || std::ssize(paints[i].meaning) + 3 > style.width) continue;
      const std::string letter(1, paints[i].letter);
      if (!legend.empty()) legend.back() += ',';
      legend.push_back(fmt::format("{} {}",
                                   style.paint(i == idle ? "2" : codes_of(paints[i], 0), letter),
                                   paints[i].meaning));
    }
    return legend.empty() ? out : out + wrapped(legend, style.width);
  }
};

// Seconds, a time such as "250ms", or one end of a job.
double read_time(const StepTimeline& timeline, const Argument& time, double TimedJob::*end) {
  if (time.value.is_number()) return time.number_at_least(0);
  if (const auto* text = time.value.as<Text>()) {
    const char* last = text->text.data() + text->text.size();
    double number = 0;
    const auto [rest, error] = std::from_chars(text->text.data(), last, number);
    const std::string_view unit(rest, last);
    if (error == std::errc() && (unit == "s" || unit == "ms" || unit == "us") && number >= 0)
      return number * (unit == "s" ? 1 : unit == "ms" ? 1e-3 : 1e-6);
  }
  try {
    return timeline[find_job(timeline, time)].*end;
  } catch (Diagnostic& error) {
    throw std::move(error).help("give a job, or a time such as 250ms");
  }
}

}  // namespace

View timeline_view(const Compiled& compiled, const Argument& from, const Argument& to) {
  Chart chart{predict_timeline(compiled), compiled.assembly.pipeline.chunks > 1};
  const double seconds = chart.timeline.seconds;
  chart.from = from.given() ? read_time(chart.timeline, from, &TimedJob::start) : 0;
  chart.to =
      to.given() ? std::min(read_time(chart.timeline, to, &TimedJob::end), seconds) : seconds;
  constexpr double shortest = 1e-9;  // As a share of the step.
  if (chart.to - chart.from < shortest * seconds) {
    throw Diagnostic(*(to.given() ? to : from).span, "the step has no time from {} to {}",
                     format_seconds(chart.from), format_seconds(chart.to))
        .note("it takes " + format_seconds(seconds));
  }
  return View::of(std::move(chart));
}

}  // namespace ppl

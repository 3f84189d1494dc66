// Two plans side by side.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "interp/tools/report/units.h"
#include "interp/tools/report/views.h"

namespace ppl {
namespace {

constexpr double least_share = 0.0005;  // That rounds to 0.1%.

std::string format_whole(double number) { return fmt::format("{:.0f}", number); }

struct Figure {
  std::string field;
  std::string title;
  std::string (*format)(double);
  double before = 0;
  double after = 0;
  bool is_of_scale = false;  // It is shown only between plans of different ranks or batches.

  bool differs() const { return before != after; }
  bool is_bytes() const { return format == static_cast<std::string (*)(double)>(format_bytes); }
  Object object(double number) const {
    return is_bytes() || format == format_whole ? Object(static_cast<int64_t>(number))
                                                : Object(number);
  }

  std::string share() const {
    const double ratio = after / before;
    return ratio < 10 ? fmt::format("{:+.1f}%", 100 * (ratio - 1))
                      : fmt::format("{:.0f} times", ratio);
  }

  bool share_shows() const { return before != 0 && std::abs(after / before - 1) >= least_share; }

  // Without what would be shown as zero.
  std::string change() const {
    const double gap = std::abs(after - before);
    if (format == format_share)
      return gap < least_share ? "" : fmt::format("{:+.1f} points", 100 * (after - before));
    if (format(gap) == format(0)) return share_shows() ? share() : "";
    const std::string amount = (after > before ? "+" : "-") + format(gap);
    return share_shows() ? fmt::format("{} ({})", amount, share()) : amount;
  }
};

std::vector<Figure> measure(const Compiled& before, const Compiled& after) {
  std::vector<Figure> figures;
  const auto add = [&](std::string field, std::string title, std::string (*format)(double),
                       auto of) {
    figures.push_back({std::move(field), std::move(title), format, static_cast<double>(of(before)),
                       static_cast<double>(of(after))});
  };
  using Plan = const Compiled&;
  add("ranks", "ranks", format_whole, [](Plan plan) { return plan.assembly.plan.mesh.ranks(); });
  add("tokens", "tokens in a step", format_whole,
      [](Plan plan) { return plan.assembly.plan.batch.tokens(); });
  for (Figure& figure : figures) figure.is_of_scale = true;
  add("step_seconds", "step", format_seconds, [](Plan plan) { return plan.step.seconds; });
  add("tokens_per_s", "tokens/s", format_count, [](Plan plan) { return plan.tokens_per_s(); });
  add("tokens_per_s_per_rank", "  on each rank", format_count, [](Plan plan) {
    return plan.tokens_per_s() / static_cast<double>(plan.assembly.plan.mesh.ranks());
  });
  figures.back().is_of_scale = true;
  add("mfu", "MFU", format_share, [](Plan plan) { return plan.mfu; });
  add("bubble", "bubble", format_share, [](Plan plan) { return plan.step.bubble; });
  add("exposed_communication_seconds", "exposed communication", format_seconds,
      [](Plan plan) { return plan.step.exposed_seconds; });
  add("peak", "memory of the fullest rank", format_bytes,
      [](Plan plan) { return plan.assembly.peak_bytes(); });
  for (const auto& [name, part] : {std::pair{"weights", &Memory::weights},
                                   {"gradients", &Memory::gradients},
                                   {"optimizer", &Memory::optimizer},
                                   {"activations", &Memory::activations},
                                   {"workspace", &Memory::workspace}}) {
    add(name, std::string("  ") + name, format_bytes, [part = part](Plan plan) {
      return plan.assembly.ranks[plan.assembly.fullest_rank()].memory.*part;
    });
  }
  return figures;
}

const Figure& find_figure(const std::vector<Figure>& figures, std::string_view field) {
  return *std::ranges::find(figures, field, &Figure::field);
}

// Otherwise the steps' times don't say which plan is the better.
bool is_like_for_like(const std::vector<Figure>& figures) {
  return !find_figure(figures, "ranks").differs() && !find_figure(figures, "tokens").differs();
}

struct Comparison {
  Side before;
  Side after;
  std::vector<Figure> figures;
  std::vector<Row> differences;  // A setting, and what each side has.

  Record value() const {
    Record first, second, change;
    for (const Figure& figure : figures) {
      first.add(figure.field, figure.object(figure.before));
      second.add(figure.field, figure.object(figure.after));
      change.add(figure.field, figure.object(figure.after - figure.before));
    }
    for (const auto& [record, side] : {std::pair{&first, &before}, {&second, &after}}) {
      record->add("fits", side->compiled.fits());
      record->add("peaks", list_of(side->compiled.assembly.ranks,
                                   [](const RankUsage& rank) { return rank.memory.peak(); }));
    }
    const auto text = [](const std::string& cell) { return cell.empty() ? Object() : Text(cell); };
    const List settings = list_of(differences, [&](const Row& row) {
      return Record{{"name", Text(row[0])}, {"before", text(row[1])}, {"after", text(row[2])}};
    });
    return {{"before", first}, {"after", second}, {"change", change}, {"settings", settings}};
  }

  std::string text(const Style& style) const {
    std::vector<Row> rows{{"", "before", "after", "change"}};
    for (const Figure& figure : figures) {
      if (figure.is_of_scale && is_like_for_like(figures)) continue;
      rows.push_back({figure.title, figure.format(figure.before), figure.format(figure.after),
                      figure.change()});
    }
    const auto &first = before.compiled.assembly.ranks, &second = after.compiled.assembly.ranks;
    for (size_t rank = 0; first.size() == second.size() && first.size() > 1 && rank < first.size();
         ++rank) {
      const Figure peak{"", "", format_bytes, static_cast<double>(first[rank].memory.peak()),
                        static_cast<double>(second[rank].memory.peak())};
      rows.push_back({fmt::format("memory of rank {}", rank), format_bytes(peak.before),
                      format_bytes(peak.after), peak.change()});
    }
    rows.push_back(
        {"fits", before.compiled.fits() ? "yes" : "NO", after.compiled.fits() ? "yes" : "NO"});

    std::vector<Row> settings{{"setting", "before", "after"}};
    for (Row row : differences) {
      for (std::string& cell : row)
        cell = cell.empty() ? "(not set)" : shortened(cell, std::max((style.width - 28) / 2, 28));
      settings.push_back(std::move(row));
    }
    return (differences.empty() ? "" : table(settings, "l") + "\n") + table(rows, "lrrl");
  }
};

// "9.06 s -> 8.71 s (-3.9%)"
std::string describe_step(const Figure& figure, const Style& style, bool is_better) {
  if (!figure.share_shows()) {
    const std::string change = figure.change();
    return fmt::format("{} ({})", figure.format(figure.after),
                       change.empty() ? "unchanged" : change);
  }
  return fmt::format("{} -> {} ({})", figure.format(figure.before), figure.format(figure.after),
                     style.paint(is_better ? "32" : "31", figure.share()));
}

}  // namespace

View compare_view(const Side& before, const Side& after) {
  Comparison comparison{before, after, measure(before.compiled, after.compiled)};
  std::map<std::string, Row> settings;
  for (const auto& [side, column] : {std::pair{&before, 1}, {&after, 2}}) {
    for (const auto& [name, text] : side->settings)
      settings.try_emplace(name, Row{name, "", ""}).first->second[column] = text;
  }
  for (const auto& [name, row] : settings) {
    if (row[1] != row[2]) comparison.differences.push_back(row);
  }
  return View::of(std::move(comparison));
}

std::string describe_change(const Compiled* before, const Compiled& after, const Style& style) {
  const std::vector<Figure> figures = measure(before ? *before : after, after);
  const auto figure = [&](std::string_view field) { return find_figure(figures, field); };
  const auto describe = [&](const Figure& one) {
    return before ? describe_step(one, style, one.after < one.before) : one.format(one.after);
  };
  std::string bubble = format_share(after.step.bubble);
  if (const std::string was = format_share(figure("bubble").before); was != bubble)
    bubble = was + " -> " + bubble;
  std::string scale;
  for (const Figure& count : {figure("ranks"), figure("tokens")}) {
    if (count.differs())
      scale += fmt::format("{:.0f} -> {:.0f} {}, ", count.before, count.after, count.title);
  }
  if (!scale.empty()) {
    const Figure rate = figure("tokens_per_s_per_rank");
    scale = fmt::format("        with {}so tokens/s on each rank {}\n", scale,
                        describe_step(rate, style, rate.after > rate.before));
  }
  const int64_t over = after.assembly.peak_bytes() - after.memory_bytes;
  return fmt::format(
      "step    {}, bubble {}\n{}memory  {} on rank {}, of {}: {}\n",
      describe(figure("step_seconds")), bubble, scale, describe(figure("peak")),
      after.assembly.fullest_rank(), format_bytes(after.memory_bytes),
      over > 0 ? style.paint("1;31", "DOES NOT FIT") + ", by " + format_bytes(over) : "fits");
}

}  // namespace ppl

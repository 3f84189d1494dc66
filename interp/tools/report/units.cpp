#include "interp/tools/report/units.h"

#include <fmt/format.h>

#include <cmath>
#include <initializer_list>

namespace ppl {
namespace {

// The first unit is shown whole.
std::string scaled(double value, double step, std::initializer_list<std::string_view> units) {
  const std::string_view* unit = units.begin();
  for (; std::abs(value) >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  const int decimals = unit == units.begin() || std::abs(value) >= 99.95 ? 0
                       : std::abs(value) >= 9.995                        ? 1
                                                                         : 2;
  return fmt::format("{:.{}f}{}", value, decimals, *unit);
}

}  // namespace

std::string format_bytes(double bytes) {
  return scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

std::string format_seconds(double seconds) {
  return scaled(seconds * 1e6, 1000, {" us", " ms", " s"});
}

std::string format_count(double count) { return scaled(count, 1000, {"", "K", "M", "B", "T"}); }

std::string format_share(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string format_change(int64_t bytes) { return (bytes > 0 ? "+" : "") + format_bytes(bytes); }

std::string format_change(double seconds) {
  if (std::abs(seconds) < 5e-7) seconds = 0;
  return (seconds > 0 ? "+" : "") + format_seconds(seconds);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

}  // namespace ppl

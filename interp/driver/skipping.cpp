#include "interp/driver/skipping.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace ppl {

bool skips(const Settings& settings, int64_t step) {
  return std::ranges::binary_search(settings.skip, step);
}

bool evaluates_after(const Settings& settings, int64_t step, std::optional<int64_t> last_step) {
  if (!settings.validation) return false;
  int64_t before = step - 1;
  while (skips(settings, before)) --before;
  int64_t next = step + 1;
  while (skips(settings, next)) ++next;
  const std::optional<int64_t>& every = settings.eval_every;
  return (last_step && next > *last_step) || (every && step / *every > before / *every);
}

std::string advice_to_skip(const Settings& settings, int64_t step) {
  std::set skip(settings.skip.begin(), settings.skip.end());
  skip.insert(step);
  return fmt::format(
      "to pass over this step's batch, run again with `train {{ skip = [{0}] }}`, or "
      "`--set 'train.skip=[{0}]'`",
      fmt::join(skip, ", "));
}

std::vector<Diagnostic> warn_of_idle_skips(const Settings& settings, const Checkpoint* resumed,
                                           std::optional<int64_t> last_step) {
  const Span& span = settings.span_of("train.skip");
  std::vector<Diagnostic> warnings;
  const auto late = std::ranges::find_if(settings.skip, [&](int64_t step) {
    if (!resumed) return false;
    const Progression& saved = resumed->manifest().progression;
    return step <= saved.step && !std::ranges::binary_search(saved.skipped, step);
  });
  if (late != settings.skip.end()) {
    warnings.push_back(
        Diagnostic(span, "step {} can't be skipped: `{}` has already been trained on it", *late,
                   resumed->folder().string())
            .help("to undo it, name an earlier checkpoint in `checkpoint.from`, with another "
                  "`checkpoint.dir`")
            .as_warning());
  }
  if (last_step && !settings.skip.empty() && settings.skip.back() > *last_step) {
    warnings.push_back(Diagnostic(span, "`train.skip` has step {}, but the run ends at step {}",
                                  settings.skip.back(), *last_step)
                           .as_warning());
  }
  return warnings;
}

}  // namespace ppl
